"""For each known transform of torchvision (v1 and v2) and timm, the built-in steps that do the same.

A deterministic transform has a rule only where the steps give its values, and a random one where they draw from its
distribution. Crops and resizes work on PIL images, for Pillow's pixels. Colours change on arrays, which is faster and
rounds otherwise, so only random transforms do that.
"""

import enum
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline import vision
from feedline.ops.transform import Transform
from feedline.ops.transforms.general.compose import Compose, RandomApply, RandomChoice, RandomOrder
from feedline.ops.transforms.vision import like_torchvision
from feedline.torch.compiler.datasets import Unknown
from feedline.vision import Border, Inter


class Kind(enum.Enum):
    """What torchvision has at some point of a chain."""

    PIL = "a PIL image"
    BYTES = "a uint8 tensor"
    FLOATS = "a float tensor"


class Form(NamedTuple):
    """That, and what the steps have there: a PIL image, or an array with channels last, or for floats first."""

    kind: Kind = Kind.PIL
    is_array: bool = False
    channels: int = 3
    wrapper: Any = None  # the class of v2's images, if torchvision has one of those


Steps = list[Transform]
Rule = Callable[[Any, Form], tuple[Steps, Form]]

_RULES: dict[str, Rule] = {}
_MODULES = ("torchvision.transforms.transforms", "torchvision.transforms.autoaugment", "torchvision.transforms.v2.")
_TIMM = {"MaybePILToTensor": "PILToTensor", "MaybeToTensor": "ToTensor"}
_TIMM |= {"RandomResizedCropAndInterpolation": "RandomResizedCrop"}
_FILTERS = {"nearest": Inter.NEAREST, "bilinear": Inter.BILINEAR, "bicubic": Inter.BICUBIC, "lanczos": Inter.ANTIALIAS}


def kind_of(transform: Any) -> str:
    """The name of its class, if that is one of the library's own and this instance adds nothing to it."""
    module, name, own = type(transform).__module__, type(transform).__name__, getattr(transform, "__dict__", {})
    if any(callable(own.get(method)) for method in ("forward", "transform", "get_params", "make_params")):
        return ""
    if own.get("_forward_hooks") or own.get("_forward_pre_hooks"):
        return ""
    return _TIMM.get(name, "") if module == "timm.data.transforms" else name if module.startswith(_MODULES) else ""


def _is_v2(transform: Any) -> bool:
    return ".v2." in type(transform).__module__


def translate(transform: Any, form: Form) -> tuple[Steps, Form]:
    """Raises `Unknown`, with words that follow the transform's name."""
    if (rule := _RULES.get(name := kind_of(transform))) is None:
        raise Unknown("has no built-in form" if name else "is not one of torchvision's own")
    if form.wrapper is not None and not _is_v2(transform):
        raise Unknown("is of v1, and gets an image of v2")
    try:
        return rule(transform, form)
    except (TypeError, ValueError, AttributeError, KeyError) as error:
        raise Unknown(f"has an argument that the built-in op does not take: {str(error).rstrip('.')}") from None


def _held(form: Form, as_array: bool) -> tuple[Steps, Form]:
    change = vision.ToNumpy() if as_array else vision.ToPIL()
    return [change] if form.is_array != as_array else [], form._replace(is_array=as_array)


def as_torchvision_holds(form: Form) -> Steps:
    """The steps after which a tensor is an array with its channels first."""
    return [*_held(form, True)[0], vision.HWC2CHW()] if form.kind == Kind.BYTES else []


def _require(form: Form, *kinds: Kind) -> None:
    if form.kind not in kinds:
        raise Unknown(f"is not compiled where it gets {form.kind.value}")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    def enrol(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names, rule))
        return rule

    return enrol


def _step(name: str, make: Callable[[Any], Transform], on_array: bool, also_tensors: bool = True) -> None:
    """Enrol a transform that one step stands for, and that keeps the form of its 8-bit image."""

    def rule(transform: Any, form: Form) -> tuple[Steps, Form]:
        _require(form, Kind.PIL, *[Kind.BYTES] * also_tensors)
        if on_array and form.channels != 3:
            raise Unknown("is not compiled for a grey image")
        before, form = _held(form, on_array)
        return [*before, make(transform)], form

    _RULES[name] = rule


# Arguments.


def _numbers(value: Any) -> list[float]:
    return np.asarray(value, np.float64).ravel().tolist()


def _size(size: Any) -> Any:
    return size if not isinstance(size, Sequence) else size[0] if len(size) == 1 else tuple(size)


def _filter(transform: Any) -> Inter:
    if (found := _FILTERS.get(str(getattr(transform.interpolation, "value", transform.interpolation)))) is None:
        raise Unknown("has an interpolation that no built-in op has")
    return found


