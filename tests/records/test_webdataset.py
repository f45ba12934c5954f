import gzip
import io
import tarfile
from unittest import mock

import numpy as np
import pytest
from records_support import ids, plain, write_tar
from support import rows

import feedline as ds
from feedline.ops.formats import webdataset


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def samples(numbers):
    return [member for n in numbers for member in [(f"{n:03}.jpg", bytes([n]) * n), (f"{n:03}.cls", b"%d\n" % n)]]


def read(path, *names, **options):
    return ds.WebDataset(path, names or None, shuffle=False, **options)


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("ending", ["tar", "tar.gz"])
def test_members_become_columns(tmp_path, form, ending):
    key, array = "v1.0/" + "long/" * 22 + "café", np.arange(6, dtype=">i2").reshape(2, 3).T
    members = {
        "JPG": b"\xff\xd8\0",
        "cls": b"\xef\xbb\xbf7\r\n",
        "txt": "水\n".encode(),
        "json": b'{"box": [1, 2]}',
        "depth.npy": npy(array),
        "pkl": b"cos\nabort\n(tR.",
        "empty": b"",
    }
    files = [("README", b"hi"), (f"{key[:-4]}._café.jpg", b"?"), *((f"{key}.{k}", v) for k, v in members.items())]
    path = write_tar(tmp_path / f"a.{ending}", files, "w:gz" if "gz" in ending else "w", format=form)
    (row,) = plain(read(path))
    assert row.pop("json")["box"].tolist() == [1, 2]
    assert row == {
        "jpg": [255, 216, 0],
        "cls": 7,
        "txt": "水\n",
        "depth.npy": array.tolist(),
        "pkl": list(members["pkl"]),
        "empty": [],
    }
    assert plain(read(path, "cls", "__key__")) == [{"cls": 7, "__key__": key}]


def test_ranges_folders_and_joined_archives(tmp_path):
    for shard in range(8, 12):
        write_tar(tmp_path / f"s-{shard:02}.tar", samples([2 * shard, 2 * shard + 1]))
    assert ids(read(f"{tmp_path}/s-{{09..10}}.tar"), "cls") == [18, 19, 20, 21]
    assert ids(read(tmp_path), "cls") == list(range(16, 24))
    (tmp_path / "all").write_bytes(b"".join(path.read_bytes() for path in sorted(tmp_path.iterdir())))
    assert plain(read(tmp_path / "all")) == [{"jpg": [n] * n, "cls": n} for n in range(16, 24)]
    for pattern, cause in [("s-{09..12}.tar", r"s-12\.tar"), ("s-{0..99999999999999999999}.tar", "ranges")]:
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / pattern)


def test_alternatives_and_defaults(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.jpg", b"1"), ("a.cls", b"1"), ("b.png", b"2")])
    with pytest.raises(RuntimeError, match=r"b in .*a\.tar, offset \d+.*no member \"jpg\", only \['png'\]"):
        rows(read(path))
    assert plain(read(path, "jpg;png", "cls", defaults={"cls": -1})) == [
        {"jpg": [49], "cls": 1},
        {"jpg": [50], "cls": -1},
    ]
    assert [row["png"] for row in plain(read(path, "png", defaults={"png": b""}))] == [[], [50]]
    with pytest.raises(RuntimeError, match='names "jpeg"'):
        rows(read(path, "jpeg"))


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ([("a.cls", b"cat")], '"cls" cannot be decoded'),
        ([("a.npy", npy(np.array([{}])))], "pickled"),
        ([("a.npy", npy(np.zeros(1)).replace(b"(1,), }" + b" " * 14, b"(999999999999999,), }"))], "cannot be decoded"),
        ([("a.json", b"[" * 10**5)], "cannot be decoded"),
        ([("a.jpg", b""), ("a.jpg", b"")], "second time"),
        ([("a.jpg", b""), ("b.jpg", b""), ("a.cls", b"1"), ("b.cls", b"2")], "--sort=name"),
        ([("README", b"")], "no members"),
    ],
)
def test_bad_members(tmp_path, members, cause):
    with pytest.raises(RuntimeError, match=rf"a\.tar.*{cause}"):
        rows(read(write_tar(tmp_path / "a.tar", members)))


def test_damaged_archives(tmp_path):
    data = write_tar(tmp_path / "a.tar", samples([1, 2]), format=tarfile.GNU_FORMAT).read_bytes()
    sparse, huge = tarfile.TarInfo("3.jpg"), tarfile.TarInfo("3.jpg")
    sparse.type, huge.size = tarfile.GNUTYPE_SPARSE, 2**60
    for number, (content, cause) in enumerate([
        (data[:2048], "offset 1024, the data is cut short"),
        (data[:2300], "offset 2048, the data is cut short"),
        (data[:2048] + b"?" + data[2049:], "offset 2048, a tar header is damaged"),
        (sparse.tobuf() + data, "offset 0, a member is a sparse file"),
        (huge.tobuf(tarfile.GNU_FORMAT) + data, f"offset 0, a record claims {2**60}"),
    ]):  # fmt: skip
        (path := tmp_path / f"bad{number}.tar").write_bytes(content)
        with pytest.raises(RuntimeError, match=f"{path.name}: at {cause}"):
            rows(read(path))


def test_zeros_are_an_archives_end_or_else_damage(tmp_path):
    good = write_tar(tmp_path / "a.tar", samples(range(1, 51)), format=tarfile.GNU_FORMAT).read_bytes()
    members = good[: 100 * 1024]
    for number, ending in enumerate([bytes(1024), bytes(512), bytes(2**17 - len(members)), bytes(1024) + good]):
        (path := tmp_path / f"good{number}.tar").write_bytes(members + ending)
        assert len(read(path)) == (100 if number == 3 else 50)
    for number, content in enumerate([good[:8192] + bytes(4096) + good[12288:], good[:8192].ljust(len(good), b"\0")]):
        (path := tmp_path / f"bad{number}.tar").write_bytes(content)
        with pytest.raises(RuntimeError, match=rf"{path.name}: at offset 8192, .* bytes of zeros"):
            len(read(path))


def test_the_habits_of_the_webdataset_library(tmp_path, caplog):
    link = tarfile.TarInfo("2.txt")
    link.type, link.linkname = tarfile.LNKTYPE, "1.txt"
    members = [
        ("__meta__/about.json", b"{}"),
        ("1.inx", b"3"),
        ("1.class", b"cat"),
        ("1.json.gz", gzip.compress(b"[1]")),
    ]
    (tmp_path / "a.tar").write_bytes(gzip.compress(link.tobuf() + write_tar(tmp_path / "a.tar", members).read_bytes()))
    write_tar(tmp_path / "b.tar.xz", [("3.transcript", b"hi")], "w:xz", preset=0)
    assert plain(read(tmp_path / "a.tar", "class", "inx")) == [{"class": "cat", "inx": [ord("3")]}]
    assert "left out 1 links, such as 2.txt" in caplog.text
    assert plain(read(f"{tmp_path}/a.tar::{tmp_path}/b.tar.xz", as_python=True)) == [
        {"inx": 3, "class": b"cat", "json.gz": [1], "transcript": None},
        {"inx": None, "class": None, "json.gz": None, "transcript": "hi"},
    ]
    with mock.patch.object(webdataset, "LARGEST_MEMBER", 2), pytest.raises(RuntimeError, match="at most 2 bytes"):
        rows(read(tmp_path / "a.tar", as_python=True))
