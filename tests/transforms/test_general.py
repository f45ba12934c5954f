"""The transforms of any column, against values worked out by hand."""

import importlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import digests, firsts, numbers, picture, rows

import feedline as ds
from feedline import transforms as t
from feedline import vision

A = np.array
MATRIX = [[1, 2, 3], [4, 5, 6]]


class Float32:
    """Stands in for a MindSpore dtype."""

    def __str__(self):
        return "Float32"


@pytest.mark.parametrize(
    ("transform", "value", "expected"),
    [
        (t.TypeCast(Float32()), [1], A([1], "f4")),
        (t.TypeCast("uint8"), [1.9, 0.2], A([1, 0], "u1")),
        (t.TypeCast(str), [12], A(["12"])),
        (t.OneHot(3), A(2, "i4"), A([0, 0, 1], "i4")),
        (t.OneHot(3), A([1], "u1"), A([0, 1, 0], "u1")),
        (t.OneHot(2), [[1], [-1], [0]], A([[0, 1], [0, 0], [1, 0]])),
        (t.OneHot(4, 0.5), [3, 0], A([[0.125, 0.125, 0.125, 0.625], [0.625, 0.125, 0.125, 0.125]])),
        (t.OneHot(2), A([], "i4"), np.empty((0, 2), "i4")),
        (t.Fill(True), A([0, 7], "i1"), A([1, 1], "i1")),
        (t.Fill(b"xy"), [b"a"], A([b"xy"])),
        (t.Mask(t.Relational.EQ, 2.5), [2, 3], A([False, False])),
        (t.Mask(t.Relational.GE, "b", "float32"), ["a", "b", "c"], A([0, 1, 1], "f4")),
        (t.Mask(t.Relational.LT, 2), [1, 2], A([True, False])),
        (t.Mask(t.Relational.LE, 2), [2, 3], A([True, False])),
        (t.Mask(t.Relational.GT, -1), A([0], "u1"), A([True])),
        (t.Slice(-1), MATRIX, A([[4, 5, 6]])),
        (t.Slice([1, 0], [0, 2]), MATRIX, A([[4, 6], [1, 3]])),
        (t.Slice(..., slice(None, None, -2)), MATRIX, A([[3, 1], [6, 4]])),
        (t.Slice(slice(5, 9)), [b"a"], np.empty(0, "S1")),
        (t.PadEnd([3, 2], 9), MATRIX, A([[1, 2], [4, 5], [9, 9]])),
        (t.PadEnd([None, 4]), MATRIX, A([[1, 2, 3, 0], [4, 5, 6, 0]])),
        (t.PadEnd([2]), ["ab"], A(["ab", ""])),
        (t.PadEnd([1], "x"), np.empty(0, "U1"), A(["x"])),
        (t.Concatenate(-1, A([1]), A([2, 3])), A([9], "i4"), A([1, 9, 2, 3], "i4")),
        (t.Concatenate(prepend=A(["a"])), ["bc"], A(["a", "bc"])),
    ],
    ids=repr,
)
def test_values(transform, value, expected):
    np.testing.assert_array_equal(transform(value), expected, strict=True)
    mapped = ds.GeneratorDataset(lambda: [(A(value),)] * 3, ["x"]).map(transform)
    assert digests(mapped.create_tuple_iterator(num_epochs=1, output_numpy=True)) == digests([[expected]] * 3)


@given(st.lists(st.lists(st.integers(0, 4), max_size=5), min_size=1, max_size=6))
def test_a_block_gives_what_its_rows_give(lists):
    column = [A(items, "i4") for items in lists]
    for transform in (t.PadEnd([3], 7), t.PadEnd([None]), t.OneHot(5), t.TypeCast("float16"), t.Slice(slice(1, 3))):
        (whole,) = transform.apply_block([column], None)
        assert digests(whole) == digests(map(transform, column))


