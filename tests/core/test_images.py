"""Decoding, resizing and normalising against Pillow, OpenCV and NumPy, for each instruction set."""

import io
import random
import struct

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import MEAN, STD, digests, encode, picture, rows, run_script, use, write_photos

import feedline as ds
from feedline import vision
from feedline.native import _image
from feedline.ops.transforms.vision.edit import Kind


@pytest.fixture(params=[2, 1, 0], ids=["avx512", "avx2", "portable"])
def either_path(request):
    before = _image.set_simd(request.param)
    yield
    _image.set_simd(before)


def pillow(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def random_jpeg(rng):
    image = picture(rng.randint(1, 90), rng.randint(1, 90), rng.randrange(99))
    if rng.random() < 0.2:
        image = np.random.default_rng(0).integers(0, 256, image.shape, dtype=np.uint8)
    quality, restart = rng.choice([5, 50, 90, 100]), rng.choice([0, 0, 1, 3, 20])
    if rng.random() < 0.3:  # OpenCV also writes 4:4:0 and 4:1:1
        flags = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_RST_INTERVAL, restart]
        flags += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, rng.choice([0x121111, 0x411111])]
        return cv2.imencode(".jpg", image, flags)[1].tobytes()
    options = {"optimize": rng.random() < 0.5, "progressive": rng.random() < 0.2, "subsampling": rng.randrange(3)}
    image = image[..., 0] if rng.random() < 0.15 else image
    return encode(image, quality=quality, restart_marker_blocks=restart, **options)


def check_crops(data, rng, index=None, count=6):
    """The kernel itself gives them, and does not leave the file to Pillow."""
    expected, array = pillow(data), np.frombuffer(data, np.uint8)
    boxes = [(0, 0, *expected.shape[:2])]
    for _ in range(count):
        top, left = (rng.randrange(side) for side in expected.shape[:2])
        boxes.append((top, left, rng.randint(1, expected.shape[0] - top), rng.randint(1, expected.shape[1] - left)))
    for top, left, height, width in boxes:
        out = np.empty((height, width, 3), np.uint8)
        assert not _image.edit([(array, [([(Kind.CUT, top, left, height, width)], out)])], index)[0]
        assert np.array_equal(out, expected[top : top + height, left : left + width]), (top, left, height, width)


def test_any_crop_of_any_jpeg_equals_pillows_full_decode(either_path):
    rng = random.Random(0)
    for _ in range(250):
        check_crops(random_jpeg(rng), rng)


@pytest.mark.parametrize("room", [4096, 1 << 20], ids=["full", "roomy"])
def test_the_seek_index_changes_no_pixel(room):
    rng, index = random.Random(4), np.zeros(room, np.uint8)
    files = [
        encode(picture(150, 260, seed), subsampling=seed % 3, restart_marker_blocks=[0, 50][seed % 2])
        for seed in range(6)
    ] + [encode(picture(150, 260)[..., 0])]
    files.append(files[0].replace(b"\xff\xdb\0C\0\x08", b"\xff\xdb\0C\0\x09"))  # the same size and scan
    assert files[-1] != files[0]
    for data in files * 2:
        check_crops(data, rng, index, 12)
    assert index.any() or not _image.set_simd(_image.set_simd(0))  # libjpeg notes nothing


def test_a_progressive_file_that_lacks_its_last_scans_gives_one_image_for_all_crops():
    data = encode(picture(120, 160), progressive=True)
    starts = [at for at in range(len(data)) if data.startswith(b"\xff\xda", at)]
    for cut in starts[1:6]:
        unfinished = data[:cut] + b"\xff\xd9"
        (row,) = rows(ds.NumpySlicesDataset({"x": [unfinished]}).map([vision.Decode(), vision.Crop((37, 53), 40)]))
        assert np.array_equal(row["x"], vision.Decode()(unfinished)[37:77, 53:93])


