"""Audio and video on every executor, and their examples as users run them."""

import subprocess
import sys
from pathlib import Path

import pytest
from media.test_contract import OPS, clips, side_by_side, speech
from support import check_contract

from feedline import extend

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_every_op_on_workers():
    check_contract(lambda: side_by_side(OPS), hosts=[("inline", True, 1), ("processes", True, 2), ("ray", True, 2)])


@pytest.mark.parametrize("build", [speech, clips])
def test_a_whole_job_on_workers(build, tmp_path):
    extend.check_contract(build(tmp_path), executors=["processes", "ray"])


@pytest.mark.parametrize(("name", "last"), [("speech", "After the resume"), ("video_clips", "18 clips of 6 videos")])
def test_an_example(name, last, tmp_path):
    command = [sys.executable, EXAMPLES / f"{name}.py", "--preview", tmp_path / "sheet.png"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert last in done.stdout.splitlines()[-1] and (tmp_path / "sheet.png").exists()
