"""From the states of all the ranks of a job, the one state with which each rank of another job begins."""

import collections
from collections.abc import Callable
from typing import Any

from feedline.actors.counting import PlanRouting
from feedline.actors.plan.plan import Plan
from feedline.actors.state import State, StateFormat, at_start_of, read
from feedline.ops.positions import Lap
from feedline.ops.progress import ALL_READ, NONE_READ, Handover, Rest, parts_from_json
from feedline.ops.router import CannotMove

_MOST_EPOCHS_APART = 1000


def _named(state: State) -> str:
    return f"rank {state['ranks'][0] if state['ranks'] else 0}"


def _world(state: State) -> int:
    return max(state["world"], default=1)


def _each(states: list[State], function: Callable[[State], Any]) -> list[Any]:
    """Check each state's form and call a function on it. An error names the item."""
    if not states:
        raise ValueError("The list of states is empty. Pass the state of every rank.")
    results = []
    for index, state in enumerate(states):
        try:
            read(state)
            results.append(function(state))
        except ValueError as error:
            raise ValueError(f"Item {index} of the list of states: {error}") from error
    return results


def _check(state: State, format: StateFormat) -> None:
    if "ranks" not in state:
        raise ValueError("This state does not say which rank saved it. Load it on that rank, without a list.")
    format.check_pipeline(state, any_world=True)


def _by_rank(states: list[State]) -> list[State]:
    """In the order of their ranks, of which each must be there once."""
    for key, words in (("seed", "the seed"), ("world", "the numbers of shards"), ("ops", "a pipeline with the hashes")):
        usual = collections.Counter(str(state[key]) for state in states).most_common(1)[0][0]
        for index, state in enumerate(states):
            if str(state[key]) != usual:
                raise ValueError(
                    f"Item {index} of the list of states, from {_named(state)}, is from another job: it has {words} "
                    f"{state[key]}, and others have {usual}."
                )
    found: dict[int, int] = {}
    world = _world(states[0])
    for index, state in enumerate(states):
        if len(state["ranks"]) > 1 or not 0 <= (rank := sum(state["ranks"])) < world:
            raise ValueError(f"Item {index} of the list of states has the shard ids {state['ranks']}, and needs one.")
        if found.setdefault(rank, index) != index:
            hint = " Its pipeline has no num_shards, so it does not know of other ranks." * (world == 1)
            raise ValueError(f"The list has the state of rank {rank} twice, as items {found[rank]} and {index}.{hint}")
    if len(found) < world:
        missing = [str(rank) for rank in range(min(world, len(found) + 8)) if rank not in found]
        more = ", ..." * (len(found) + len(missing) < world)
        raise ValueError(f"The list lacks the state of rank {', '.join(missing)}{more}: the job had {world} ranks.")
    return [states[found[rank]] for rank in range(world)]


def _check_history(states: list[State], earliest: State) -> None:
    for state in states:
        if state["epoch"] - earliest["epoch"] > _MOST_EPOCHS_APART:
            cause = f"they are at the epochs {earliest['epoch']} and {state['epoch']}"
        elif state.get("rest") != at_start_of(state["epoch"], earliest | {"position": 0}).get("rest"):
            cause = "they were not resumed from the same states"
        else:
            continue
        raise ValueError(f"The states of {_named(earliest)} and {_named(state)} are not from one job: {cause}.")


def _why_untraced(states: list[State], format: StateFormat) -> str:
    """What keeps the unread rows from being worked out, or ""."""
    if format.dealing is None:
        return format.obstacle or "its ranks must all have taken the same number of steps"
    for state in states:
        if "dealing" not in state and state["version"] >= 3:
            return f"the state of {_named(state)} is from a pipeline that is sharded in another way"
        if "dealing" not in state or (state["position"] and state.get("progress") is None):
            return (
                f"the state of {_named(state)} does not say which rows were read. Load it on that rank, take a batch "
                "and save again. If this epoch has moved with a single state before, finish it first"
            )
        if state["dealing"].get("ops") != format.dealing["ops"]:
            return f"the state of {_named(state)} is from a pipeline that is sharded in another way"
    return ""


def _rest(states: list[State], earliest: State, plan: Plan) -> dict[str, Any]:
    routing = PlanRouting(plan, before := Rest(earliest.get("rest", {})))
    handover = Handover(Rest(dict(before.epochs)), earliest["dealing"]["by_file"])
    for epoch in range(earliest["epoch"], max(state["epoch"] + (state["position"] > 0) for state in states)):
        ranks, parts = [], [before.parts(epoch)]
        for state in states:
            if state["epoch"] == epoch and state["position"]:
                ranks.append(state["progress"][0])
                parts.append(parts_from_json(state["progress"][1]))
            else:
                ranks.append(ALL_READ if state["epoch"] > epoch else NONE_READ)
        handover.rest.epochs[str(epoch)] = {}
        routing.root.share_out(Lap(epoch), ranks, handover)
        handover.rest.put_parts(epoch, parts)
    return handover.rest.epochs


def the_same(states: list[State]) -> State:
    """The one state of the ranks of a served pipeline, which are always in step."""
    places = _each(states, lambda state: (state["seed"], state["epoch"], state["position"], state["ops"]))
    for index, place in enumerate(places):
        if place != places[0]:
            raise ValueError(f"Items 0 and {index} of the list of states differ. All ranks of a server have the same.")
    return states[0]


def first_seed(states: list[State]) -> int:
    """The seed to plan with, before the states can be checked against the plan."""
    return next((one["seed"] for one in states if isinstance(one, dict) and type(one.get("seed")) is int), 0)


def is_whole_job(state: State, format: StateFormat, plan: Plan) -> bool:
    """Whether it is from a job of one rank, and can move to the present ranks only as a list of one."""
    if not (_world(state) == 1 < format.share.ranks and format.dealing and "dealing" in state):
        return False
    try:
        format.restore(state, PlanRouting(plan))
    except ValueError:
        return True
    return False


def combined(states: list[State], format: StateFormat, plan: Plan) -> State:
    """The state that this rank should load.

    In a world of the same size that is the rank's own. In another, it stands at the start of the earliest epoch that a
    rank was in, and has the `rest` of each epoch that any had begun.
    """
    _each(states, lambda state: _check(state, format))
    states = _by_rank(states)
    earliest = min(states, key=lambda state: (state["epoch"], state["position"]))
    _check_history(states, earliest)
    rank, world = format.share[:2]
    if world == len(states):
        return states[rank]
    if cause := _why_untraced(states, format):
        refusal = CannotMove(f"These states cannot move from {len(states)} ranks to {world}: {cause}.")
        if len({(state["epoch"], state["position"]) for state in states}) > 1:
            raise refusal
        try:
            format.restore(earliest, PlanRouting(plan))
        except CannotMove as error:
            if format.dealing is None and not format.obstacle:
                raise
            raise refusal from error
        return earliest
    try:
        return format.at_start(earliest["epoch"], _rest(states, earliest, plan))
    except (TypeError, LookupError, ValueError) as error:
        if isinstance(error, CannotMove):
            raise
        raise ValueError("One of these states is damaged: its progress does not fit the pipeline.") from error