def test_a_png_with_a_large_colour_profile_is_decoded():
    data = encode(image := picture(5, 7), "PNG", icc_profile=bytes(2 << 20))
    assert np.array_equal(vision.Decode()(data), image)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_of_too_many_scans_is_refused(mode):
    good = encode(Image.new(mode, (20, 20)), progressive=True)
    with pytest.raises(ds.OpError, match="more than 500 scans"):
        vision.Decode()(good[:-2] + good[good.rindex(b"\xff\xda") : -2] * 600 + good[-2:])


def test_damaged_jpegs_decode_as_pillow_does_or_raise(either_path):
    rng = random.Random(1)
    for case in range(150):
        data = bytearray(encode(picture(40, 56, case), quality=60, restart_marker_blocks=case % 3))
        data[rng.randrange(700, len(data) - 2)] = rng.randrange(256)
        try:
            expected = pillow(data)
        except OSError:
            with pytest.raises(RuntimeError, match="Decode"):
                vision.Decode()(data)
        else:
            assert np.array_equal(vision.Decode()(data), expected), case


def test_fill_bytes_within_a_scan_are_ignored():
    data = encode(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8), quality=100)
    at = data.index(b"\xff\0", data.index(b"\xff\xda"))
    assert np.array_equal(vision.Decode()(data[:at] + b"\xff" + data[at:]), pillow(data))


def test_decoding_survives_a_thread_that_adds_to_the_environment(tmp_path):
    script = """
        import os, threading
        from feedline import vision
        from support import encode, picture

        data, shapes = encode(picture(8, 8)), []
        thread = threading.Thread(target=lambda: shapes.extend(vision.Decode()(data).shape for _ in range(4000)))
        thread.start()
        for index in range(3000):
            os.environ[f"VARIABLE_{index}"] = "1"
        thread.join()
        print(len(shapes))
    """
    assert run_script(script, tmp_path).stdout == "4000\n"


def test_bilinear_equals_opencv_and_with_antialiasing_pillow(either_path):
    rng = random.Random(2)
    for case in range(200):
        shape = rng.randint(1, 150), rng.randint(1, 150), rng.choice([1, 3, 3, 4])
        image = np.random.default_rng(case).integers(0, 256, shape, dtype=np.uint8)
        size = rng.randint(1, 100), rng.randint(1, 100)
        assert np.array_equal(vision.Resize(size)(image), cv2.resize(image, size[::-1]).reshape(*size, -1)), case
        planes = [Image.fromarray(image[..., c]).resize((size[1], shape[0]), Image.BILINEAR) for c in range(shape[2])]
        expected = np.dstack([plane.resize(size[::-1], Image.BILINEAR) for plane in planes])
        assert np.array_equal(vision.Resize(size, antialias=True)(image), expected), case


def test_pillows_filters_give_its_pixels(either_path):
    rng = random.Random(5)
    filters = {vision.Inter.PILCUBIC: Image.BICUBIC, vision.Inter.ANTIALIAS: Image.LANCZOS}
    for case in range(120):
        shape = rng.randint(1, 150), rng.randint(1, 150), rng.choice([1, 3, 3, 4])
        image = np.random.default_rng(case).integers(0, 256, shape, dtype=np.uint8)
        size, inter = (rng.randint(1, 100), rng.randint(1, 100)), rng.choice(list(filters))
        planes = [Image.fromarray(image[..., c]).resize(size[::-1], filters[inter]) for c in range(shape[2])]
        assert np.array_equal(vision.Resize(size, inter)(image), np.dstack(planes)), case