def test_several_columns():
    data = ds.NumpySlicesDataset({"a": [[3, 1, 3]], "b": [[2, 1]]})
    data = data.map(t.Concatenate(), ["a", "b"], ["all"]).map(t.Duplicate(), "all", ["all", "copy"])
    (row,) = rows(data.map(t.Unique(), "copy", ["distinct", "index", "count"]))
    assert {name: value.tolist() for name, value in row.items()} == {
        "distinct": [3, 1, 2],
        "index": [0, 1, 0, 2, 1],
        "count": [2, 2, 1],
        "all": [3, 1, 3, 2, 1],
    }
    assert not np.shares_memory(*t.Duplicate()(A([1])))


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: t.OneHot(0), ValueError),
        (lambda: t.OneHot(2.0), TypeError),
        (lambda: t.OneHot(2, 1.5), ValueError),
        (lambda: t.TypeCast(3), TypeError),
        (lambda: t.Mask(0, 1), TypeError),
        (lambda: t.Fill([1]), TypeError),
        (lambda: t.PadEnd([0]), ValueError),
        (lambda: t.PadEnd(3), TypeError),
        (lambda: t.Slice("a"), TypeError),
        (lambda: t.Slice(slice(0.5)), TypeError),
        (lambda: t.Concatenate(1), ValueError),
        (lambda: t.Concatenate(prepend=[1]), TypeError),
        (lambda: t.Compose([]), ValueError),
        (lambda: t.Compose([t.Duplicate]), TypeError),
        (lambda: t.RandomChoice([1]), TypeError),
        (lambda: t.RandomApply([abs], 2), ValueError),
    ],
)
def test_bad_arguments(make, error):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize(
    ("transform", "value", "words"),
    [
        (t.OneHot(3), 3, "label 3 is not below"),
        (t.OneHot(3), 1.0, "integer label"),
        (t.TypeCast("int32"), "1", "ToNumber"),
        (t.Fill("a"), 1, "holds int64"),
        (t.Fill(-1), A(1, "u1"), "cannot hold"),
        (t.Slice(3), [1], "out of range"),
        (t.PadEnd([2, 2]), [1], "pad_shape is"),
        (t.Concatenate(append=A([0.5])), [1], "append holds float64"),
        (t.Duplicate(), {"a": 1}, "got a dict"),
    ],
    ids=repr,
)
def test_bad_values(transform, value, words):
    with pytest.raises(RuntimeError, match=words):
        transform(value)


def test_an_error_names_the_nested_transform_and_the_row():
    nested = t.RandomApply([t.Compose([t.OneHot(5)])], 1.0)
    with pytest.raises(RuntimeError, match=r"(?s)OneHot.*\b5\b.*label 5 is not below"):
        rows(numbers(9).map(nested))


def test_compose_passes_tuples_and_pil_images():
    assert t.Compose([t.Duplicate(), lambda a, b: a * b])(3) == 9
    image = Image.fromarray(picture(8, 8))
    chain = t.Compose([vision.HorizontalFlip(), lambda pil: pil.rotate(180), t.TypeCast("float32")])
    np.testing.assert_array_equal(chain(image), np.asarray(image)[::-1])


def test_compose_draws_as_its_members_would():
    def flips(wrap):
        images = ds.NumpySlicesDataset({"x": [picture(4, 4)] * 20}, shuffle=False)
        return digests(images.map(wrap([vision.RandomHorizontalFlip()])))

    assert flips(lambda steps: t.Compose([t.Compose(steps)])) == flips(list)


def test_the_random_ones_have_their_odds():
    def share(transform):
        results = firsts(numbers(900).map([t.Fill(0), transform]))
        return {value: results.count(value) / 900 for value in set(results)}

    steps = [lambda x: x * 10 + 1, lambda x: x * 10 + 2, lambda x: x * 10 + 3]
    assert share(t.RandomApply(steps, 0.2)) == pytest.approx({0: 0.8, 123: 0.2}, abs=0.05)
    assert share(t.RandomChoice(steps)) == pytest.approx(dict.fromkeys([1, 2, 3], 1 / 3), abs=0.05)
    orders = dict.fromkeys([123, 132, 213, 231, 312, 321], 1 / 6)
    assert share(t.RandomOrder(steps)) == pytest.approx(orders, abs=0.05)


def test_a_repr_holds_no_address():
    assert repr(t.RandomApply([lambda x: x, t.Fill(1)])) == (
        "RandomApply(transforms=[<lambda>, Fill(fill_value=1)], prob=0.5)"
    )


def test_import_paths():
    assert importlib.import_module("feedline.transforms.transforms").OneHot is t.OneHot
    assert ds.text.utils.Vocab is ds.text.Vocab
    assert ds.text.transforms.Lookup is ds.text.Lookup
