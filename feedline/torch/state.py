"""A `DataLoader`'s state. It is JSON, apart from what a sampler's or a dataset's own `state_dict` gives.

| Key | Value |
|---|---|
| `feedline.torch` | The format's version: 1 |
| `rank`, `initial_seed` | Who saved it: its rank, and what its generator was seeded with |
| `generators` | The generators that the next epoch's order and seed come from, as they were |
| `epoch`, `next_epoch` | What `set_epoch` had said when the loop began and when it was saved, or None |
| `pipeline` | For a feedline pipeline, its seed and the loop's epoch |
| `ended` | Whether the loop had given its last batch |
| `loop` | None, unless the trainer was within a loop: its `position`, its `layout`, and what `Loop.save` gives |
| `after` | The state of a pipeline that is read in order, once its loop is over. Otherwise the key is left out |
"""

import contextlib
import copy
import logging
from typing import Any

import torch
from torch.utils.data import IterableDataset

from feedline.blocks import keys
from feedline.torch import generators, pipelines
from feedline.torch.generators import GLOBAL
from feedline.torch.loops import Loop, Saved, Streamed

log = logging.getLogger("feedline")

State = dict[str, Any]

KEY, VERSION = "feedline.torch", 1
_FIELDS: dict[str, Any] = {"rank": int, "initial_seed": int, "generators": dict, "ended": bool, "loop": dict | None}
_FIELDS |= {"epoch": int | None, "next_epoch": int | None, "pipeline": list | None}


def _initial_seed(loader: Any) -> int:
    return (loader.generator or torch.default_generator).initial_seed()


def _layout(loader: Any) -> dict[str, Any]:
    """What must stay the same for a position within an epoch to mean the same rows."""
    if isinstance(loader.dataset, pipelines.StreamedRows):
        return {}  # its own state says what may change
    layout = {"world size": pipelines.rank_and_world()[1], "batch size": loader.batch_size}
    if isinstance(loader.dataset, IterableDataset):
        return layout | {"number of workers": loader.num_workers}
    sizes = (getattr(sampler, "__dict__", {}).get("batch_size") for sampler in loader._samplers.all)
    layout["batch size"] = next((size for size in sizes if type(size) is int), None)
    with contextlib.suppress(TypeError, NotImplementedError):
        layout["length of the dataset"] = len(loader.dataset)
    return layout


class Progress:
    """A loop, as far as the trainer has come in it. It outlives its iterator."""

    loop: Loop | None = None
    epoch: int | None = None
    exhausted = False  # whether the trainer has seen its end
    earlier: State | None = None  # the state to give, while the trainer holds batches that it has not trained on

    def begin(self, loader: Any, loop: Loop, epoch: int | None) -> None:
        self.loop, self.epoch, self._layout = loop, epoch, _layout(loader)

    def state(self, loader: Any) -> State:
        if self.earlier is not None and not self.exhausted:
            return self.earlier
        loop = self.loop
        drew_from = {name: GLOBAL[name] for name in (Loop if loop is None else loop).drew_from}
        saved = {} if loop is None else loop.save() | {"position": loop.position, "layout": self._layout}
        after = {"after": saved["state"]} if self.exhausted and isinstance(loop, Streamed) else {}
        return after | {
            KEY: VERSION,
            "rank": pipelines.rank_and_world()[0],
            "initial_seed": _initial_seed(loader),
            "generators": generators.states_of(drew_from | loader._own_generators()),
            "epoch": self.epoch,
            "next_epoch": loader._samplers.epoch,
            "pipeline": saved.pop("pipeline", None),
            "ended": loop is not None and (self.exhausted or loop.is_at_end),
            "loop": None if self.exhausted or loop is None else saved,
        }


def _check(state: Any, layout: dict[str, Any]) -> None:
    if not isinstance(state, dict) or KEY not in state:
        raise ValueError("This is not the state of a feedline.torch.DataLoader: expected what its state_dict returns.")
    if state[KEY] != VERSION:
        raise ValueError(f"This state has format version {state[KEY]}; this feedline reads version {VERSION}.")
    whole = all(name in state and isinstance(state[name], kind) for name, kind in _FIELDS.items())
    if not whole or (state["loop"] is not None and not {"position", "layout"} <= state["loop"].keys()):
        raise ValueError("This state is damaged: a field is missing or has the wrong type.")
    if state["loop"] is None or state["ended"]:
        return
    if (saved := state["loop"]["layout"]).keys() != layout.keys():
        raise ValueError("This state is from a loader of another kind of dataset.")
    for name, value in layout.items():
        if saved[name] != value:
            raise ValueError(
                f"This state was saved within an epoch, when the {name} was {saved[name]}, and now that is {value}. "
                "Resume with the same, or from a state that was saved at the end of an epoch."
            )


def _pipeline_state(state: State) -> State | None:
    return (state["loop"] or {}).get("state") or state.get("after")


