"""`feedline.torch.DataLoader` under Lightning, accelerate and Hugging Face's `Trainer`, on two gloo ranks."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import write_photos

ROWS, EVALUATED, STEPS, SAVED_AT = 16, 13, 4, 6


def on_two_ranks(trainers, *arguments, status=0):
    """Returns what the ranks recorded, by kind of dataset."""
    python, variables = trainers
    with socket.create_server(("127.0.0.1", 0)) as free:
        variables = variables | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    variables |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "GROUP_RANK": "0", "ACCELERATE_USE_CPU": "true"}
    command, folder = [python, Path(__file__).with_name("train.py"), *arguments], arguments[1]
    with (log := folder.parent / "log").open("w") as output:
        ranks = [
            subprocess.Popen(command, env=variables | {"RANK": rank, "LOCAL_RANK": rank}, stdout=output, stderr=output)
            for rank in "01"
        ]
        try:
            assert status in [rank.wait(500) for rank in ranks], log.read_text()
        finally:
            for rank in ranks:
                rank.kill()
    found = sorted(folder.glob("*/0.json"))
    return {one.parent.name: [json.loads(one.with_stem(rank).read_text()) for rank in "01"] for one in found}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("trainer", "kinds"), [("lightning", 6), ("accelerate", 5), ("transformers", 3)])
def test_rows_come_once_and_a_killed_and_resumed_run_ends_as_an_unbroken_one(trainers, trainer, kinds, tmp_path):
    write_photos(tmp_path / "photos", ROWS)
    whole = on_two_ranks(trainers, trainer, tmp_path / "whole")
    assert len(whole) == kinds and "compiled: decoding, RandomResizedCrop" in whole["compiled"][0]["loader"]
    for kind, (first, second) in whole.items():
        steps = [mine + theirs for mine, theirs in zip(first["steps"], second["steps"], strict=True)]
        epochs = [
            tuple(index for step in steps[at : at + STEPS] for index in step) for at in range(0, len(steps), STEPS)
        ]
        assert [sorted(epoch) for epoch in epochs] == [[*range(ROWS)]] * 3, kind
        assert len(set(epochs)) == (1 if kind == "iterable" else 3), kind
        assert first["weights"] == second["weights"], kind
        if trainer != "lightning" and kind != "sharded":
            assert sorted(first["evaluated"]) == [*range(EVALUATED)], kind

    assert not on_two_ranks(trainers, trainer, tmp_path / "broken", "kill", status=-signal.SIGKILL)
    resumed = on_two_ranks(trainers, trainer, tmp_path / "broken", "resume")
    for kind, ranks in whole.items():
        assert [rank["steps"] for rank in resumed[kind]] == [rank["steps"][SAVED_AT:] for rank in ranks], kind
        assert resumed[kind][0]["weights"] == ranks[0]["weights"], kind
