import os
import runpy
from pathlib import Path

import pytest

import feedline

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def trainers(tmp_path_factory):
    """The interpreter that has torchvision and the trainers, and the variables under which it finds feedline.

    They have an environment of their own, as they pin other versions than feedline's tests do.
    """
    package = tmp_path_factory.mktemp("path") / "feedline"
    package.mkdir()
    for entry in (entry for folder in feedline.__path__ for entry in Path(folder).iterdir()):
        if entry.name != "native" and not (package / entry.name).exists():
            (package / entry.name).symlink_to(entry)
    (package / "native").mkdir()  # an editable install keeps the compiled modules apart from the source
    for file in {file.name: file for folder in feedline.native.__path__ for file in Path(folder).glob("*.*")}.values():
        (package / "native" / file.name).symlink_to(file)
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    variables = {"PYTHONPATH": os.pathsep.join([str(package.parent), str(ROOT / "tests")]), "OMP_NUM_THREADS": "1"}
    variables |= {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    return runpy.run_path(str(ROOT / "benchmarks/environments.py"))["python_of"]("trainers"), os.environ | variables
