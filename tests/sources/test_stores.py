"""Each kind of store, on loopback or in memory: the rows, the requests, failures and changed files."""

import datetime
import gzip
import io
import pickle
import threading
from unittest import mock

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from records_support import ids, plain, write_tar
from sources_support import column, write
from store_support import store  # noqa: F401
from support import rows

import feedline as ds
from feedline.storage import find_files, locate, read_files, requests
from feedline.storage.reading import read_range, read_remote
from feedline.storage.stores import connections, s3, web

# ruff: noqa: F811

KINDS = ["s3", "gs", "abfs", "hf", "http"]


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    ds.config.set_executor("inline")
    monkeypatch.setattr(requests, "_PAUSES", (0,) * len(requests._PAUSES))


@pytest.fixture
def memory():
    filesystem = fsspec.filesystem("memory")
    yield filesystem
    filesystem.store.clear()


def parquet(**columns):
    pq.write_table(pa.table(columns), file := io.BytesIO())
    return file.getvalue()


def reads(store, method="GET"):
    return [request for request in store.requests if request.name and request.method == method]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_store_gives_its_rows(store, kind, monkeypatch):
    if kind == "hf":
        hub = pytest.importorskip("huggingface_hub.constants")
        monkeypatch.setattr(hub, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hub, "HF_HUB_DISABLE_TELEMETRY", True)
    store.put("set/a é.parquet", parquet(id=[1, 2]))
    store.put("set/b.parquet", parquet(id=[3]))
    store.put("set/c.txt.gz", gzip.compress(b"one\ntwo\n"))
    store.put("photos/cat/1.jpg", b"meow")
    assert ids(ds.ParquetDataset(store.uri(kind, "set/{a é,b}.parquet"), shuffle=False)) == [1, 2, 3]
    assert column(ds.TextFileDataset(store.uri(kind, "set/c.txt.gz"), shuffle=False), "text") == ["one", "two"]
    assert read_files([locate(store.uri(kind, "photos/cat/1.jpg"))], 4)[0].tobytes() == b"meow"
    with pytest.raises(ValueError, match=r"1\.jpg has \d bytes; the limit is 3"):
        read_files([locate(store.uri(kind, "photos/cat/1.jpg"))], 3)
    with pytest.raises(ValueError, match=r"there is no file .*set/d\.parquet"):
        ds.ParquetDataset(store.uri(kind, "set/d.parquet"))
    if kind != "http":
        assert ids(ds.ParquetDataset(store.uri(kind, "set"), shuffle=False)) == [1, 2, 3]
        assert ids(ds.ParquetDataset(store.uri(kind, "*/b*"))) == [3]
        assert plain(ds.ImageFolderDataset(store.uri(kind, "photos"))) == [{"image": list(b"meow"), "label": 0}]


def test_hadoops_name_for_s3_and_unknown_schemes(store):
    store.put("a.txt", b"one")
    assert column(ds.TextFileDataset(store.uri("s3", "a.txt").replace("s3:", "s3a:")), "text") == ["one"]
    with pytest.raises(ValueError, match="nosuch"):
        ds.TextFileDataset("nosuch://bucket/a.txt")


def test_file_system_objects(store, memory, tmp_path):
    store.put("in/a.txt", b"stored")
    memory.pipe("/in/a.txt", b"remembered")
    options = {"endpoint_override": store.address, "scheme": "http", "region": "us-east-1"}
    arrow = fs.S3FileSystem(access_key="mine", secret_key="secret", **options)
    write(tmp_path / "in" / "a.txt", "local")
    for path, text in [
        (ds.StorePath(arrow, f"{store.bucket}/in"), "stored"),
        (ds.StorePath(fs.SubTreeFileSystem(store.bucket, arrow), "in") / "*.txt", "stored"),
        (ds.StorePath(memory, "in"), "remembered"),
        (ds.StorePath(fs.PyFileSystem(fs.FSSpecHandler(memory)), "/in/a.txt"), "remembered"),
        (ds.StorePath(fsspec.filesystem("dir", path="/in", fs=memory), "*.txt"), "remembered"),
        ("memory://in/*.txt", "remembered"),
        (ds.StorePath(fs.LocalFileSystem(), str(tmp_path)), "local"),
    ]:
        assert column(ds.TextFileDataset(path), "text") == [text]
    assert all("Credential=mine/" in request.headers["authorization"] for request in reads(store))
    (file,) = find_files("Test", ds.StorePath(arrow, f"{store.bucket}/in/a.txt"))
    assert str(file) == f"s3://{store.bucket}/in/a.txt" and read_range(pickle.loads(pickle.dumps(file))) == b"stored"
    renewed = fs.S3FileSystem(access_key="later", secret_key="other", **options)
    assert locate(ds.StorePath(renewed, "b")).store == file.store != locate(ds.StorePath(memory, "b")).store
    with pytest.raises(TypeError, match="has no form as text"):
        ds.serialize(ds.TextFileDataset(ds.StorePath(memory, "in")))
    with pytest.raises(TypeError, match="filesystem must be"):
        ds.StorePath("s3", "in")


