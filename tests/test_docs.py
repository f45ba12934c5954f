"""The manual's Python runs, and so does the demo."""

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
def test_a_pages_code_runs_without_an_error_and_leaves_the_data_alone(page, photos, tmp_path, monkeypatch):
    """The blocks hold assertions of their own, which Python must not have been told to skip."""
    shutil.copytree(photos, tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, str(page), "exec", optimize=0), namespace)
    for photo in photos.rglob("*.jpg"):
        assert (tmp_path / "photos" / photo.relative_to(photos)).read_bytes() == photo.read_bytes()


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
