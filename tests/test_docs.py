"""The manual's Python runs, the demo runs, and imports point one way."""

import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if page.name != "reference.md"]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_a_pages_code_runs(page, photos, tmp_path, monkeypatch):
    shutil.copytree(photos, tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec"), namespace)
    assert len(namespace) > 2


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_demo(photos, tmp_path):
    command = [sys.executable, ROOT / "examples" / "demo.py", "--data", photos, "--out", tmp_path, "--batches", "30"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "images/s" in done.stdout and (tmp_path / "batch.png").exists()
    assert Path(done.stdout.split()[-1]).read_text("utf-8").lower().startswith("<!doctype html")


LAYERS = {"native": 0, "ops": 1, "actors": 2, "device": 3, "profiling": 3}  # everything else lies above these


def imported_modules(tree):
    """Less those that are imported for annotations alone."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
            yield from imported_modules(node)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    for file in (ROOT / "feedline" / layer).rglob("*.py"):
        for module in imported_modules(ast.parse(file.read_text("utf-8"))):
            top, part, *_ = [*module.split("."), ""]
            if top == "feedline" and part not in (layer, "", "__version__"):
                assert LAYERS.get(part, 4) < LAYERS[layer], f"{file} imports {module}"
            assert top != "ray" or LAYERS[layer] > LAYERS["ops"], f"{file} imports Ray"
