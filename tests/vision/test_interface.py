"""What all image transforms share: names, argument checks, errors, and leaving their inputs alone."""

import numpy as np
import pytest
from PIL import Image
from support import picture

import feedline as ds
from feedline import vision
from feedline.native import _image
from feedline.ops.transform import REGISTRY
from feedline.ops.transforms.vision.edit import Kind

IMAGE = picture(20, 24)
KINDS = [kind for kind in REGISTRY if kind.__name__ in vision.__all__]
ONE_IMAGE = [kind(**kind.example) for kind in KINDS if kind.sample == "image"]
NAMES = {**vars(vision), "np": np, "IMAGE": IMAGE, "PIL": Image.fromarray(IMAGE)}


def test_import_paths():
    from feedline.vision.transforms import Resize
    from feedline.vision.utils import Inter

    assert (Resize, Inter) == (vision.Resize, vision.Inter)
    assert {name for name in vars(vision) if name[0] != "_"} == {*vision.__all__, "transforms", "utils"}
    assert [kind for kind in REGISTRY if kind.__module__.startswith("feedline.ops.transforms.vision")] == KINDS


@pytest.mark.parametrize("transform", ONE_IMAGE, ids=lambda transform: transform.name)
def test_any_layout_gives_the_same_result_and_stays_unchanged(transform):
    strided = np.asfortranarray(IMAGE[::-1])[::-1]
    strided.flags.writeable = False
    for seed in range(6):
        results = []
        for image in (IMAGE, strided):
            ds.config.set_seed(seed)
            rows = ds.GeneratorDataset([(image,)], ["image"]) if getattr(transform, "inplace", False) else None
            results.append(np.asarray(next(iter(rows.map(transform)))[0] if rows else transform(image)))
        assert np.array_equal(*results)
    assert np.array_equal(IMAGE, picture(20, 24))


@pytest.mark.parametrize("transform", ONE_IMAGE, ids=lambda transform: transform.name)
def test_keeps_rgb_is_true_to_its_word(transform):
    if getattr(transform, "inplace", False):
        transform = type(transform)(**{**transform.example, "inplace": False})
    for image in (IMAGE, NAMES["PIL"]) * 4:
        result = transform(image)
        if getattr(transform, "keeps_rgb", False):
            assert (np.asarray(result).dtype, np.shape(result)[2:]) == (np.uint8, (3,))
            assert isinstance(result, Image.Image) == isinstance(image, Image.Image) or transform.name[:2] == "To"


