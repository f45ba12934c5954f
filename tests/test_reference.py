"""The reference page is current, and the examples on it give what they say."""

import doctest
import runpy
from pathlib import Path

import numpy as np
import pytest

import feedline as ds

SCRIPT = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "make_reference.py"))
EXAMPLES = [entry for _, entries in SCRIPT["sections"]() for entry in entries if ">>>" in entry.doc]


def test_the_page_is_current():
    current = SCRIPT["PAGE"].read_text("utf-8") == SCRIPT["page"]()
    assert current, "Run: python docs/make_reference.py"


def test_every_public_module_has_examples():
    assert {entry.module for entry in EXAMPLES} >= {ds, ds.vision, ds.transforms, ds.text}


@pytest.mark.parametrize("entry", EXAMPLES, ids=lambda entry: entry.name)
def test_example(entry, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds.config.set_executor("inline")
    names, report = {"np": np, "ds": ds, **SCRIPT["public"](entry.module)}, []
    example = doctest.DocTestParser().get_doctest(entry.doc, names, entry.name, None, 0)
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert result.attempted and not result.failed, "".join(report)
