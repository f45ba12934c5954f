import os
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def trainers():
    """The interpreter that has torchvision and the trainers, and its environment variables.

    They have an environment of their own, as they pin other versions than feedline's tests do.
    """
    loopback = "lo" if Path("/sys/class/net/lo").exists() else "lo0"
    variables = {"PYTHONPATH": str(ROOT / "tests"), "OMP_NUM_THREADS": "1"}
    variables |= {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    python_of = runpy.run_path(str(ROOT / "benchmarks/environments.py"))["python_of"]
    return python_of("trainers-client"), os.environ | variables


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    module = pytest.importorskip("datasets")
    monkeypatch.setattr(module.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(module.config, "HF_DATASETS_CACHE", tmp_path / ".hf")
    return module
