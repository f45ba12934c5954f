"""The same programs on `mindspore.dataset` and on `feedline.mindspore`: rows, dtypes, sizes and exception types.

A line of programs/*.txt is a program. If the two differ on it, a comment names the row of the manual that says why.
"""

import json
import random
import runpy
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MANUAL = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("from-mindspore.md", "text.md"))
pytestmark = pytest.mark.timeout(900)  # the first run installs MindSpore


@pytest.fixture(scope="module")
def compare(tmp_path_factory):
    """A function from some programs to those whose outcomes differ, each with MindSpore's and ours."""
    python = runpy.run_path(str(ROOT / "benchmarks/environments.py"))["python_of"]("mindspore-client")
    folder = tmp_path_factory.mktemp("programs")
    subprocess.run([python, HERE / "program_files.py"], cwd=folder, check=True)

    def outcomes(module):
        files = folder / "programs.json", folder / "outcomes.json"
        subprocess.run([python, HERE / "program_runner.py", module, folder, *files], check=True, capture_output=True)
        return [found.removesuffix(" when read") for found, _ in json.loads(files[1].read_text())]

    def differences(programs):
        (folder / "programs.json").write_text(json.dumps(programs))
        both = zip(programs, outcomes("mindspore.dataset"), outcomes("feedline.mindspore"), strict=True)
        return {program: (theirs, ours) for program, theirs, ours in both if theirs != ours}

    return differences


@pytest.mark.parametrize("area", sorted(path.stem for path in HERE.glob("programs/*.txt")))
def test_each_difference_is_in_the_manual(compare, area):
    lines = (HERE / "programs" / f"{area}.txt").read_text("utf-8").splitlines()
    reasons = {program: reason for program, _, reason in (line.partition("  # ") for line in lines)}
    found = compare(list(reasons))
    assert {program: both for program, both in found.items() if not reasons[program]} == {}
    assert [program for program, reason in reasons.items() if reason and program not in found] == []
    assert [reason for reason in reasons.values() if f"\n| {reason}" not in MANUAL] == []


def test_random_pipelines(compare):
    program = runpy.run_path(str(HERE / "random_pipelines.py"))["program"]
    found = compare([program(seed) for seed in range(300)])
    # MindSpore refuses to concatenate an input without rows.
    empty_input = {one for one, (theirs, _) in found.items() if ".concat(" in one and theirs == "raises ValueError"}
    assert {one: both for one, both in found.items() if one not in empty_input} == {}
    assert len(empty_input) < 10


@pytest.mark.parametrize("kind", ["programs", "image_programs"])
def test_odd_arguments_and_inputs(compare, kind):
    """The manual allows for refusing nonsense and for another exception than a stray one. Both must stay rare."""
    every = [case[-1] for case in runpy.run_path(str(HERE / "odd_arguments.py"))[kind]()]
    programs = random.Random(0).sample(every, min(len(every), 2500))
    found = compare(programs).values()
    failed = [(theirs.startswith(("raises", "crashes")), ours.startswith("raises")) for theirs, ours in found]
    refused, otherwise = failed.count((False, True)), failed.count((True, True)) + failed.count((False, False))
    print(f"{len(programs)} programs: {refused} refused, {otherwise} otherwise, {failed.count((True, False))} accepted")
    assert refused < 0.015 * len(programs) and otherwise < 0.04 * len(programs)