def test_a_checkerboard_is_grey_only_with_antialiasing():
    board = (np.indices((512, 512)).sum(0) // 3 % 2 * 255).astype(np.uint8)
    assert np.array_equal(vision.Resize(64)(board), cv2.resize(board, (64, 64)))
    smooth = vision.Resize(64, antialias=True)(board).astype(int)
    assert np.abs(smooth - Image.fromarray(board).resize((64, 64), Image.BILINEAR)).max() <= 1
    assert smooth.std() < 5 < vision.Resize(64)(board).std()


@pytest.mark.parametrize("width", [1, 16, 37])
def test_normalize_flip_and_layout_equal_numpy(either_path, width):
    image = picture(9, width)
    expected = (image - np.float32(MEAN)) / np.float32(STD)
    assert np.array_equal(vision.Normalize(MEAN, STD)(image), expected)
    assert np.array_equal(vision.Normalize(MEAN, STD, False)(image.transpose(2, 0, 1)), expected.transpose(2, 0, 1))
    assert np.array_equal(vision.HWC2CHW()(expected), expected.transpose(2, 0, 1))
    assert np.array_equal(vision.HorizontalFlip()(image), image[:, ::-1])
    chain = [vision.Decode(), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
    (row,) = rows(ds.GeneratorDataset([encode(image, "PNG")], "x").map(chain).batch(1))
    assert np.array_equal(row["x"][0], expected.transpose(2, 0, 1))


def test_nearest_and_bilinear_equal_opencv_for_any_channels_in_a_crop_or_a_mirror(either_path):
    rng = random.Random(6)
    for case in range(300):
        shape = rng.randint(1, 40), rng.choice([2, 6, 17, 90, 700]), rng.choice([1, 2, 3, 3, 4, 5, 8, 9])
        image = np.random.default_rng(case).choice(np.uint8([0, 1, 128, 254, 255]), shape)
        left, size, inter = rng.randrange(shape[1]), (rng.randint(1, 50), rng.randint(1, 120)), rng.choice([0, 1])
        planes = [cv2.resize(image[:, left:, c].copy(), size[::-1], interpolation=inter) for c in range(shape[2])]
        codes = [(Kind.CUT, 0, left, shape[0], shape[1] - left), (Kind.SCALE, *size, inter)] + [(Kind.MIRROR,)] * (
            case % 2
        )
        _image.edit([(image, [(codes, out := np.empty((*size, shape[2]), np.uint8))])])
        assert np.array_equal(out, np.dstack(planes)[:, :: 1 - case % 2 * 2]), case


def random_code(rng, height, width):
    size, colour = (rng.randint(1, 60), rng.randint(1, 140)), [rng.randrange(256) for _ in range(3)]
    steps = [0, 0.5, 1, -1, 0.25] if rng.random() < 0.4 else [rng.uniform(-1.5, 1.5) for _ in range(9)]  # ties, or none
    matrix = [rng.choice(steps) * factor for factor in (1, 1, width, 1, 1, height)]
    matrix += rng.choice([(0, 0, 1), (0, 0, 1), (0.003, -0.01, 1), (-0.125, 0, 1), (0, 0, float("nan"))])
    return rng.choice(
        [(Kind.WARP, *size, taps, *colour, *matrix) for taps in (1, 1, 2, 4)]
        + [(Kind.SCALE, *size, rng.randrange(8), down_first) for down_first in (0, 1)]
        + [(Kind.MIRROR,), (Kind.GREY,), (Kind.TABLE, rng.randbytes(256)), (Kind.POSTERIZE, rng.randint(0, 8))]
        + [(Kind.SOLARIZE, *colour[:2]), (Kind.CONTRAST, rng.uniform(0, 4)), (Kind.BLUR, 5, 1.0, 23, 2.0)]
    )


def test_vector_code_gives_the_bytes_of_portable_code():
    rng = random.Random(7)
    for case in range(1500):
        image = np.random.default_rng(case).integers(0, 256, (rng.randint(1, 50), rng.randint(2, 130), 3), np.uint8)
        image = image[:, case % 2 :, : rng.choice([1, 3, 3, 3])]
        code = random_code(rng, *image.shape[:2])
        before = _image.set_simd(0)
        try:
            expected = _image.edited(image, code)
        finally:
            _image.set_simd(before)
        assert np.array_equal(_image.edited(image, code), expected), (case, code)


@pytest.mark.parametrize("width", [33, 34, 35, 66, 101])
def test_mirroring_and_swapping_red_and_blue_equal_numpy(either_path, width):
    for height in (1, 7):
        image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        assert np.array_equal(vision.HorizontalFlip()(image), image[:, ::-1])
        assert np.array_equal(vision.ConvertColor(vision.ConvertMode.COLOR_RGB2BGR)(image), image[..., ::-1])


SHARES = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
ENDINGS = {  # the steps, the same in NumPy, and whether the kernel's formula can stand for them
    "normalize": ([vision.Normalize(MEAN, STD)], lambda x: (x - np.float32(MEAN)) / np.float32(STD), True),
    "to_tensor": (
        [vision.ToTensor(), vision.Normalize(*SHARES, False)],
        lambda x: ((x / np.float32(255) - np.float32(SHARES[0])) / np.float32(SHARES[1])).transpose(0, 3, 1, 2),
        True,
    ),
    "rescale": (
        [vision.Rescale(1 / 255, -0.1), vision.Normalize([0.5], [0.3]), vision.HWC2CHW()],
        lambda x: ((x * np.float32(1 / 255) - np.float32(0.1) - 0.5) / np.float32(0.3)).transpose(0, 3, 1, 2),
        True,
    ),
    "unusual": (
        [vision.Normalize(MEAN, STD), vision.Rescale(3, 1)],
        lambda x: (x - np.float32(MEAN)) / np.float32(STD) * 3 + 1,
        False,
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.parametrize("size", [(80, 80), (75, 77)])
def test_an_ending_has_numpys_bits_by_formula_or_by_table(either_path, monkeypatch, name, size):
    steps, in_numpy, has_formula = ENDINGS[name]
    images, expand, by_formula = np.random.default_rng(0).integers(0, 256, (6, *size, 3), np.uint8), _image.expand, []
    monkeypatch.setattr(_image, "expand", lambda *arguments: by_formula.append(expand(*arguments)))
    (batch,) = rows(ds.NumpySlicesDataset({"x": images}, shuffle=False).map(steps).batch(6))
    assert batch["x"].tobytes() == in_numpy(images).tobytes()
    _image.set_simd(level := _image.set_simd(0))
    assert set(by_formula) == {has_formula and level > 0}


def test_crops():
    image = np.arange(25, dtype=np.uint8).reshape(5, 5)
    assert vision.CenterCrop(2)(image).tolist() == [[6, 7], [11, 12]]
    assert vision.CenterCrop(3)(np.ones((2, 2), np.uint8)).tolist() == [[0, 0, 0], [0, 1, 1], [0, 1, 1]]
    assert vision.Resize(4)(np.zeros((10, 7))).shape == (5, 4)
    with pytest.raises(RuntimeError, match="leaves the image"):
        vision.Crop((1, 1), 5)(image)


def test_random_resized_crop_keeps_to_its_ranges():
    ramp = np.dstack(np.indices((200, 200))).astype(np.float32)
    crops = [vision.RandomResizedCrop(200, (0.2, 0.5), (0.5, 2))(ramp) for _ in range(60)]
    heights, widths = np.array([np.ptp(crop, axis=(0, 1)) + 1 for crop in crops]).T
    areas, ratios = heights * widths / 200**2, widths / heights
    assert 0.19 < areas.min() < 0.25 and 0.45 < areas.max() < 0.51
    assert 0.49 < ratios.min() < 0.65 and 1.6 < ratios.max() < 2.03


CHAINS = {
    "train": lambda: [vision.Decode(), vision.RandomResizedCrop((23, 41)), vision.RandomHorizontalFlip()],
    "one_op": lambda: [vision.RandomCropDecodeResize(19, antialias=True)],
    "eval": lambda: [vision.Decode(), vision.Resize(70), vision.CenterCrop(65)],
    "padded": lambda: [vision.Decode(), vision.Resize(20), vision.CenterCrop(25)],
    "flip_first": lambda: [vision.Decode(), vision.HorizontalFlip(), vision.CenterCrop(1), vision.Resize(3)],
    "pil": lambda: [vision.Decode(True), vision.RandomResizedCrop(30), vision.HorizontalFlip(), vision.CenterCrop(9)],
    "arrays": lambda: [vision.Decode(), lambda x: x, vision.RandomResizedCrop(17), vision.RandomHorizontalFlip()],
}


@pytest.mark.parametrize("name", CHAINS)
def test_fused_equals_plain(name):
    rng = random.Random(3)
    files = [random_jpeg(rng) for _ in range(40)] + [encode(picture(30, 30), "PNG")]
    results = []
    for fusion in (True, False):
        use("inline", fusion)
        chain = [*CHAINS[name](), vision.Normalize(MEAN, STD), vision.HWC2CHW()]
        dataset = ds.NumpySlicesDataset({"x": files}).map(chain).batch(4)
        assert ("fused[" in dataset.explain()) == fusion
        results.append(digests(dataset))
    assert results[0] == results[1]


def test_the_one_op_form_and_separate_maps_give_the_same_pixels(photos):
    chain = [vision.Decode(), vision.RandomResizedCrop(16), vision.RandomHorizontalFlip()]
    together = digests(ds.ImageFolderDataset(photos).map(chain))
    apart = ds.ImageFolderDataset(photos, decode=True).map(chain[1]).map(chain[2])
    assert "fused[Decode+RandomResizedCrop+RandomHorizontalFlip]" in apart.explain()
    assert digests(apart) == together
    assert digests(ds.ImageFolderDataset(photos).map([vision.RandomCropDecodeResize(16), chain[2]])) == together


def ycck():
    data = encode(Image.fromarray(picture(20, 30)).convert("CMYK"))
    at = data.index(b"Adobe") + 11
    return data[:at] + b"\2" + data[at + 1 :]


ODD = {
    "grey": lambda: encode(picture(20, 30)[..., 0]),
    "cmyk": lambda: encode(Image.fromarray(picture(20, 30)).convert("CMYK")),
    "ycck": ycck,
    "progressive": lambda: encode(picture(20, 30), progressive=True),
    "one_pixel": lambda: encode(picture(1, 1)),
    "png": lambda: encode(picture(20, 30), "PNG"),
    "rgba": lambda: encode(np.dstack([picture(20, 30), picture(20, 30)[..., :1]]), "PNG"),
    "palette": lambda: encode(Image.fromarray(picture(20, 30)).quantize(8), "PNG", transparency=0),
    "webp": lambda: encode(picture(20, 30), "WEBP"),
    "trailing_bytes": lambda: encode(picture(20, 30)) + b"junk",
}


@pytest.mark.parametrize("name", ODD)
def test_the_format_comes_from_the_content(tmp_path, name):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "x.JPEG").write_bytes(data := ODD[name]())
    (row,) = rows(ds.ImageFolderDataset(tmp_path, decode=True))
    assert np.array_equal(row["image"], pillow(data))


def test_sixteen_bits_are_scaled():
    deep = np.array([[0, 257, 32896, 65535]], np.uint16)
    assert vision.Decode()(encode(deep, "PNG"))[0, :, 1].tolist() == [0, 1, 128, 255]


@pytest.mark.parametrize("upright", [False, True])
def test_exif_orientation_is_one_switch(upright):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(picture(20, 30), exif=exif)
    ds.config.set_exif_orientation(upright)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data)))) if upright else pillow(data)
    assert np.array_equal(vision.Decode()(data), expected)
    (row,) = rows(ds.NumpySlicesDataset({"x": [data]}).map([vision.Decode(), vision.HorizontalFlip()]))
    assert np.array_equal(row["x"], expected[:, ::-1])