def test_a_store_in_memory_is_written_and_read_in_this_process(memory):
    ds.config.set_executor("processes")
    numbers = ds.NumpySlicesDataset({"id": [1, 2, 3]}, shuffle=False)
    files = numbers.save(ds.StorePath(memory, "/out/a.parquet"), 2, "parquet")
    assert ids(ds.ParquetDataset(files, shuffle=False)) == [1, 2, 3]
    assert pq.read_table("/out", filesystem=memory)["id"].to_pylist() == [1, 2, 3]


def test_images_take_one_request_each_and_many_at_a_time(store):
    """The store answers only once 48 requests are waiting."""
    for number in range(48):
        store.put(f"cat/{number:02}.jpg", bytes([number]))
    together = threading.Barrier(48, timeout=60)
    store.before_read = lambda handler: together.wait() and None
    for _ in range(2):  # on threads, and then, once a request has succeeded, from one
        found = read_files([locate(store.uri("s3", name)) for name in store.files], 10)
        assert [data.item() for data in found] == list(range(48))
    store.before_read = lambda handler: None
    store.requests.clear()
    assert len(rows(ds.ImageFolderDataset(store.uri("s3")))) == len(reads(store)) == 48
    assert not reads(store, "HEAD")


def test_a_round_trip_is_no_cost_of_a_row():
    with mock.patch("time.perf_counter", side_effect=[0.0, 0.03]):
        before = requests.waited()
        requests.concurrently(str, range(40))
    assert requests.waited() - before == pytest.approx(0.02)


def test_the_earliest_failure_is_raised_and_calls_may_be_nested():
    def fail(number):
        if number in (5, 70):
            raise KeyError(number)

    with pytest.raises(KeyError, match="5"):
        requests.concurrently(fail, range(100))
    assert requests.concurrently(lambda n: sum(requests.concurrently(abs, range(n))), range(9)) == [
        n * (n - 1) // 2 for n in range(9)
    ]


def test_named_shards_are_found_by_one_listing_and_indexed_in_few_requests(store, tmp_path):
    data = write_tar(tmp_path / "a.tar", [(f"{n}.cls", b"1") for n in range(50)]).read_bytes()
    for number in range(70):
        store.put(f"s/{number:02}.tar", data)
    assert len(ds.WebDataset(store.uri("s3", "s/{00..69}.tar"))) == 3500
    assert len(reads(store)) <= 3 * 70 and len(reads(store, "HEAD")) == 1  # for the name with its braces
    store.requests.clear()
    assert len(ds.WebDataset(store.uri("s3", "s/*.tar"))) == 3500
    assert not reads(store)


@pytest.mark.parametrize("kind", ["s3", "http"])
def test_a_read_is_tried_five_times_in_all(store, kind):
    store.put("a", b"data")
    (file,), failures = find_files("Test", store.uri(kind, "a")), iter([503, 500, 429])
    store.before_read = lambda handler: next(failures, None)
    assert read_range(file) == b"data"
    store.before_read = lambda handler: 503
    for attempt in (lambda: read_range(file), file.info):
        store.requests.clear()
        with pytest.raises(OSError, match="503"):
            attempt()
        assert len(store.requests) == 5
    store.requests.clear()
    store.before_read = lambda handler: 403
    with pytest.raises(OSError, match=r"/a cannot be read.*(403|ACCESS_DENIED)"):
        read_range(file)
    assert len(store.requests) <= 2


def test_an_answer_that_breaks_off_is_asked_for_again(store):
    def break_off(handler):
        store.before_read = lambda handler: None
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nda")
        raise ConnectionResetError

    store.put("a", b"data")
    (file,) = find_files("Test", store.uri("http", "a"))
    for read in (lambda: read_range(file), lambda: read_files([file], 9)[0].tobytes()):
        store.before_read = break_off
        assert read() == b"data"


def test_arrow_reads_where_a_signed_request_is_turned_away(store):
    store.put("a", b"data")
    (file,) = find_files("Test", store.uri("s3", "a"))
    store.before_read = lambda handler: None if "User-Agent" in handler.headers else 403
    assert [read_range(file, 1), read_range(file, 2)] == [b"ata", b"ta"]
    assert sum("user-agent" not in map(str.lower, request.headers) for request in store.requests) == 1


