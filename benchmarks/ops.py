"""Each built-in image op on its own, against Pillow, OpenCV and torchvision: CPU microseconds for one call.

python benchmarks/ops.py --data FOLDER

It runs in feedline's own environment, with torchvision installed. Each library gets the image in its own form, on one
thread. A figure is the least of several alternating rounds.
"""

import argparse
import io
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from PIL import Image, ImageEnhance, ImageFilter, ImageOps
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as tv

from feedline import vision
from feedline.vision import Border, ConvertMode, Inter

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SMALL = 224, 224


def resizes(a, p, t):
    """The photograph as an array, a PIL image and a tensor."""
    yield (
        "Resize, nearest",
        vision.Resize(SMALL, Inter.NEAREST),
        (
            lambda: p.resize(SMALL, Image.NEAREST),
            lambda: cv2.resize(a, SMALL, interpolation=cv2.INTER_NEAREST),
            lambda: tv.resize(t, SMALL, InterpolationMode.NEAREST),
        ),
    )
    for name, opencvs in (("BILINEAR", cv2.INTER_LINEAR), ("BICUBIC", cv2.INTER_CUBIC)):
        yield (
            f"Resize, {name.lower()}",
            vision.Resize(SMALL, Inter[name]),
            (
                None,
                lambda opencvs=opencvs: cv2.resize(a, SMALL, interpolation=opencvs),
                lambda name=name: tv.resize(t, SMALL, InterpolationMode[name], antialias=False),
            ),
        )
        yield (
            f"Resize, {name.lower()}, antialiased",
            vision.Resize(SMALL, Inter[name], antialias=True),
            (
                lambda name=name: p.resize(SMALL, Image.Resampling[name]),
                None,
                lambda name=name: tv.resize(t, SMALL, InterpolationMode[name]),
            ),
        )
    yield "Resize, area", vision.Resize(SMALL, Inter.AREA), (None, lambda: cv2.resize(a, SMALL, interpolation=3), None)
    yield "Resize, Lanczos", vision.Resize(SMALL, Inter.ANTIALIAS), (lambda: p.resize(SMALL, Image.LANCZOS), None, None)


def moves(a, p, t):
    size, centre = p.size, (p.width / 2, p.height / 2)
    start, end = [[0, 0], [300, 0], [300, 300], [0, 300]], [[20, 10], [280, 30], [290, 280], [10, 290]]
    turn, tilt = cv2.getRotationMatrix2D(centre, 20, 1), cv2.getPerspectiveTransform(np.float32(start), np.float32(end))
    back = np.linalg.inv(tilt)
    yield (
        "HorizontalFlip",
        vision.HorizontalFlip(),
        (lambda: ImageOps.mirror(p), lambda: cv2.flip(a, 1), lambda: tv.hflip(t)),
    )
    yield "VerticalFlip", vision.VerticalFlip(), (lambda: ImageOps.flip(p), lambda: cv2.flip(a, 0), lambda: tv.vflip(t))
    yield (
        "CenterCrop",
        vision.CenterCrop(224),
        (
            lambda: p.crop((50, 50, 274, 274)),
            lambda: a[50:274, 50:274].copy(),
            lambda: tv.center_crop(t, [224]).contiguous(),
        ),
    )
    yield (
        "Pad",
        vision.Pad(16),
        (
            lambda: ImageOps.expand(p, 16),
            lambda: cv2.copyMakeBorder(a, *[16] * 4, cv2.BORDER_CONSTANT),
            lambda: tv.pad(t, [16]),
        ),
    )
    yield (
        "Pad, reflecting",
        vision.Pad(16, 0, Border.REFLECT),
        (
            None,
            lambda: cv2.copyMakeBorder(a, *[16] * 4, cv2.BORDER_REFLECT_101),
            lambda: tv.pad(t, [16], padding_mode="reflect"),
        ),
    )
    for name, opencvs in (("NEAREST", 0), ("BILINEAR", 1), ("BICUBIC", 2)):
        pillows, mode = Image.Resampling[name], InterpolationMode[name] if opencvs < 2 else None
        yield (
            f"Rotate, Affine, {name.lower()}",
            vision.Rotate(20, Inter[name]),
            (
                lambda pillows=pillows: p.rotate(20, pillows),
                lambda opencvs=opencvs: cv2.warpAffine(a, turn, size, flags=opencvs),
                mode and (lambda mode=mode: tv.rotate(t, 20, mode)),
            ),
        )
    yield (
        "Perspective",
        vision.Perspective(start, end),
        (
            lambda: p.transform(size, Image.PERSPECTIVE, (back / back[2, 2]).ravel()[:8], Image.BILINEAR),
            lambda: cv2.warpPerspective(a, tilt, size),
            lambda: tv.perspective(t, start, end),
        ),
    )


