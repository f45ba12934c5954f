"""Files that MindSpore 2.10 wrote load as the pipelines that they were written from."""

import json

import pytest
from pipeline_json import mindspore_cases as cases
from pipeline_json.inputs import DATA, mapped, two_epochs
from support import rows

import feedline as ds

FOLDER = DATA / "pipeline-json"
WRITTEN = json.loads((FOLDER / "mindspore.json").read_text())


def test_the_sample_gives_mindspores_rows(monkeypatch):
    monkeypatch.chdir(FOLDER)
    expected, got = json.loads((FOLDER / "expected.json").read_text()), rows(ds.deserialize(None, "pipeline.json"))
    assert [{name: value.tolist() for name, value in row.items()} for row in got] == expected["rows"]
    assert {name: value.dtype.name for name, value in got[0].items()} == expected["dtypes"]


@pytest.mark.parametrize(("sample", "case"), [(key, case) for key, some in cases.TRANSFORMS.items() for case in some])
def test_transform(sample, case):
    loaded = ds.deserialize({"op_type": "Map", "operations": WRITTEN[case], "children": [{"op_type": "FakeImageNode"}]})
    direct = mapped(sample, cases.evaluate(case, ds))
    assert two_epochs(mapped(sample, loaded._call.arguments["operations"])) == two_epochs(direct)


@pytest.mark.parametrize("case", cases.ORDERED + cases.SHUFFLED)
def test_pipeline(case, inputs):
    loaded = ds.deserialize(WRITTEN[case], functions=cases.FUNCTIONS)
    assert two_epochs(loaded) == two_epochs(cases.evaluate(case, ds))


@pytest.mark.parametrize("case", cases.REFUSED)
def test_what_mindspore_leaves_out_is_not_guessed(case, inputs):
    with pytest.raises(RuntimeError, match=r"without its arguments|split it after loading|does not write"):
        ds.deserialize(WRITTEN[case])
