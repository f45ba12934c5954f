"""Hooks that look at the values between the steps of a `map`."""

from feedline.ops.debugging import DebugHook, PrintDataHook, PrintMetaDataHook

__all__ = ["DebugHook", "PrintDataHook", "PrintMetaDataHook"]