def huge_header():
    data = encode(picture(16, 16))
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", 60000, 60000) + data[at + 4 :]


BAD = {
    "cut": (lambda: encode(picture(300, 300))[:-600], "cut short"),
    "cut_progressive": (lambda: encode(picture(300, 300), progressive=True)[:4000], "cut short"),
    "cut_png": (lambda: encode(picture(90, 90), "PNG")[:4000], "cut short"),
    "empty": (lambda: b"", "empty"),
    "text": (lambda: b"<html>not found</html>", "no image"),
    "huge": (huge_header, "60000 x 60000 pixels; the limit"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_image_names_the_file_and_the_op(tmp_path, host, name):
    write_photos(tmp_path, 6, classes=1)
    (tmp_path / "class0" / "004.jpg").write_bytes(BAD[name][0]())
    chain = [vision.Decode(), vision.Crop((0, 0), 8)]  # the crop ends long before the cut
    iterator = iter(ds.ImageFolderDataset(tmp_path, shuffle=False).map(chain).batch(2))
    assert [len(next(iterator)[0]) for _ in range(2)] == [2, 2]
    with pytest.raises(ds.OpError, match=rf"Decode \(map at test_images.py:\d+\).*004.jpg.*{BAD[name][1]}") as caught:
        next(iterator)
    assert not any("/ray/" in str(entry.path) for entry in caught.traceback)
    assert caught.value.__cause__.__traceback__ is None


@pytest.mark.parametrize(
    ("build", "error"),
    [
        (lambda: vision.RandomHorizontalFlip(50), ValueError),
        (lambda: vision.RandomHorizontalFlip("1"), TypeError),
        (lambda: vision.Resize(0), ValueError),
        (lambda: vision.Resize(True), TypeError),
        (lambda: vision.Resize([1, 2, 3]), TypeError),
        (lambda: vision.Resize(4, 2), TypeError),
        (lambda: vision.RandomResizedCrop(4, scale=(1, 0.5)), ValueError),
        (lambda: vision.Normalize([1], [0]), ValueError),
        (lambda: vision.Normalize([1], [1, 2]), ValueError),
        (lambda: vision.Decode(1), TypeError),
        (lambda: vision.Decode()("a.jpg"), TypeError),
        (lambda: vision.Resize(4)([1]), TypeError),
        (lambda: vision.Resize(4)(np.zeros(9, np.uint8)), RuntimeError),
        (lambda: vision.Resize(2**20)(np.zeros((2, 2), np.uint8)), RuntimeError),
    ],
)
def test_bad_arguments(build, error):
    with pytest.raises(error):
        build()


def test_what_counts_in_an_image_folder(tmp_path):
    names = ["a/2.jpg", "a/10.JPG", "a/deep/3.png", "B/é.jpeg", "10/x.jpg", "9/y.jpg"]
    for name in [*names, "top.jpg", ".hidden/z.jpg", "a/.DS_Store", "a/._2.jpg", "a/Thumbs.db", "empty/notes.txt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)

    def read(**options):
        found = rows(ds.ImageFolderDataset(tmp_path, shuffle=False, **options))
        assert {(row["image"].dtype.name, row["label"].dtype.name) for row in found} == {("uint8", "int32")}
        return [(row["image"].tobytes().decode(), row["label"].item()) for row in found]

    assert read() == [
        ("10/x.jpg", 0),
        ("9/y.jpg", 1),
        ("B/é.jpeg", 2),
        ("a/10.JPG", 3),
        ("a/2.jpg", 3),
        ("a/deep/3.png", 3),
    ]
    dataset = ds.ImageFolderDataset(tmp_path).batch(2)
    assert dataset.get_class_indexing() == {"10": 0, "9": 1, "B": 2, "a": 3, "empty": 4}
    assert dataset.num_classes() == 5
    assert read(class_indexing={"B": 7, "9": 8, "absent": 9}) == [("9/y.jpg", 8), ("B/é.jpeg", 7)]
    assert read(extensions=[".PNG"]) == [("a/deep/3.png", 3)]
    assert read(extensions=[".png"], decrypt=lambda path: b"clear") == [("clear", 3)]
    with pytest.raises(RuntimeError, match="no subfolder"):
        rows(ds.ImageFolderDataset(tmp_path / "B"))
    with pytest.raises(ValueError, match="no folder"):
        ds.ImageFolderDataset(tmp_path / "absent")
