"""One program trains through `mindspore.train.Model` on `mindspore.dataset` and on `feedline.mindspore`."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.timeout(900)  # the first run installs MindSpore


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    python = runpy.run_path(str(HERE.parents[1] / "benchmarks/environments.py"))["python_of"]("mindspore-client")

    def run(module):
        folder = tmp_path_factory.mktemp("training")
        command = [python, HERE / "mindspore_training.py", module, folder]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return run("feedline.mindspore"), run("mindspore.dataset")


def test_it_trains_as_well(both):
    ours, theirs = (found["fit"] for found in both)
    assert len(ours["losses"]) == len(theirs["losses"]) == 60 and ours["scores"][-1] == ours["accuracy"]
    assert theirs["accuracy"] > 0.8 and ours["accuracy"] == pytest.approx(theirs["accuracy"], abs=0.03)


@pytest.mark.parametrize("place", ["at_epoch", "at_step"])
def test_it_resumes_exactly(both, place):
    assert both[0][place] == both[0]["fit"]["losses"]


def test_a_waited_callback_takes_turns_with_training(both):
    assert both[0]["steered"] == both[1]["steered"]
    assert both[0]["steered"][:4] == ["train step 1", "data step 3", "train step 2", "data step 5"]


def test_tensors_keep_their_values(both):
    assert both[0]["tensors"] == [["Tensor", 2 * batch + 0.5] for batch in range(20)]


def test_the_summary_collector_works(both):
    assert both[0]["summary"]


def test_sinking_is_refused_by_name(both):
    assert both[0]["data_sink"] == both[1]["data_sink"] and "CPU" in both[0]["data_sink"]
    assert "dataset_sink_mode=True" in both[0]["elsewhere"]