@pytest.mark.parametrize(
    ("error", "source", "message"),
    [
        (ValueError, "Resize(3).device('Ascend')", '"CPU", got "Ascend"'),
        (TypeError, "Resize(3).device(0)", "device_target"),
        (ValueError, "AdjustHue(0.6)", "between -0.5 and 0.5"),
        (ValueError, "AdjustBrightness(float('nan'))", "brightness_factor"),
        (TypeError, "Posterize(2.0)", "must be int"),
        (ValueError, "AutoContrast(50)", "below 50"),
        (ValueError, "Pad((1, 2, 3))", "2 or 4 items"),
        (ValueError, "Pad(1, 300)", "between 0 and 255"),
        (TypeError, "Pad(1, 0, 'edge')", "must be Border"),
        (ValueError, "GaussianBlur(4)", "be odd"),
        (ValueError, "RandomRotation((350, 10))", "smallest, largest"),
        (ValueError, "RandomAffine(0, (0, 0, 0.2, 0.1))", "each range"),
        (TypeError, "RandomAffine(0, (0.1,))", "2 or 4 items"),
        (ValueError, "Affine(0, (0, 0), 0, 0)", "above 0"),
        (ValueError, "Rotate(5, Inter.ANTIALIAS)", "NEAREST, BILINEAR"),
        (
            ValueError,
            "Perspective([[0, 0], [1, 1], [2, 2], [0, 5]], [[0, 0], [5, 0], [5, 5], [0, 5]])",
            "no perspective",
        ),
        (ValueError, "RandAugment(2, 31)", "below num_magnitude_bins"),
        (ValueError, "UniformAugment([Invert()], 2)", "there are 1 transforms"),
        (TypeError, "UniformAugment([3], 1)", r"transforms\[0\]"),
        (ValueError, "RandomSelectSubpolicy([[(Invert(), 2)]])", "between 0 and 1"),
        (ValueError, "MixUp(4, 1.0, is_single=False)", "is_single=False"),
        (ValueError, "Grayscale(2)", "1 or 3"),
        (ValueError, "NormalizePad([1], [1], 'int8')", "float16"),
        (ValueError, "LinearTransformation(np.eye(3), np.ones(2))", "square matrix"),
        (TypeError, "Invert()([[1]])", "array or a PIL image"),
        (TypeError, "Resize(3, Inter.AREA)(PIL)", "arrays only"),
        (TypeError, "Erase(0, 0, 1, 1, inplace=True)(PIL)", "writable array"),
        (RuntimeError, "Equalize()(IMAGE / 255)", "uint8 image, got float64.*before Normalize"),
        (RuntimeError, "RandAugment(0)(IMAGE.transpose(2, 0, 1))", "1 or 3 channels"),
        (RuntimeError, "Rotate(5)(IMAGE.ravel())", "Put Decode first"),
        (RuntimeError, "Invert()(PIL.convert('P'))", "mode P"),
        (RuntimeError, "RandomCrop(30)(IMAGE)", "pad_if_needed"),
        (RuntimeError, "RandomCrop(3)(IMAGE, IMAGE[1:])", "differ in size"),
        (RuntimeError, "PadToSize(22)(IMAGE)", "does not fit"),
        (RuntimeError, "FiveCrop(22)(IMAGE)", "leaves the image"),
        (RuntimeError, "Pad(10**6)(IMAGE)", "the limit is"),
        (RuntimeError, "Rotate(45, expand=True)(np.ones((1, 10**5)))", "the limit is"),
        (RuntimeError, "Pad(1, (1, 2, 3))(IMAGE[:, :, 0])", "1 channels"),
        (RuntimeError, "Erase(20, 0, 1, 1)(IMAGE)", "outside the image"),
        (RuntimeError, "RandomErasing(1.0)(IMAGE)", "HWC2CHW first"),
        (RuntimeError, "CutOut(5, is_hwc=False)(IMAGE)", "Check is_hwc"),
        (RuntimeError, "MixUpBatch()(IMAGE, np.eye(20))", "Batch first"),
        (RuntimeError, "MixUpBatch()(IMAGE[None], np.array([3]))", "OneHot first"),
        (RuntimeError, "CutMixBatch(ImageBatchFormat.NCHW)(IMAGE[None], np.eye(1))", "is not NCHW"),
    ],
)
def test_refusals(error, source, message):
    with pytest.raises(error, match=f"^{source.split('(')[0]}: .*{message}"):
        eval(source, NAMES)


def test_the_cpu_is_a_device():
    assert vision.Resize(5).device("CPU")(IMAGE).shape == (5, 6, 3)


def test_kernels_refuse_buffers_that_do_not_fit():
    small, taps = np.empty((2, 2, 3), np.uint8), (np.full((2, 1), 20, np.int32), np.ones((2, 1), np.float32))
    for kernel, *arguments in [
        (_image.combine, IMAGE, 1, IMAGE, 0, 0, small),
        (_image.expand, [IMAGE], np.zeros(256, np.uint8), None, False, IMAGE.copy()),
        (_image.expand, [IMAGE] * 2, np.zeros(768, np.uint8), None, False, IMAGE.copy()),
        (_image.expand, [IMAGE], np.zeros(768, np.float32), np.zeros(4), False, IMAGE.astype(np.float32)),
        (_image.to_grey, IMAGE, small),
        (_image.edit, [(IMAGE, [([(Kind.HUE, 0.1)], small)])]),
        (_image.edit, [(IMAGE, [([(Kind.TABLE, b"short")], IMAGE.copy())])]),
        (_image.edit, [(IMAGE, [([(Kind.SCALE, 2, 2, 99)], small)])]),
        (_image.edit, [(IMAGE, [([(Kind.CUT, 0, float("nan"), 2, 2)], small)])]),
        (_image.edit, [(IMAGE[:, ::2], [([], IMAGE[:, ::2].copy())])]),
        (_image.warp, IMAGE, np.eye(3), 1, np.zeros(1, np.uint8), small),
        (_image.resample, IMAGE, *taps, *taps, small),
    ]:
        with pytest.raises(ValueError):
            kernel(*arguments)
