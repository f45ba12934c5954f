"""Whether the machines can hold the replicas that ask for resources, and what each gets on this machine."""

import collections
import os
import subprocess
from collections.abc import Mapping, Sequence

from feedline.actors.plan.placement import Stage
from feedline.common import limits
from feedline.common.errors import OpError
from feedline.ops.resources import in_words

Amounts = Mapping[str, float]
_SLACK = 1e-6  # so that ten replicas of 0.1 fit in 1
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def room_for(asked: Amounts, nodes: Sequence[Amounts]) -> float:
    """How many replicas fit. A fraction lies within one unit, so 3 GPUs hold 3 replicas of 0.6, and not 5."""

    def held(has: float, amount: float) -> int:
        return int(has) * int(1 / amount + _SLACK) if amount < 1 <= has else int(has / amount + _SLACK)

    if not asked:
        return float("inf")
    return sum(min(held(node.get(name, 0), amount) for name, amount in asked.items()) for node in nodes)


def shortfall(stages: Sequence[Stage], nodes: Sequence[Amounts], on_cluster: bool) -> str:
    """Why the nodes could not hold all the stages' replicas even if they were idle, or ""."""
    owner, total = "the cluster" if on_cluster else "this machine", collections.Counter[str]()
    asking = [(stage, stage.resources.amounts(on_cluster)) for stage in stages if stage.resources is not None]

    def in_all(names: Amounts) -> dict[str, float]:
        return {name: sum(node.get(name, 0) for node in nodes) for name in names}

    for stage, asked in asking:
        total.update({name: amount * stage.wanted for name, amount in asked.items()})  # type: ignore[arg-type]
        if (room := room_for(asked, nodes)) < stage.wanted:
            spread = f" on {len(nodes)} nodes" if len(nodes) > 1 else ""
            return (
                f"{stage.asks(on_cluster)}, and {owner} has room for {room}: it has {in_words(in_all(asked))}{spread}."
            )
    if short := {name: amount for name, amount in total.items() if amount > in_all(total)[name] + _SLACK}:
        titles = " and ".join(stage.title for stage, asked in asking if asked.keys() & short.keys())
        return f"{titles} together ask for {in_words(short)}, and {owner} has {in_words(in_all(short))}."
    return ""


def visible_gpus() -> list[str]:
    """As `CUDA_VISIBLE_DEVICES` names them. Asking CUDA would start it in the trainer's process."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        devices = [device.strip() for device in named.split(",")]
        valid = [device.isdigit() or device.startswith(("GPU-", "MIG-")) for device in devices]
        return devices[: [*valid, False].index(False)]  # CUDA too stops at the first that is not, such as -1
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def thread_variables(threads: int) -> dict[str, str]:
    """PyTorch and the BLAS libraries read these when they are loaded."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def _deal(shares: Sequence[float], devices: list[str], spread: bool) -> list[list[str]] | None:
    """The devices of each share, or None. The largest go first, to the emptiest devices or else to the fullest."""
    free, dealt = dict.fromkeys(devices, 1.0), {}
    for index, share in sorted(enumerate(shares), key=lambda item: -item[1]):
        fitting = sorted(
            (one for one in free if free[one] + _SLACK >= min(share, 1)), key=free.__getitem__, reverse=spread
        )
        dealt[index] = fitting[: max(1, int(share))]
        if len(dealt[index]) < share:
            return None
        for device in dealt[index]:
            free[device] -= min(share, 1)
    return [dealt[index] for index in range(len(shares))]


def local_variables(stages: Sequence[Stage], stage: Stage) -> list[dict[str, str]]:
    """The environment variables of each of a stage's replicas. Raises `OpError` if this machine cannot hold them.

    `stages` are all those of its plan, which share the GPUs. The ranks of one host each begin at a GPU of their own.
    """
    assert stage.resources is not None
    shares = [
        (one, one.resources.gpus) for one in stages if one.resources and one.resources.gpus for _ in range(one.wanted)
    ]
    devices = visible_gpus() if shares else []
    machine = {"CPU": limits.usable_cores(), "GPU": len(devices), "memory": limits.available_memory()}
    if problem := shortfall(stages, [machine], on_cluster=False):
        custom = any(one.resources.custom for one in stages if one.resources)
        raise OpError(problem + " Only the nodes of a Ray cluster have custom resources." * custom)
    variables = thread_variables(stage.resources.threads)
    if not stage.resources.gpus:
        return [variables] * stage.wanted
    first = limits.rank() % limits.ranks_here() * len(devices) // limits.ranks_here()
    devices, sizes = devices[first:] + devices[:first], [share for _, share in shares]
    if (dealt := _deal(sizes, devices, spread=True) or _deal(sizes, devices, spread=False)) is None:
        raise OpError(f"{stage.title}: replicas of {sizes} GPUs do not fit on the {len(devices)} of this machine.")
    mine = [names for (owner, _), names in zip(shares, dealt) if owner is stage]
    return [variables | {"CUDA_VISIBLE_DEVICES": ",".join(names)} for names in mine]