def _own(states: list[State]) -> State:
    """For a dataset that is no pipeline, or before any loop. `_check` has refused other world sizes within an epoch."""
    (rank, world), ranks = pipelines.rank_and_world(), [state["rank"] for state in states]
    within_epoch = any(state["loop"] and not state["ended"] for state in states)
    for number in range(max(len(states), world * within_epoch)):
        if ranks.count(number) != 1:
            raise ValueError(f"The list needs the state of rank {number} once, and has those of the ranks {ranks}.")
    return states[ranks.index(rank if len(states) == world else 0)]


def _combined(loader: Any, states: list[Any]) -> State:
    """This rank's state, given those of all earlier ranks."""
    if not states:
        raise ValueError("The list of states is empty. Pass the state of every rank.")
    for index, state in enumerate(states):
        try:
            _check(state, _layout(loader))
        except ValueError as error:
            raise ValueError(f"Item {index} of the list of states: {error}") from error
    inner: list[Any] = list(map(_pipeline_state, states))
    if not (isinstance(loader.dataset, pipelines.StreamedRows) and any(inner)):
        return _own(states)
    if None in inner:
        raise ValueError(f"Item {inner.index(None)} of the list of states is from a loader that had not begun a loop.")
    mine = Streamed.combined(loader, inner)
    for state, theirs in zip(states, inner):
        if (theirs["world"], theirs["ranks"]) == (mine["world"], mine["ranks"]):
            return state
    earliest = min(zip(states, inner), key=lambda pair: (pair[1]["epoch"], pair[1]["position"]))[0].copy()
    if earliest["ended"]:
        if "rest" not in mine:
            return earliest | {"loop": earliest["loop"] and earliest["loop"] | {"state": mine}, "after": mine}
        earliest["epoch"] = None if earliest["epoch"] is None else earliest["epoch"] + 1
    loop = {"state": mine, "position": mine["position"], "layout": {}}
    earliest.pop("after", None)
    return earliest | {"pipeline": [mine["seed"], mine["epoch"]], "ended": False, "loop": loop}


class Loaded:
    """A state that waits for the next loop. Making one checks it, and puts the generators back."""

    def __init__(self, loader: Any, state: Any) -> None:
        state = _combined(loader, list(state)) if isinstance(state, list | tuple) else state
        _check(state, _layout(loader))
        self.state = state = copy.deepcopy(state)
        if state["rank"] != (rank := pipelines.rank_and_world()[0]):
            self._move_to(rank, loader)
        generators.restore(GLOBAL | loader._own_generators(), state["generators"])
        if loader._trainer.counts_epochs and state["epoch"] is not None:
            loader._trainer.epoch = state["epoch"] + state["ended"]
        self._epoch_at_load = loader._epoch

    def _move_to(self, rank: int, loader: Any) -> None:
        """Lightning saves the state of rank 0 alone. Its generators are this rank's only if both were seeded alike."""
        state, loop = self.state, self.state["loop"] or {}
        same_seed = state["initial_seed"] == _initial_seed(loader)
        if "checksum" in loop:
            loop["checksum"] = None
        if "passes" in loop:  # this rank's rows are others, so it reads them again up to the position
            first = loop["passes"][0] or {}
            began = first["generators"] if same_seed and "first" in first else {}
            loop["passes"], loop["turns"] = [{"position": loop["position"], "generators": began}], None
        if not same_seed:
            shared = loader._own_generators() if loader._trainer.counts_epochs else {}  # accelerate keeps them equal
            for holder, name in ((state, "generators"), (loop, "began")):
                holder[name] = {key: value for key, value in holder.get(name, {}).items() if key in shared}
            if "seed" in loop:
                loop["seed"] = keys.derive(loop["seed"], rank) >> 2
            if loop and "state" not in loop and not state["ended"] and state["epoch"] is None:
                message = "DataLoader: this state is from rank %d, which was seeded differently, so a random order "
                message += "is not carried on by rank %d. Save a state on each rank, or seed them alike."
                log.warning(message, state["rank"], rank)
        state["rank"] = rank

    def use(self, loader: Any) -> tuple[Saved | None, bool]:
        """As a loop begins. Returns what it carries on from, if anything, and whether it is the empty rest of an epoch.

        If `set_epoch` has named a later epoch since the state was loaded, that one begins.
        """
        state, now = self.state, loader._epoch
        loop, saved = state["loop"], state["epoch"]
        moved_on = None not in (saved, now) and now > saved and now != self._epoch_at_load
        if loop is not None and not state["ended"] and not moved_on:
            if saved not in (None, now):
                loader.set_epoch(saved)
            return loop | {"pipeline": state["pipeline"]}, False
        if state["pipeline"] is not None:
            seed, epoch = state["pipeline"]
            loader.dataset.epochs.count(epoch, seed)
            loader.dataset.epochs.loaded(_pipeline_state(state) or {}, epoch + 1)
            if now is not None and now > epoch:
                loader.dataset.set_epoch(now)
        if None not in (state["next_epoch"], now) and now < state["next_epoch"]:
            loader.set_epoch(state["next_epoch"])
        return None, loop is not None and now is not None and now == saved
