import pytest
from pipeline_json.inputs import write_inputs

import feedline as ds


@pytest.fixture(autouse=True)
def inline(fresh_settings):
    ds.config.set_executor("inline")


@pytest.fixture(scope="session")
def inputs_folder(tmp_path_factory):
    return write_inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def inputs(inputs_folder, monkeypatch):
    """Works in a folder that has an input for every kind of source."""
    monkeypatch.chdir(inputs_folder)
