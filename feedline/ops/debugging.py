"""Hooks that look at the values between the steps of a map."""

import abc
import copy
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.ops.maps import Apply
from feedline.ops.node import Node
from feedline.ops.steps import Step
from feedline.ops.transform import Transform

log = logging.getLogger("feedline")


class DebugHook(abc.ABC):
    """The base class for what looks at rows and changes nothing: define `compute`.

    Put one among the operations of a `map`, or give it to `config.set_debug_mode` to have it around every step.
    """

    prev_op_name: str | None = None
    is_first_op = False

    def __init__(self, prev_op_name: str | None = None) -> None:
        self.prev_op_name = prev_op_name

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        self.compute(args)
        return args

    @abc.abstractmethod
    def compute(self, *args: Any) -> Any:
        """Gets one argument: a tuple with a value per column. They come from the step `self.prev_op_name`.

        If `self.is_first_op`, they are about to go into it instead.
        """

    def set_previous_op_name(self, prev_op_name: str | None) -> None:
        self.prev_op_name = prev_op_name

    def set_is_first(self, is_first_op: bool) -> None:
        self.is_first_op = is_first_op


def _log(hook: DebugHook, descriptions: list[str]) -> None:
    step = f" {'before' if hook.is_first_op else 'after'} {hook.prev_op_name}" if hook.prev_op_name else ""
    log.warning("A row%s: %s", step, "; ".join(descriptions))


class PrintMetaDataHook(DebugHook):
    """Logs the type and the shape of each value."""

    def compute(self, *args: Any) -> None:
        _log(self, [values.describe(np.asarray(one) if hasattr(one, "getbands") else one) for one in args[0]])


class PrintDataHook(DebugHook):
    """Logs each value."""

    def compute(self, *args: Any) -> None:
        _log(self, list(map(repr, args[0])))


hooks: list[DebugHook] = []  # those of `config.set_debug_mode`


class _Look(Transform):
    """Shows a row to a hook. It never draws, so the steps around it draw as they do without it."""

    def __init__(self, hook: DebugHook, step: Step, before: bool) -> None:
        self.hook = copy.copy(hook)
        self.hook.set_previous_op_name(step.transform.name)
        self.hook.set_is_first(before)

    @property
    def name(self) -> str:
        return type(self.hook).__name__

    @property
    def user_code(self) -> bool:
        return True

    def __repr__(self) -> str:
        return self.name

    def apply(self, *args: Any) -> Any:
        self.hook(*map(values.shown, args[:-1]))
        return args[:-1]


def _hooked(steps: Sequence[Step]) -> list[Step]:
    made = [Step(_Look(hook, steps[0], before=True)) for hook in hooks]
    for step in steps:
        made += [step, *(Step(_Look(hook, step, before=False)) for hook in hooks)]
    return made


def with_hooks(tree: Node) -> Node:
    """The tree with the hooks around the steps of its maps, but for those that are cached or offloaded."""

    def change(node: Node) -> Node:
        op = node.op
        if isinstance(op, Apply) and op.cache is None and not op.offload:
            return node.replace(op=op.replace(steps=_hooked(op.steps)))
        return node

    return tree.rebuilt(change)