@pytest.mark.parametrize("token", [None, "session/token=="])
def test_signatures_are_botocores(token):
    botocore = pytest.importorskip("botocore")
    from botocore import auth, awsrequest, credentials

    options = {"region": "eu-west-1", "endpoint_override": "", "scheme": "https", "force_virtual_addressing": False}
    with mock.patch("time.time", return_value=1_700_000_000):
        url, headers = s3._Signer(options, lambda: s3.Keys("id", "secret", token)).prepared("bucket/a b+é/~c=1.jpg")
    assert url == "https://bucket.s3.eu-west-1.amazonaws.com/a%20b%2B%C3%A9/~c%3D1.jpg"
    request, now = awsrequest.AWSRequest("GET", url), datetime.datetime.fromtimestamp(1_700_000_000, datetime.UTC)
    with mock.patch.object(botocore.auth, "get_current_datetime", return_value=now):
        auth.S3SigV4Auth(credentials.Credentials("id", "secret", token), "s3", "eu-west-1").add_auth(request)
    assert headers["authorization"] == request.headers["Authorization"]


def test_a_web_servers_redirects_logins_and_signed_urls(store):
    store.put("a.txt", b"one")
    url = f"http://me:pw@{store.address}/moved/{store.bucket}/a.txt?signature=x%2Fy"
    assert column(ds.TextFileDataset(url), "text") == ["one"]
    assert {request.headers["Authorization"] for request in store.requests} == {"Basic bWU6cHc="}
    assert str(locate(url)) == f"http://{store.address}/moved/{store.bucket}/a.txt"
    ds.TextFileDataset(store.uri("http", "a.txt?signature=x%2Fy"))
    assert store.requests[-1].headers["path"].endswith("?signature=x%2Fy")
    with pytest.raises(ValueError, match="lists no folders"):
        ds.TextFileDataset(store.uri("http", "*.txt"))


def test_a_web_server_without_ranges_or_dates(store, monkeypatch):
    store.ranges = store.dates = False
    for text in (b"one\ntwo", b"o\nnetwo"):  # so no index may be kept
        store.put("a.txt", text)
        assert column(ds.TextFileDataset(store.uri("http", "a.txt"), shuffle=False), "text") == text.decode().split()
    monkeypatch.setattr(web, "_LARGEST_UNRANGED", 5)
    with pytest.raises(OSError, match="does not send ranges"):
        read_range(*find_files("Test", store.uri("http", "a.txt")), 4)


@pytest.mark.parametrize("kind", ["s3", "gs", "abfs", "http", "memory"])
def test_a_file_that_is_replaced_by_one_of_the_same_size_is_noticed(store, memory, kind):
    put = memory.pipe if kind == "memory" else store.put
    put("in/a.txt", b"one\ntwo\n")
    dataset = ds.TextFileDataset("memory://in/a.txt" if kind == "memory" else store.uri(kind, "in/a.txt"))
    assert len(dataset) == 2
    put("in/a.txt", b"o\nnetwo\n")
    with pytest.raises(RuntimeError, match=r"a\.txt has changed since it was found: it was written again"):
        rows(dataset)


def test_a_store_whose_answers_have_another_time_than_its_listings(store):
    store.put("a", b"data")
    (file,) = find_files("Test", store.uri("gs", "a"))
    with mock.patch("email.utils.formatdate", return_value="Mon, 01 Jan 2024 00:00:00 GMT"):
        assert [read_range(file), read_range(file)] == [b"data"] * 2


def test_among_many_requests_those_that_fail_are_made_again(store, monkeypatch):
    def trouble(handler):
        if (kind := next(troubles, None)) == "hang up":
            raise ConnectionResetError
        return kind

    monkeypatch.setattr(connections, "_LARGE_BODY", 90)
    contents = [bytes([number]) * (number + 1) for number in range(100)]
    for number, content in enumerate(contents):
        store.put(f"{number:02}", content)
    files = find_files("Test", store.uri("s3", "*"))
    read_range(files[0])
    store.before_read = trouble
    for read in (
        lambda: [data.tobytes() for data in read_files(files, 100)],
        lambda: read_remote([(file, 0, file.size) for file in files]),
    ):
        troubles = iter([None, 503, "hang up", None, 500, "hang up"])
        assert read() == contents
    store.put("07", bytes(8))
    with pytest.raises(OSError, match="07 has changed"):
        read()
    del store.files["09"]
    with pytest.raises(FileNotFoundError, match="/09 cannot be read"):
        read_files(files, 100)
