"""Reading, writing and encoding single images."""

import cv2
import numpy as np
import pytest
from PIL import Image
from support import encode, picture

from feedline import vision
from feedline.vision import ImageReadMode

IMAGE = picture(20, 24)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_png_keeps_every_pixel(tmp_path, channels):
    image, path = np.dstack([IMAGE, IMAGE[::-1, :, :1]])[:, :, :channels], tmp_path / "é.png"
    vision.write_png(path, image)
    assert np.array_equal(np.atleast_3d(Image.open(path)), image)
    assert np.array_equal(vision.read_image(str(path)), image)
    assert vision.read_file(path).tobytes() == path.read_bytes() == vision.encode_png(image).tobytes()
    assert np.array_equal(vision.read_image(path, ImageReadMode.COLOR), Image.open(path).convert("RGB"))
    assert (vision.get_image_size(image), vision.get_image_num_channels(Image.open(path))) == ([20, 24], channels)


def test_jpeg_and_the_size_settings(tmp_path):
    vision.write_jpeg(tmp_path / "a.jpg", IMAGE, 90)
    expected = cv2.imdecode(cv2.imencode(".jpg", IMAGE[:, :, ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])[1], 1)
    assert np.array_equal(vision.read_image(tmp_path / "a.jpg"), expected[:, :, ::-1])
    grey = vision.read_image(tmp_path / "a.jpg", ImageReadMode.GRAYSCALE)
    assert np.array_equal(grey[:, :, 0], cv2.cvtColor(expected, cv2.COLOR_BGR2GRAY))
    assert len(vision.encode_jpeg(IMAGE, 10)) < len(vision.encode_jpeg(IMAGE, 95))
    assert len(vision.encode_png(IMAGE // 64, 9)) < len(vision.encode_png(IMAGE // 64, 0))


def test_depth_and_mask_indices_are_kept(tmp_path):
    deep, mask = np.array([[0, 300, 65535]], np.uint16), Image.fromarray(np.array([[0, 1, 255]], np.uint8))
    mask.putpalette(bytes(range(256))[::-1] * 3)
    for image, expected in [(deep, [0, 300, 65535]), (mask, [0, 1, 255])]:
        vision.write_file(tmp_path / "a.png", np.frombuffer(encode(image, "PNG"), np.uint8))
        assert vision.read_image(tmp_path / "a.png").ravel().tolist() == expected


def test_errors_name_the_file_and_lose_nothing(tmp_path):
    path = tmp_path / "cut.jpg"
    path.write_bytes(cut := encode(IMAGE)[:700])
    for call, message in [
        (lambda: vision.read_image(path), r"read_image: .*cut\.jpg: .*cut short"),
        (lambda: vision.read_file(tmp_path / "none"), "none: No such file"),
        (lambda: vision.read_file(tmp_path), "not a regular file"),
        (lambda: vision.write_png(tmp_path / "none" / "a.png", IMAGE), r"a\.png: No such file"),
        (lambda: vision.write_file(path, IMAGE), "1-D uint8"),
        (lambda: vision.write_jpeg(path, IMAGE / 255), "uint8 image"),
        (lambda: vision.write_jpeg(path, IMAGE, 0), "quality must be between 1 and 100"),
        (lambda: vision.encode_png(IMAGE[:, :, :2]), "1 or 3 or 4 channels"),
        (lambda: vision.get_image_size(np.zeros(3)), "expected an image"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
    assert path.read_bytes() == cut
    for call in (lambda: vision.read_file(3), lambda: vision.encode_png([[1]]), lambda: vision.get_image_size("a")):
        with pytest.raises(TypeError):
            call()