def colours(a, p, t):
    levels = np.arange(256)
    gamma, solar = np.uint8((levels / 255) ** 0.7 * 255), np.uint8(np.where(levels < 128, levels, 255 - levels))
    turned = np.uint8([(levels + 18) % 180, levels, levels]).T[None].copy()
    listed = gamma.tolist() * 3

    def opencvs_grey():
        return cv2.cvtColor(a, cv2.COLOR_RGB2GRAY)

    def opencvs_contrast():
        return cv2.addWeighted(a, 1.3, a, 0, -0.3 * cv2.mean(opencvs_grey())[0])

    enhancers = {
        "Brightness": (ImageEnhance.Brightness, lambda: cv2.convertScaleAbs(a, alpha=1.3)),
        "Contrast": (ImageEnhance.Contrast, opencvs_contrast),
        "Saturation": (ImageEnhance.Color, lambda: cv2.addWeighted(a, 1.3, cv2.cvtColor(opencvs_grey(), 8), -0.3, 0)),
        "Sharpness": (ImageEnhance.Sharpness, lambda: cv2.filter2D(a, -1, np.full((3, 3), 1 / 9, np.float32))),
    }
    for name, (pillows, opencvs) in enhancers.items():
        yield (
            f"Adjust{name}",
            getattr(vision, f"Adjust{name}")(1.3),
            (
                lambda pillows=pillows: pillows(p).enhance(1.3),
                opencvs,
                lambda name=name: getattr(tv, f"adjust_{name.lower()}")(t, 1.3),
            ),
        )
    yield (
        "AdjustHue",
        vision.AdjustHue(0.1),
        (
            lambda: tv.adjust_hue(p, 0.1),
            lambda: cv2.cvtColor(cv2.LUT(cv2.cvtColor(a, cv2.COLOR_RGB2HSV), turned), cv2.COLOR_HSV2RGB),
            lambda: tv.adjust_hue(t, 0.1),
        ),
    )
    yield (
        "AdjustGamma",
        vision.AdjustGamma(0.7),
        (lambda: p.point(listed), lambda: cv2.LUT(a, gamma), lambda: tv.adjust_gamma(t, 0.7)),
    )
    yield "Invert", vision.Invert(), (lambda: ImageOps.invert(p), lambda: cv2.bitwise_not(a), lambda: tv.invert(t))
    yield (
        "Posterize",
        vision.Posterize(4),
        (lambda: ImageOps.posterize(p, 4), lambda: a & 240, lambda: tv.posterize(t, 4)),
    )
    yield (
        "Solarize",
        vision.Solarize(128),
        (lambda: ImageOps.solarize(p), lambda: cv2.LUT(a, solar), lambda: tv.solarize(t, 128)),
    )
    yield "AutoContrast", vision.AutoContrast(), (lambda: ImageOps.autocontrast(p), None, lambda: tv.autocontrast(t))
    yield (
        "Equalize",
        vision.Equalize(),
        (
            lambda: ImageOps.equalize(p),
            lambda: cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(a)]),
            lambda: tv.equalize(t),
        ),
    )
    yield "Grayscale", vision.Grayscale(), (lambda: p.convert("L"), opencvs_grey, lambda: tv.rgb_to_grayscale(t))
    for size, sigma in ((5, 1.0), (23, 2.0)):
        yield (
            f"GaussianBlur, {size}",
            vision.GaussianBlur(size, sigma),
            (
                lambda sigma=sigma: p.filter(ImageFilter.GaussianBlur(sigma)),
                lambda size=size, sigma=sigma: cv2.GaussianBlur(a, (size, size), sigma),
                lambda size=size, sigma=sigma: tv.gaussian_blur(t, [size] * 2, [sigma] * 2),
            ),
        )
    yield (
        "Erase",
        vision.Erase(9, 9, 99, 99),
        (lambda: p.copy().paste(0, (9, 9, 108, 108)), None, lambda: tv.erase(t, 9, 9, 99, 99, 0)),
    )
    for name in ("RandAugment", "TrivialAugmentWide", "AutoAugment"):
        policy = getattr(v2, name)()
        yield name, getattr(vision, name)(), (lambda policy=policy: policy(p), None, lambda policy=policy: policy(t))


