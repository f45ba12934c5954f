"""The image transforms beside MindSpore's: names, signatures and outputs."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import picture

VIDEO = {"DecodeVideo", "VideoDecoder", "read_video", "read_video_timestamps"}
ONLY_OURS = {"MultiView", "RandomGaussianBlur", "RandomScale", "WithTargets"}
CORNERS = "[[0, 0], [47, 0], [47, 39], [0, 39]], [[3, 2], [40, 5], [44, 36], [1, 30]]"

# Expressions, by the greatest difference in levels that their results may show.
CASES = {
    0: [
        *(
            f"{transform}({image})"
            for transform in [
                "Invert()",
                "Equalize()",
                "Posterize(3)",
                "Solarize((50, 100))",
                "AdjustGamma(0.7, 1.1)",
                "Erase(35, 1, 30, 3, (1, 2, 3))",
                "VerticalFlip()",
                "PadToSize((45, 51), fill_value=(1, 2, 3))",
                "Pad((1, 2))",
                "Pad((1, 2, 3, 4), padding_mode=Border.REFLECT)",
                "Pad(3, padding_mode=Border.SYMMETRIC)",
                "SlicePatches(3, 5, fill_value=9)",
                "SlicePatches(3, 5, SliceMode.DROP)",
                "Resize(17, Inter.NEAREST)",
                "Rotate(90, expand=True)",
                "ConvertColor(ConvertMode.COLOR_RGB2GRAY)",
                "ConvertColor(ConvertMode.COLOR_RGB2BGRA)",
                f"Perspective({CORNERS}, Inter.NEAREST)",
            ]
            for image in ("array", "pil")
        ),
        *(f"Adjust{what}(0.3)(pil)" for what in ("Brightness", "Contrast", "Saturation", "Hue")),
        *(f"Resize(17, Inter.{inter})(pil)" for inter in ("BILINEAR", "BICUBIC", "ANTIALIAS")),
        "AutoContrast(5.0, [20, 30])(pil)",
        "RandomSharpness((1.7, 1.7))(pil)",
        "RandomRotation((30, 30), Inter.BICUBIC, True)(pil)",
        f"Perspective({CORNERS})(pil)",
        "Grayscale(3)(pil)",
        "TenCrop((9, 11))(pil)",
        "Rotate(30)(array)",
        "Affine(20, [0.1, -0.2], 1.2, [10, 5], fill_value=(1, 2, 3))(array)",
        "RandomAffine((20, 20), (0.1, 0.1, -0.2, -0.2), (1.2, 1.2), (10, 10, 5, 5))(array)",
        "encode_jpeg(array, 90)",
        "np.array(get_image_size(array))",
    ],
    1e-4: [
        "ToTensor()(pil)",
        "Rescale(0.3, -2.0)(array)",
        "NormalizePad([1, 2, 3], [4, 5, 6], is_hwc=False)(floats.transpose(2, 0, 1).copy())",
        "RgbToHsv(True)(floats)",
        "HsvToRgb(True)(floats)",
        "LinearTransformation(np.tri(12), np.ones(12))(floats[:2, :2].copy())",
        *(f"Adjust{what}(1.3)(floats)" for what in ("Brightness", "Contrast", "Saturation", "Sharpness")),
        "boxed(ResizeWithBBox((25, 30)))",
        "boxed(RandomResizeWithBBox(25))",
        "boxed(RandomHorizontalFlipWithBBox(1.0))",
        "boxed(RandomVerticalFlipWithBBox(1.0))",
        "boxed(RandomCropWithBBox((46, 52), (1, 2, 3, 4)))",
    ],
    1: [
        *(f"Adjust{what}(1.3)(array)" for what in ("Brightness", "Contrast", "Saturation", "Sharpness")),
        *(
            f"Resize({size}, Inter.{inter})(array)"
            for inter in ("BILINEAR", "BICUBIC", "AREA", "PILCUBIC")
            for size in (17, 63)
        ),
        "AutoContrast(5.0, [20, 30])(array)",
        "GaussianBlur(5)(array)",
        "GaussianBlur((3, 7), (1.0, 2.0))(pil)",
        "ResizedCrop(2, 3, 20, 30, 16)(array)",
    ],
    # MindSpore rounds a place to 1/32 of a pixel, and a hue to 1/256 of a turn.
    5: [
        *(f"Rotate({degrees}, Inter.BILINEAR, True)(array)" for degrees in (10, 30, 50, 123)),
        "Rotate(30, Inter.BICUBIC, center=(10, 5), fill_value=99)(array)",
        "Affine(20, [0.1, -0.2], 1.2, 10, Inter.BILINEAR)(array)",
        f"Perspective({CORNERS})(array)",
    ],
    8: ["AdjustHue(0.2)(array)", "AdjustHue(-0.2)(array)"],
}

SCRIPT = """
import enum, importlib, inspect, pickle, sys
import numpy as np
from PIL import Image

ds = importlib.import_module(sys.argv[1])
pixels, expressions = pickle.load(sys.stdin.buffer)
array = np.array(pixels, np.uint8)

def boxed(transform):
    row = {"image": [array], "bbox": [np.array([[2, 3, 10, 8, 7], [30, 25, 10, 10.5, 9]], np.float32)]}
    rows = ds.NumpySlicesDataset(row).map(transform, list(row))
    return next(rows.create_tuple_iterator(num_epochs=1, output_numpy=True))[1]

def outcome(expression):
    inputs = {"array": array.copy(), "pil": Image.fromarray(array), "floats": array / np.float32(255)}
    result = np.asarray(eval(expression, {**vars(ds.vision), **inputs, "np": np, "boxed": boxed}))
    return result.dtype.name, result.tolist()

def outline(value):
    if isinstance(value, enum.EnumMeta):
        return {name: member.value for name, member in value.__members__.items()}
    parameters = inspect.signature(value).parameters.values()
    return [(p.name, repr(p.default)) for p in parameters if p.kind != p.KEYWORD_ONLY]

names = {name: outline(value) for name, value in vars(ds.vision).items() if name[0] != "_" and callable(value)}
with open(sys.argv[2], "wb") as file:
    pickle.dump((names, {expression: outcome(expression) for expression in expressions}), file)
"""


@pytest.fixture(scope="module")
def both(mindspore_python, tmp_path_factory):
    """Our names and results, and MindSpore's."""
    pixels = (picture(40, 48) * 0.7 + 20).astype(np.uint8).tolist()
    question = pickle.dumps((pixels, [expression for cases in CASES.values() for expression in cases]))
    answers, path = [], tmp_path_factory.mktemp("vision") / "answer"
    for python, package in [(sys.executable, "feedline"), (mindspore_python, "mindspore.dataset")]:
        subprocess.run([python, "-c", SCRIPT, package, path], input=question, check=True)
        answers.append(pickle.loads(path.read_bytes()))
    return answers


def test_names_arguments_and_defaults(both):
    (ours, _), (theirs, _) = both
    assert ours.keys() - theirs.keys() == ONLY_OURS
    assert [name for name in theirs.keys() - VIDEO if ours.get(name) != theirs[name]] == []


@pytest.mark.parametrize(("expression", "levels"), [(case, levels) for levels in CASES for case in CASES[levels]])
def test_output(both, expression, levels):
    ours, theirs = (np.array(values, dtype) for dtype, values in (results[expression] for _, results in both))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=levels, strict=True)
