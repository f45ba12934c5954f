"""Programs keep working and states keep opening: this commit against what each release recorded."""

import inspect
import json

import pytest
from released_support import FOLDER, TAKEN, loops, parameters, seeded, signatures, surface
from support import digests

RELEASES = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
PIPELINES = [(release, name) for release, recorded in RELEASES.items() for name in recorded["pipelines"]]


@pytest.mark.parametrize(("release", "name"), PIPELINES)
def test_seeded_batches(release, name, host):
    dataset = seeded(name)
    assert [digests(dataset), digests(dataset)] == RELEASES[release]["pipelines"][name]["epochs"]


@pytest.mark.parametrize("device", [False, True], ids=["iterator", "to_device"])
@pytest.mark.parametrize(("release", "name"), PIPELINES)
def test_a_state_from_the_middle_of_an_epoch(release, name, device):
    recorded, dataset = RELEASES[release]["pipelines"][name], seeded(name)
    with dataset.to_device("cpu", "numpy") if device else dataset.create_tuple_iterator() as loader:
        loader.load_state_dict(recorded["state"])
        assert digests(loader) == recorded["epochs"][1][TAKEN:]


@pytest.mark.parametrize("release", RELEASES)
def test_how_loops_count_epochs(release):
    assert loops() == RELEASES[release]["loops"]


def accepts_the_same_calls(old, new):
    """Parameters may be added at the end or by keyword, with a default."""
    positional = [one for one in old if one[1] != "KEYWORD_ONLY"]
    added = [one for one in new if one not in old]
    kept = new[: len(positional)] == positional and all(one in new for one in old)
    return kept and all(default != "required" for _, _, default in added)


@pytest.mark.parametrize("release", RELEASES)
def test_public_names_and_signatures(release):
    current = signatures()
    for name, old in RELEASES[release]["names"].items():
        owner, _, member = name.rpartition(".")
        if name in current:
            new = surface(*current[name])
        else:  # a method may have moved to a base class
            value = inspect.getattr_static(current[owner][0], member)
            new = {"fields": ""} if isinstance(value, property) else {"parameters": parameters(value)}
        if "parameters" in old:
            assert accepts_the_same_calls(old["parameters"], new["parameters"]), name
        elif "members" in old:
            assert old["members"].items() <= new["members"].items(), name
        else:
            assert new["fields"].startswith(old["fields"]), name
