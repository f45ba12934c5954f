"""The transforms of any column give MindSpore's values, shapes, dtypes and errors."""

from transform_support import assert_same_results

CALLS = """
OneHot(3)(A(1, "i4"))
OneHot(3)(A([1], "u1"))
OneHot(3)(A([[2], [0]]))
OneHot(4, 0.5)(A(1))
TypeCast(int32)(A([1.7, -1.7]))
TypeCast(np.float16)(A([[1, 2]]))
Slice(-1)(A([1, 2, 3]))
Slice([0, 1], [0, 2])(A([[1, 2, 3], [4, 5, 6]]))
Slice(..., slice(1, 9))(A([["a", "b"]]))
Mask(Relational.GT, "b")(A(["a", "c"]))
Mask(Relational.LE, 1, float32)(A([1, 2]))
PadEnd([3])(A(["a"]))
PadEnd([1, 3], 1.5)(A([[7], [8]]))
Fill(1.5)(A([1, 2]))
Fill("x")(A(["a"]))
Concatenate(0, A([1]), A([2]))(A([5]), A([6, 7]))
Duplicate()(A([1]))
Unique()(A([[3, 1], [3, 2]]))
Compose([Fill(2), OneHot(3)])(A(0))
RandomApply([Fill(2)], 1.0)(A([0]))
RandomApply([Fill(2)], 0.0)(A([0]))
RandomChoice([Fill(2)])(A([0]))
RandomOrder([Fill(2), TypeCast(float32)])(A([0]))
OneHot(3)(3)
OneHot(3)(1.0)
OneHot(0)
Slice(5)(A([1]))
PadEnd([0])
Fill("x")(A([1]))
Concatenate(1)
Concatenate(0, [1])
Compose([])
Compose([1])
"""


def test_direct_calls(mindspore_python, tmp_path):
    assert_same_results(mindspore_python, tmp_path, CALLS)
