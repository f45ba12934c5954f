"""The classification and detection examples, run as a user would, and their batches."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import HOSTS, check_contract

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    return importlib.import_module


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_scripts(photos, tmp_path):
    printed = run("classification.py", photos, "--size", 32)
    assert "training: images (16, 3, 32, 32), labels (16, 3)" in printed
    assert "evaluation: 24 images" in printed
    assert "step 1: images (16, 3, 64, 64)" in run("detection.py", "--size", 64, "--picture", tmp_path / "batch.png")
    assert Image.open(tmp_path / "batch.png").size == (256, 64)


def test_classification(example, photos):
    recipe = example("classification")
    check_contract(lambda: recipe.training(photos, 32, 8), varies=True, hosts=HOSTS[1:4:2])
    labels = np.concatenate([labels for _, labels in recipe.training(photos, 32, 8)])
    np.testing.assert_allclose(labels.sum(axis=0), [8, 8, 8], rtol=1e-5)
    assert labels.min() == pytest.approx(0.1 / 3)


def test_detection(example, tmp_path):
    recipe = example("detection")
    files = recipe.write_coco(tmp_path, 12)
    check_contract(lambda: recipe.training(*files, 64, 4), varies=True, hosts=HOSTS[1:4:2])
    images, boxes, categories = next(iter(recipe.training(*files, 128, 12)))
    objects = recipe.targets(boxes, categories, 128)
    assert len(objects) > 15 and set(objects[:, 1]) == {1, 2}
    for image, category, x, y, width, height in objects:
        # Shapes are bright on a dark ground, and a rectangle fills its box.
        if category == 2 and min(width, height) > 0.05:
            rows, columns = (
                slice(int(128 * (a - b / 2)) + 2, int(128 * (a + b / 2)) - 1) for a, b in [(y, height), (x, width)]
            )
            brightest = images[int(image)].max(axis=0)
            assert brightest[rows, columns].min() > np.percentile(brightest, 40)
