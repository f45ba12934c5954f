"""What a map asks for, for each of its replicas."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Resources:
    """`cpus` is None if the user has named no number. `custom` are Ray's custom resources."""

    cpus: float | None = None
    gpus: float = 0
    memory: int = 0  # bytes
    custom: Mapping[str, float] = field(default_factory=dict)

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus or 0))

    def amounts(self, on_cluster: bool = False) -> dict[str, float]:
        """By Ray's names. On a cluster, a replica that no other resource ties to a node takes a CPU by default."""
        cpus = int(on_cluster and not (self.gpus or self.custom)) if self.cpus is None else self.cpus
        asked = {"CPU": cpus, "GPU": self.gpus, "memory": self.memory, **self.custom}
        return {name: amount for name, amount in asked.items() if amount}


def in_words(amounts: Mapping[str, float]) -> str:
    """{"GPU": 2, "memory": 2**30, "ssd": 1} is '2 GPUs, 1 GiB of memory and 1 "ssd"'."""

    def one(name: str, amount: float) -> str:
        if name == "memory":
            return f"{round(amount / 2**30, 3):,.10g} GiB of memory"
        return f"{amount:g} {name}{'s' * (amount != 1)}" if name in ("CPU", "GPU") else f'{amount:g} "{name}"'

    *first, last = [one(*item) for item in amounts.items()] or ["nothing"]
    return f"{', '.join(first)} and {last}" if first else last
