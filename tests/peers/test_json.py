"""MindSpore writes pipelines and runs them; feedline loads the files and gives the same rows."""

import json
import subprocess

from pipeline_json import mindspore_cases as cases
from pipeline_json.inputs import DATA, write_inputs

import feedline as ds


def test_files_that_mindspore_writes_give_its_rows(mindspore_python, tmp_path, monkeypatch):
    monkeypatch.chdir(write_inputs(tmp_path))
    ds.config.set_executor("inline")
    done = subprocess.run([mindspore_python, cases.__file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    written, expected = (json.loads((tmp_path / name).read_text()) for name in ("written.json", "rows.json"))
    loaded = {case: ds.deserialize(written[case], functions=cases.FUNCTIONS) for case in cases.ORDERED}
    assert [case for case in loaded if cases.plain_rows(loaded[case]) != expected[case]] == []
    assert written == json.loads((DATA / "pipeline-json" / "mindspore.json").read_text())
