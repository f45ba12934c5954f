"""Runs the cases that need torchvision or a trainer, in the environment that has those."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", ["torchvision_cases.py", "one_process_cases.py"])
def test_cases(name, trainers, tmp_path):
    python, variables = trainers
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'cases'}"]
    command = [python, "-m", "pytest", *options, Path(__file__).with_name(name)]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
