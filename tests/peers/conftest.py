"""These tests compare feedline with MindSpore and TensorFlow, which `make test-peers` installs under .envs."""

from pathlib import Path

import pytest


def _python(name):
    python = Path(__file__).parents[2] / ".envs" / name / "bin" / "python"
    if not python.exists():
        pytest.skip(f"{name} is not installed; `make test-peers` installs it")
    return str(python)


@pytest.fixture(scope="session")
def mindspore_python():
    return _python("mindspore")


@pytest.fixture(scope="session")
def tensorflow_python():
    return _python("tensorflow")