def _fill(transform: Any) -> Any:
    fill = transform.fill
    if isinstance(fill, dict):
        raise Unknown("has a fill for each type")
    levels = [int(level) for level in _numbers(0 if fill is None else fill)]
    return levels[0] if len(levels) == 1 else levels


def _padding(transform: Any) -> Any:
    padding = _size(transform.padding)
    if _is_v2(transform) and kind_of(transform) == "RandomCrop" and padding is not None:
        left, right, top, bottom = padding
        return left, top, right, bottom
    return padding


# Crops, resizes and flips.


def _resize(transform: Any) -> Transform:
    if transform.max_size is not None:
        raise Unknown("has a max_size")
    return vision.Resize(_size(transform.size), _filter(transform))


def _random_crop(transform: Any) -> Transform:
    if transform.pad_if_needed and transform.padding_mode != "constant":
        raise Unknown("pads if needed, and not with a colour")
    size, border = _size(transform.size), Border(transform.padding_mode)
    return vision.RandomCrop(size, _padding(transform), transform.pad_if_needed, _fill(transform), border)


@_rule("RandomResizedCrop")
def _random_resized_crop(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.PIL, Kind.BYTES)
    size, scale, ratio = _size(transform.size), _numbers(transform.scale), _numbers(transform.ratio)
    before, after = _held(form, False)
    if isinstance(transform.interpolation, tuple | list):  # timm's "random"
        filters = [_FILTERS[mode.value] for mode in transform.interpolation]
        return [*before, RandomChoice([vision.RandomResizedCrop(size, scale, ratio, one) for one in filters])], after
    inter = _filter(transform)
    if form.kind == Kind.BYTES and not (inter in (Inter.BILINEAR, Inter.BICUBIC) and transform.antialias):
        raise Unknown("resizes a tensor otherwise than Pillow does")
    return [*before, vision.RandomResizedCrop(size, scale, ratio, inter)], after


def _rotation(transform: Any) -> Transform:
    if transform.center is not None:
        raise Unknown("has a center")
    degrees = tuple(_numbers(transform.degrees))
    return vision.RandomRotation(degrees, _filter(transform), bool(transform.expand), fill_value=_fill(transform))


_step("Resize", _resize, on_array=False, also_tensors=False)
_step("CenterCrop", lambda t: like_torchvision.CenterCrop(_size(t.size)), on_array=False)
_step("RandomCrop", _random_crop, on_array=False)
_step("Pad", lambda t: vision.Pad(_padding(t), _fill(t), Border(t.padding_mode)), on_array=False)
_step("RandomHorizontalFlip", lambda t: vision.RandomHorizontalFlip(t.p), on_array=False)
_step("RandomVerticalFlip", lambda t: vision.RandomVerticalFlip(t.p), on_array=False)
_step("RandomRotation", _rotation, on_array=False, also_tensors=False)


# Colours, and policies.


def _jitter(transform: Any) -> Transform:
    neutral = {"brightness": (1, 1), "contrast": (1, 1), "saturation": (1, 1), "hue": (0, 0)}
    return vision.RandomColorAdjust(*(tuple(getattr(transform, name) or span) for name, span in neutral.items()))


def _auto_augment(transform: Any) -> Transform:
    if vars(transform).get("policies", vars(transform).get("_policies")) != transform._get_policies(transform.policy):
        raise Unknown("has policies of its own")
    policy = vision.AutoAugmentPolicy(transform.policy.value)
    return like_torchvision.AutoAugment(policy, _filter(transform), _fill(transform))


def _rand_augment(t: Any) -> Transform:
    return like_torchvision.RandAugment(t.num_ops, t.magnitude, t.num_magnitude_bins, _filter(t), _fill(t))


_step("ColorJitter", _jitter, on_array=True)
_step("RandomGrayscale", lambda t: vision.RandomGrayscale(t.p), on_array=True)
_step("RandomInvert", lambda t: vision.RandomInvert(t.p), on_array=True)
_step("RandomAutocontrast", lambda t: vision.RandomAutoContrast(prob=t.p), on_array=True)
_step("RandomEqualize", lambda t: vision.RandomEqualize(t.p), on_array=False)
_step("RandomPosterize", lambda t: RandomApply([vision.Posterize(t.bits)], t.p), on_array=True)
_step("RandomSolarize", lambda t: RandomApply([vision.Solarize(t.threshold)], t.p), on_array=True)
_step("RandomAdjustSharpness", lambda t: vision.RandomAdjustSharpness(t.sharpness_factor, t.p), on_array=True)
_step("GaussianBlur", lambda t: vision.RandomGaussianBlur(_size(t.kernel_size), _numbers(t.sigma)), on_array=True)
_step("AutoAugment", _auto_augment, on_array=True)
_step("RandAugment", _rand_augment, on_array=True)
_step(
    "TrivialAugmentWide",
    lambda t: like_torchvision.TrivialAugmentWide(t.num_magnitude_bins, _filter(t), _fill(t)),
    True,
)


