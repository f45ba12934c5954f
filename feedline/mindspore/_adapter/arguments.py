"""MindSpore's rules for arguments, where they are stricter than feedline's or raise another type.

They see an argument as it was given, before feedline's own checks do.
"""

import inspect
import reprlib
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from feedline.common import limits
from feedline.common.checks import INT32_MAX, Rule, as_names
from feedline.ops.callbacks import DSCallback
from feedline.ops.ordering.samplers import PKSampler

# MindSpore refuses more workers than cores. Scripts that were written for a larger machine should still run.
_MOST_WORKERS = 255


def _is(*kinds: Any, error: type[Exception] = ValueError) -> Rule:
    names = " or ".join("None" if kind is None else kind.__name__ for kind in kinds)
    return Rule(lambda x: any(x is None if one is None else isinstance(x, one) for one in kinds), f"be {names}", error)


def _not(kind: Any, wanted: str, error: type[Exception] = TypeError) -> Rule:
    return Rule(lambda x: not isinstance(x, kind), wanted, error)


def _if(kind: Any, holds: Callable[[Any], Any], wanted: str, error: type[Exception] = ValueError) -> Rule:
    """A rule for the values of one type. Others are left to feedline's checks."""
    return Rule(lambda x: not isinstance(x, kind) or bool(holds(x)), wanted, error)


def _int32(error: type[Exception]) -> Rule:
    return _if(int, lambda x: x <= INT32_MAX, f"be at most {INT32_MAX}", error)


def _filled(kind: Any, error: type[Exception] = ValueError) -> Rule:
    return _if(kind, len, "not be empty", error)


def _items(kind: Any, wanted: str, error: type[Exception] = ValueError) -> Rule:
    return _if(list | tuple, lambda x: all(isinstance(item, kind) for item in x), f"hold {wanted}", error)


def _length(*allowed: int, error: type[Exception] = TypeError) -> Rule:
    return _if(list | tuple, lambda x: len(x) in allowed, f"have {' or '.join(map(str, allowed))} items", error)


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # a built-in function without a signature
        pass
    return True


def _is_network(operation: Any) -> bool:
    return any(base.__module__.startswith(("mindspore.nn", "mindspore.ops")) for base in type(operation).__mro__)


def _does_something(callback: Any) -> bool:
    hooks = [name for name in vars(DSCallback) if name.startswith("ds_")]
    return not isinstance(callback, DSCallback) or any(
        getattr(type(callback), name) is not getattr(DSCallback, name) for name in hooks
    )


def _is_row_size(size: Any) -> bool:
    return not isinstance(size, int) or -1 <= size <= INT32_MAX


def _each(holds: Callable[[Any], bool], wanted: str, error: type[Exception]) -> Rule:
    return Rule(lambda x: all(map(holds, x if isinstance(x, list | tuple) else [x])), wanted, error)


def _workers(error: type[Exception]) -> Rule:
    return _if(int, lambda x: x <= max(_MOST_WORKERS, limits.usable_cores()), f"be at most {_MOST_WORKERS}", error)


def _pads(holds: Callable[[Any], bool], wanted: str) -> Rule:
    return _if(dict, lambda info: all(one is None or holds(one) for one in info.values()), wanted, TypeError)


_LIST = _not(tuple, "be a list, not a tuple")
_NAMES = [_LIST, _filled(list | str)]
_DISTINCT = _if(list, lambda x: len(set(map(repr, x))) == len(x), "not repeat a name", RuntimeError)
_FLOAT = _not(int, "be a float")
_NUMERIC = Rule(lambda x: str(x) != "String", "be numeric", RuntimeError)
_NO_INDEX = _not(int, "be a sampler or an iterable of indices")
_CALLABLE = Rule(lambda x: x is None or callable(x), "be callable")
_SHAPES = _pads(lambda pair: not pair or not isinstance(pair[0], tuple), "give shapes as lists")