def conversions(a, p, t):
    swapped = vision.ConvertColor(ConvertMode.COLOR_RGB2BGR)
    yield (
        "ConvertColor",
        swapped,
        (lambda: Image.merge("RGB", p.split()[::-1]), lambda: cv2.cvtColor(a, 4), lambda: t.flip(0)),
    )
    yield (
        "ToTensor",
        vision.ToTensor(),
        (None, lambda: cv2.dnn.blobFromImage(a, 1 / 255), lambda: tv.to_dtype(t, scale=True)),
    )
    yield (
        "Rescale",
        vision.Rescale(0.5, -1),
        (None, lambda: cv2.addWeighted(a, 0.5, a, 0, -1, dtype=5), lambda: t * 0.5 - 1),
    )
    yield (
        "Normalize",
        vision.Normalize(MEAN, STD),
        (None, None, lambda: tv.normalize(t.float(), MEAN, STD, inplace=True)),
    )
    yield (
        "HWC2CHW",
        vision.HWC2CHW(),
        (p.split, lambda: cv2.split(a), lambda: torch.from_numpy(a).permute(2, 0, 1).contiguous()),
    )


def microseconds(calls, rounds=5):
    """The least over the rounds for each call. A round takes enough calls to even out the policies' draws."""
    least = [np.inf] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            count, began = 0, time.process_time()
            while call and (count < 3 or time.process_time() - began < 0.02):
                call()
                count += 1
            least[index] = min(least[index], (time.process_time() - began) / count * 1e6 if call else np.inf)
    return least


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="photographs in class folders; made-up ones if not given")
    parser.add_argument("--only", default="", help="a part of the names of the ops to time")
    options = parser.parse_args()
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        if options.data is None:
            sys.path.append(str(Path(__file__).resolve().parents[1] / "examples"))
            options.data = __import__("made_up").write_photos(Path(folder))
        file = np.fromfile(min(options.data.glob("*/*")), np.uint8)
    p = Image.open(io.BytesIO(file)).convert("RGB").resize((500, 375))
    a = np.array(p)
    decoders = (
        lambda: Image.open(io.BytesIO(file)).convert("RGB"),
        lambda: cv2.imdecode(file, cv2.IMREAD_COLOR_RGB),
        lambda: torchvision.io.decode_jpeg(torch.from_numpy(file), "RGB"),
    )
    cases = [("Decode", vision.Decode(), decoders)]
    for group in (resizes, moves, colours, conversions):
        t = torch.from_numpy(a).permute(2, 0, 1)
        cases += group(a, p, t if group is resizes else t.contiguous())  # the layouts that it is fastest with
    print("| Op | feedline | Pillow | OpenCV | torchvision | Against the best |\n" + "|---" * 6 + "|")
    for name, op, peers in cases:
        if any(part in name for part in options.only.split(",")):
            ours, *others = microseconds([lambda op=op, name=name: op(file if name == "Decode" else a), *peers])
            cells = " | ".join(f"{one:,.0f}" if one < np.inf else "" for one in (ours, *others))
            print(f"| {name} | {cells} | {min(others) / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