@_rule("Grayscale")
def _grayscale(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.PIL)
    before, form = _held(form, False)
    count = transform.num_output_channels
    return [*before, vision.Grayscale(count)], form._replace(channels=count)


@_rule("RGB")
def _rgb(transform: Any, form: Form) -> tuple[Steps, Form]:
    if form.channels != 3:
        raise Unknown("is not compiled for a grey image")
    return [], form


# Tensors.


@_rule("ToTensor")
def _to_tensor(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.PIL)
    return _to_floats(form)


def _to_floats(form: Form) -> tuple[Steps, Form]:
    if torch.get_default_dtype() != torch.float32:
        raise Unknown("is not compiled while the default dtype is not float32")
    before, form = _held(form, True)
    return [*before, vision.ToTensor()], form._replace(kind=Kind.FLOATS)


@_rule("PILToTensor", "ToImage")
def _to_bytes(transform: Any, form: Form) -> tuple[Steps, Form]:
    wraps = kind_of(transform) == "ToImage"
    _require(form, Kind.PIL, *[Kind.BYTES, Kind.FLOATS] * wraps)
    if form.channels != 3 and form.kind == Kind.PIL:
        raise Unknown("is not compiled for a grey image")
    wrapper = sys.modules["torchvision.tv_tensors"].Image if wraps else None
    return [], form._replace(kind=Kind.BYTES if form.kind == Kind.PIL else form.kind, wrapper=wrapper)


@_rule("ToDtype", "ConvertImageDtype")
def _to_dtype(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.BYTES, Kind.FLOATS)
    if transform.dtype == (torch.uint8 if form.kind == Kind.BYTES else torch.float32):
        return [], form
    if transform.dtype != torch.float32:
        raise Unknown("is compiled only to float32")
    steps, after = _to_floats(form)
    if not getattr(transform, "scale", True):
        steps[-1:] = [vision.ToType(np.float32), vision.HWC2CHW()]
    return steps, after


@_rule("ToPureTensor")
def _to_pure_tensor(transform: Any, form: Form) -> tuple[Steps, Form]:
    return [], form._replace(wrapper=None)


@_rule("Normalize")
def _normalize(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.FLOATS)
    mean, std = _numbers(transform.mean), _numbers(transform.std)
    if not {len(mean), len(std)} <= {1, form.channels}:
        raise Unknown("does not fit the channels")
    mean, std = (one * (form.channels // len(one)) for one in (mean, std))
    return [vision.Normalize(mean, std, is_hwc=False)], form


@_rule("RandomErasing")
def _erasing(transform: Any, form: Form) -> tuple[Steps, Form]:
    _require(form, Kind.FLOATS)
    value: Any = "random" if transform.value is None or isinstance(transform.value, str) else _numbers(transform.value)
    scale, ratio = _numbers(transform.scale), _numbers(transform.ratio)
    return [like_torchvision.RandomErasing(transform.p, scale, ratio, value[0] if len(value) == 1 else value)], form


# Transforms that hold others.


def _members(transforms: Sequence[Any], form: Form) -> tuple[Steps, Steps, Form]:
    """The steps before them, a step for each, and the form that each of those both gets and gives."""
    _require(form, Kind.PIL, Kind.BYTES)
    try:
        before, form = _held(form, translate(transforms[0], form)[1].is_array)
        members: Steps = []
        for transform in transforms:
            steps, after = translate(transform, form)
            back, after = _held(after, form.is_array)
            if after != form or not steps:
                raise Unknown("changes the kind of image")
            members.append(Compose([*steps, *back]) if len(steps + back) > 1 else steps[0])
    except Unknown as why:
        raise Unknown(f"holds a transform that {why}") from None
    return before, members, form


@_rule("Compose", "RandomApply", "RandomChoice", "RandomOrder")
def _holder(transform: Any, form: Form) -> tuple[Steps, Form]:
    if not len(transform.transforms):
        raise Unknown("is empty")
    before, members, form = _members(list(transform.transforms), form)
    inner: Any = members
    if (kind := kind_of(transform)) == "RandomApply":
        return [*before, RandomApply(inner, transform.p)], form
    if kind == "RandomChoice" and len(set(transform.p or [1])) > 1:
        raise Unknown("has unequal weights")
    return [*before, {"Compose": Compose, "RandomChoice": RandomChoice, "RandomOrder": RandomOrder}[kind](inner)], form