# By the argument's name, or by that and its owner, as "owner.name".
_RULES: dict[str, list[Rule]] = {
    "num_parallel_workers": [_workers(ValueError)],
    "set_num_parallel_workers.num": [_workers(RuntimeError)],
    "set_enable_autotune.filepath_prefix": [_filled(str, RuntimeError)],
    "max_rowsize": [_LIST, _length(2), _each(_is_row_size, "be -1 or a size", ValueError)],
    "input_columns": _NAMES,
    "output_columns": _NAMES,
    "columns": _NAMES,
    "count": [_int32(ValueError)],
    "buffer_size": [_int32(ValueError)],
    "map.operations": [
        Rule(lambda x: x is not None and not (isinstance(x, list | tuple) and not x), "not be empty", RuntimeError),
        _each(lambda x: not isinstance(x, type), "not be classes", ValueError),
        _each(lambda x: not _is_network(x), "not be operators of mindspore.nn or mindspore.ops", ValueError),
    ],
    "map.callbacks": [_LIST, _each(_does_something, "override a method of DSCallback", AttributeError)],
    "batch_size": [_if(Callable, lambda x: _takes(x, 1), "take one argument, a BatchInfo")],
    "batch.batch_size": [_if(int, lambda x: x != -1, "be positive", RuntimeError)],
    "per_batch_map": [_CALLABLE],
    "pad_info": [_pads(lambda pair: isinstance(pair, tuple), "hold (shape, value) tuples"), _SHAPES],
    "bucket_batch_by_length.column_names": [_is(list, error=TypeError)],
    "bucket_boundaries": [_LIST],
    "bucket_batch_sizes": [_LIST],
    "concat.datasets": [_filled(list, RuntimeError)],
    "zip.datasets": [_filled(tuple, RuntimeError)],
    "sync_update.num_batch": [_is(int, None, error=RuntimeError)],
    "sizes": [_LIST, _items(int | float, "numbers")],
    # Sources and samplers.
    "dataset_dir": [_filled(str)],
    "dataset_files": [_LIST, _filled(str)],
    "MindDataset.dataset_files": [_filled(list, RuntimeError)],
    "columns_list": [_is(list, None, error=TypeError), _DISTINCT],
    "CSVDataset.column_names": [_DISTINCT],
    "column_defaults": [_LIST],
    "extensions": [_LIST, _items(str, "strings", RuntimeError)],
    "compression_type": [_is(str, None)],
    "CLUEDataset.task": [_is(str)],
    "CLUEDataset.usage": [_is(str)],
    "CelebADataset.usage": [_is(str, None)],
    "padded_samples": [Rule(bool, "not be empty")],
    "collate_fn": [_CALLABLE],
    "GeneratorDataset.column_names": [_LIST],
    "GeneratorDataset.sampler": [_NO_INDEX],
    "GeneratorDataset.source": [_filled(list | tuple, RuntimeError)],
    "NumpySlicesDataset.column_names": _NAMES,
    "NumpySlicesDataset.sampler": [_NO_INDEX, _not(PKSampler, "not be a PKSampler", ValueError)],
    "WeightedRandomSampler.weights": [_LIST],
    "PKSampler.num_class": [Rule(lambda x: x is None, "be None: every class is sampled", NotImplementedError)],
    # Transforms.
    "Mask.dtype": [_NUMERIC],
    "Lookup.data_type": [_NUMERIC],
    "Slice.picks": [_each(lambda x: not isinstance(x, list) or bool(x), "not hold an empty list", RuntimeError)],
    "Compose.transforms": [_if(list, lambda x: not any(isinstance(one, type) for one in x), "hold no class")],
    "BertTokenizer.vocab": [_not(type(None), "be given", ValueError)],
    "WordpieceTokenizer.vocab": [_not(type(None), "be given", ValueError)],
    "delim_pattern": [_not(type(None), "be given", ValueError)],
    "hmm_path": [_not(type(None), "be given", ValueError)],
    "mp_path": [_not(type(None), "be given", ValueError)],
    "AddToken.token": [_filled(str, RuntimeError)],
    "Ngram.n": [_is(int, list)],
    "left_pad": [_is(tuple)],
    "right_pad": [_is(tuple)],
    "mean": [_items(Real, "numbers")],
    "std": [_items(Real, "numbers")],
    "padding": [_items(Real, "numbers")],
    "center": [_is(tuple, None)],
    "fill_value": [_if(tuple, lambda x: len(x) == 3, "have 3 items", TypeError)],
    "Affine.translate": [_length(2)],
    "RandomAffine.translate": [_length(2, 4)],
    "GaussianBlur.kernel_size": [_length(2)],
    "PadToSize.size": [_length(2, error=ValueError)],
    "RandomColorAdjust.hue": [_length(2)],
    "RandomErasing.value": [_not(float, "be an int, a sequence or 'random'"), _length(3, error=ValueError)],
    "RandomPerspective.distortion_scale": [_FLOAT],
    "RandomPerspective.prob": [_FLOAT],
    "RandomSolarize.threshold": [_is(tuple, error=TypeError)],
    "RandAugment.num_ops": [_int32(ValueError)],
}
# For these, None stands for the default.
_NONE_IS_DEFAULT = {
    "decode", "do_copy", "extra_metadata", "field_delim", "output_numpy", "python_multiprocessing", "shard_equal_rows",
    "shuffle", "use_vertical_flip",
}  # fmt: skip


def _check_generator(given: Mapping[str, Any]) -> None:
    if given.get("num_shards") is not None and not hasattr(source := given["source"], "__getitem__"):
        raise ValueError(
            f"GeneratorDataset: num_shards needs a source with __getitem__, and a {type(source).__name__} has none. "
            "feedline.GeneratorDataset shards one by reading it whole on every rank."
        )


def _check_batch(given: Mapping[str, Any]) -> None:
    function, names = given.get("per_batch_map"), given.get("input_columns")
    if function and isinstance(names, list | str) and not _takes(function, len(as_names(names)) + 1):
        raise ValueError("batch: per_batch_map must take an argument for each of input_columns, and then a BatchInfo.")


_TOGETHER = {"GeneratorDataset": _check_generator, "batch": _check_batch}


def check_arguments(owner: str, bound: inspect.BoundArguments) -> None:
    """Raise what MindSpore would for a call's arguments, and put in the defaults that None stands for."""
    for name, value in bound.arguments.items():
        if value is None and name in _NONE_IS_DEFAULT and not owner.endswith(("Sampler", "map", "_mode")):
            bound.arguments[name] = bound.signature.parameters[name].default
        for rule in (*_RULES.get(name, ()), *_RULES.get(f"{owner}.{name}", ())):
            if not rule.holds(value):
                raise rule.error(f"{owner}: {name} must {rule.wanted}, got {reprlib.repr(value)}.")
    if owner in _TOGETHER:
        _TOGETHER[owner](bound.arguments)
