"""Compiled transforms against torchvision itself."""

import subprocess
from pathlib import Path

import pytest


@pytest.mark.timeout(1800)
def test_the_cases_that_need_torchvision(trainers, tmp_path):
    python, variables = trainers
    cases = Path(__file__).with_name("torchvision_cases.py")
    command = [
        python,
        "-m",
        "pytest",
        "-q",
        "--noconftest",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/x",
        cases,
    ]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
