"""The random generators that samplers and datasets draw from: seeding them, and saving their states as JSON."""

import base64
import copy
import ctypes
import functools
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from feedline.blocks import keys

_TWISTER_BYTES = 625 * 4  # the words of a Mersenne Twister, and its position among them


class Stateful(NamedTuple):
    """How to read and write the state of a generator, or of a sampler that has one."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"dtype": value.dtype.str, "base64": base64.b64encode(value.data).decode()}
    return {key: _as_json(item) for key, item in value.items()} if isinstance(value, dict) else value


def _from_json(value: Any) -> Any:
    if isinstance(value, dict) and "base64" in value:
        return np.frombuffer(bytearray(base64.b64decode(value["base64"])), value["dtype"])
    return {key: _from_json(item) for key, item in value.items()} if isinstance(value, dict) else value


def _through_json(get: Callable[[], Any], set: Callable[[Any], Any]) -> Stateful:
    return Stateful(lambda: _as_json(get()), lambda state: set(_from_json(state)))


def _of_torch(generator: torch.Generator) -> Stateful:
    return _through_json(
        lambda: generator.get_state().numpy(), lambda state: generator.set_state(torch.from_numpy(state))
    )


def _of_python(generator: Any) -> Stateful:
    def get() -> dict[str, Any]:
        version, words, spare = generator.getstate()
        return {"version": version, "words": np.array(words, np.uint32), "spare": spare}

    return _through_json(get, lambda s: generator.setstate((s["version"], tuple(s["words"].tolist()), s["spare"])))


def _of_legacy_numpy(generator: Any) -> Stateful:
    return _through_json(lambda: generator.get_state(legacy=False), generator.set_state)


def stateful(value: Any) -> Stateful | None:
    """None unless it is a generator of PyTorch, NumPy or `random`."""
    if isinstance(value, torch.Generator):
        return _of_torch(value)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return _through_json(lambda: bits.state, lambda state: setattr(bits, "state", state))
    if isinstance(value, np.random.RandomState):
        return _of_legacy_numpy(value)
    return _of_python(value) if type(value) is random.Random else None


def by_state_dict(value: Any) -> Stateful | None:
    """None unless it has the two methods that torchdata asks of samplers and datasets."""
    if not all(callable(getattr(value, name, None)) for name in ("state_dict", "load_state_dict")):
        return None
    return Stateful(
        lambda: copy.deepcopy(value.state_dict()), lambda state: value.load_state_dict(copy.deepcopy(state))
    )


GLOBAL = {
    "torch": _of_torch(torch.default_generator),
    "numpy": _of_legacy_numpy(np.random),
    "random": _of_python(random),
}


def states_of(generators: dict[str, Stateful]) -> dict[str, Any]:
    return {name: one.get() for name, one in generators.items()}


def restore(generators: dict[str, Stateful], states: dict[str, Any]) -> None:
    for name, state in states.items():
        if name in generators:
            generators[name].set(state)


def draw_seed(generator: torch.Generator | None) -> int:
    """The one number that PyTorch's loader draws for an epoch, so that the script's later draws stay what they were."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(keys.derive(seed, 0) >> 32)
    torch.default_generator.manual_seed(seed)


def _keep_numpy() -> Callable[[], Any]:
    """Returns what puts the global generator back. `get_state` takes as long as a small batch, so this copies bytes.

    Beside those lies a spare normal number, if any. Drawing one tells: only the spare leaves the bytes as they were.
    """
    if type(bits := np.random.get_bit_generator()) is not np.random.MT19937:  # type: ignore[attr-defined]
        return functools.partial(np.random.set_state, np.random.get_state(legacy=False))
    address = bits.ctypes.state_address
    saved, normal = ctypes.string_at(address, _TWISTER_BYTES), np.random.standard_normal()
    if ctypes.string_at(address, _TWISTER_BYTES) == saved:
        *words, position = memoryview(saved).cast("I")
        state: Any = "MT19937", words, position, 1, normal
        return functools.partial(np.random.set_state, state)

    def put_back() -> None:
        np.random.seed(0)  # it drops any spare
        ctypes.memmove(bits.ctypes.state_address, saved, _TWISTER_BYTES)

    return put_back


class globals_kept:
    """A context after which the global generators are as they were. Within it, seed or restore them before any draw."""

    def __enter__(self) -> None:
        self._saved = random.getstate(), _keep_numpy(), torch.default_generator.get_state()

    def __exit__(self, *exception: object) -> None:
        random.setstate(self._saved[0])
        self._saved[1]()
        torch.default_generator.set_state(self._saved[2])
