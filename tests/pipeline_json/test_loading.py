"""Files with Python functions, files edited by hand, and bad files."""

import copy
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pipeline_json.inputs import DATA
from support import firsts, numbers

import feedline as ds
from feedline import transforms, vision
from feedline.api.pipeline_json import writing

FAKE = {"op_type": "FakeImageDataset", "num_images": 2, "image_size": [8, 8, 3]}


def over(op_type, **arguments):
    return {"version": 1, "op_type": op_type, "children": [FAKE], **arguments}


def mapping(name, **parameters):
    return over("Map", operations=[{"tensor_op_name": name, "tensor_op_params": parameters}])


def test_functions_are_written_by_name_and_must_be_supplied():
    add, times = (lambda x: x + 1), (lambda x: x * 10)
    saved = ds.serialize(numbers(3).map(add).map([times, add]).map(abs))
    with pytest.raises(RuntimeError, match=r'functions=\{"<lambda>": ..., "<lambda>#2": ..., "abs": ...\}'):
        ds.deserialize(saved)
    assert firsts(ds.deserialize(saved, functions=[add, times, abs])) == [11, 21, 31]
    assert firsts(ds.deserialize(saved, functions={"<lambda>": times, "<lambda>#2": add, "abs": abs})) == [10, 110, 210]


def test_a_subclass_of_a_transform_is_the_users_code():
    class Fill(transforms.Fill):
        def __call__(self, x):
            return x + 5

    saved = ds.serialize(numbers(2).map(Fill(1)))
    assert saved["operations"] == [{"$python": "Fill"}]
    assert firsts(ds.deserialize(saved, functions=[Fill(1)])) == [5, 6]


def test_a_file_cannot_name_a_module_or_a_method_that_acts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "named_in_file.py").write_text("def f(x): return x")
    by_mindspore = {"python_module": "named_in_file", "tensor_op_name": "f", "tensor_op_params": {}}
    for document in (
        over("Save", file_name="rows"),
        over("Map", operations=[{"$python": "named_in_file.f"}]),
        over("Map", operations=[{"$type": "named_in_file.f"}]),
        {"op_type": "Map", "operations": [by_mindspore], "children": [FAKE]},
    ):
        with pytest.raises(RuntimeError, match=r"no source or op|uses Python code|no scalar type"):
            ds.deserialize(document)
    assert "named_in_file" not in sys.modules and [file.name for file in tmp_path.iterdir()] == ["named_in_file.py"]


def test_a_file_typed_by_hand_may_leave_out_defaults_and_give_lists_for_tuples():
    loaded = ds.deserialize(mapping("Pad", padding=1, fill_value=[1, 2, 3]))
    assert next(iter(loaded))[0][0, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    (tmp_path / "p.json").write_text(numbers(3).to_json(), encoding, newline="\r\n")
    assert firsts(ds.deserialize(json_filepath=tmp_path / "p.json")) == [0, 1, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not JSON"),
        ('{"op_type": "Batch",\n}', "not JSON.*line 2"),
        ("[]", 'expected an object with "op_type"'),
        ("{}", 'expected an op, which is an object with "op_type"'),
        ("[" * 100_000, "nested over 200 levels"),
        ('{"a":' * 300 + "1" + "}" * 300, "nested over 200 levels"),
        ({**FAKE, "version": 2}, "of version 2, and this feedline reads version 1"),
        (over("Bach"), "no source or op 'Bach'. Did you mean 'Batch'"),
        (over("Batch"), "batch: missing a required argument: 'batch_size'"),
        (over("Batch", batch_size=0), "batch: batch_size must be between"),
        (over("Take", colour=1), "take: got an unexpected keyword argument 'colour'"),
        (over("Take", children=[]), "Take: it takes one child, and has 0"),
        (over("FakeImageDataset"), "it takes no children"),
        (mapping("Resise", size=1), "no transform 'Resise'. Did you mean 'Resize'"),
        (mapping("Resize", size=1, interpolation={"$enum": "Inter.BEST"}), "Resize: there is no member of Inter"),
        (mapping("Fill", fill_value={"$range": [2**62]}), "a range has over"),
        (mapping("Fill", fill_value={"$array": {"type": "int8", "shape": [2**40], "data": []}}), "Fill: .*reshape"),
        ({"version": 1, "op_type": "ImageFolderDataset", "dataset_dir": "nowhere"}, "ImageFolderDataset.*nowhere"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, message):
    (tmp_path / "bad.json").write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(RuntimeError, match=f"cannot load .*bad.json: .*{message}"):
        ds.deserialize(json_filepath=tmp_path / "bad.json")


def test_arguments_and_missing_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"none\.json"):
        ds.deserialize(json_filepath=tmp_path / "none.json")
    with pytest.raises(FileNotFoundError, match=r"none/p\.json'"):
        numbers(1).to_json(tmp_path / "none" / "p.json")
    for arguments in ((), (FAKE, "p.json")):
        with pytest.raises(ValueError, match="either input_dict or json_filepath"):
            ds.deserialize(*arguments)
    with pytest.raises(TypeError, match="input_dict must be dict"):
        ds.deserialize("p.json")


def test_what_is_too_large_or_deep_is_neither_read_nor_written(tmp_path, monkeypatch):
    file, long = tmp_path / "p.json", numbers(200)
    with open(file, "wb") as sparse:
        sparse.truncate(1 << 32)
    with pytest.raises(RuntimeError, match="over 256 MiB"):
        ds.deserialize(json_filepath=file)
    for _ in range(95):
        long = long.skip(1)
    text = long.to_json(file)
    assert len(ds.deserialize(json_filepath=file)) == 105
    for _ in range(10):
        long = long.skip(1)
    with pytest.raises(ValueError, match="about 100 ops in a row"):
        long.to_json(file)
    monkeypatch.setattr(writing, "LARGEST", 1 << 20)
    with pytest.raises(ValueError, match=r"over 1 MiB.*save\(\)"):
        numbers(200_000).to_json(file)
    assert file.read_text() == text + "\n" and list(tmp_path.iterdir()) == [file]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


_JUNK = st.sampled_from([None, True, -1, 2**70, 0.5, "", "x", [], [[]], [None], {}, {"$tuple": 1}, {"a": 1}, ...])


@pytest.mark.parametrize("writer", ["feedline", "mindspore"])
@given(data=st.data())
def test_a_damaged_document_loads_or_is_refused_cleanly(writer, data, monkeypatch):
    monkeypatch.chdir(DATA / "pipeline-json")
    source = ds.FakeImageDataset(4, sampler=ds.SubsetSampler([1, 2])).split([1, 1])[0]
    ours = source.map([vision.Resize((4, 4)), transforms.RandomApply([transforms.Slice(slice(1))])]).batch(2)
    document = ds.serialize(ours + ours) if writer == "feedline" else json.loads(Path("pipeline.json").read_text())
    holder, key = data.draw(st.sampled_from(range(len(places := list(_places(document))))).map(places.__getitem__))
    holder[key] = copy.deepcopy(data.draw(_JUNK))
    if holder[key] is ...:
        del holder[key]
    try:
        assert isinstance(ds.deserialize(document), ds.Dataset)
    except RuntimeError as error:
        assert str(error).startswith("cannot load the pipeline: ")
