"""What the ops that move, select and create values accept, leave open and refuse."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import evaluate, get_op


def floats(*values):
    return np.array(values, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def verdict(name, inputs, attrs, *got):
    op = get_op(name)
    case = op.complete(Case(name, inputs, attrs))
    return Expectation.of(op, case, LIBRARY).judge(got)


def passes(*call):
    result = verdict(*call)
    return result.mismatch is None and not result.notes


@pytest.mark.parametrize(
    ("values", "indices", "ordered", "right"),
    [
        ((9, 5), (1, 0), True, True),
        ((9, 5), (1, 2), True, True),  # the other 5
        ((5, 9), (2, 1), False, True),
        ((5, 9), (2, 1), True, False),
        ((5, 9), (1, 0), False, False),  # the indices of other values
        ((9, 9), (1, 1), False, False),
        ((9, 5), (1, 4), True, False),
        ((9, 1), (1, 3), False, False),
    ],
)
def test_top_k_accepts_ties_and_nothing_else(values, indices, ordered, right):
    call = "TopK", {"x": floats(5, 9, 5, 1)}, {"k": 2, "sorted": ordered}
    assert passes(*call, floats(*values), ints(*indices)) == right


def test_top_k_refuses_one_index_for_two_equal_values():
    call = "TopK", {"x": ints(7, 7, -(2**31))}, {"k": 2}
    assert passes(*call, ints(7, 7), ints(1, 0))
    assert not passes(*call, ints(7, 7), ints(0, 0))


@pytest.mark.parametrize(("first", "right"), [(2, True), (3, True), (5, False), (1, False)])
def test_a_repeated_update_may_be_either_but_not_their_sum(first, right):
    inputs = {"tensor": floats(1, 1), "indices": ints([0], [0]), "updates": floats(2, 3)}
    assert passes("TensorScatterUpdate", inputs, {}, floats(first, 1)) == right


def test_a_scatter_adds_in_any_order_but_drops_nothing():
    call = (
        "ScatterNd",
        {"indices": ints(1, 1, 1), "updates": floats(1e8, 0.5, -1e8)},
        {"shape": [2]},
    )
    assert passes(*call, floats(0, 0.5))
    assert passes(*call, floats(0, 0))
    assert not passes(*call, floats(0, 1e8))
    assert not passes(*call, floats(1e-30, 0.5))


def test_one_miscount_among_thousands_shows():
    call = "Bincount", {"x": np.zeros(5000, np.int32), "weights": floats()}, {"size": 1}
    assert passes(*call, floats(5000))
    assert not passes(*call, floats(4999))


def test_an_index_out_of_range_opens_only_its_own_element():
    call = "GatherV2", {"x": floats(1, 2), "indices": ints(1, 2)}, {}
    clamped = verdict(*call, floats(2, 2))
    assert (clamped.mismatch, clamped.notes) == (None, {"index out of range"})
    assert verdict(*call, floats(1, 0)).mismatch


def test_a_sequence_may_multiply_or_keep_adding_but_not_in_half_precision():
    call = "LinSpace", {}, {"start": 0, "stop": 1, "num": 301}
    added = np.cumsum(floats(0, *[1 / 300] * 300))
    assert passes(*call, added)
    assert passes(*call, np.linspace(0, 1, 301, dtype=np.float32))
    assert not passes(*call, added.astype(np.float16).astype(np.float32))


def test_the_length_of_a_range_is_open_only_on_a_knife_edge():
    def one_more(stop, step):
        (right,) = evaluate("Range", {}, attrs := {"start": 0, "stop": stop, "step": step})
        return verdict("Range", {}, attrs, np.append(right, np.float32(stop)))

    assert one_more(0.3, 0.1).mismatch is None
    assert one_more(0.35, 0.1).mismatch.kind == "shape"
    assert one_more(3, 1).mismatch.kind == "shape"


def test_unique_leaves_repeated_nan_open_but_not_repeated_numbers():
    merged = verdict("Unique", {"x": floats(np.nan, np.nan)}, {}, floats(np.nan), ints(0, 0))
    assert merged.mismatch is None
    assert verdict("Unique", {"x": floats(0, -0.0)}, {}, floats(0, 0), ints(0, 1)).mismatch


def test_strided_slice_masks_read_as_python_slicing():
    x = np.arange(120, dtype=np.int32).reshape(2, 3, 4, 5)
    attrs = {"begin": [-1, 0, 0, 0], "end": [0, 0, 0, 1], "strides": [1, 1, 1, -2]}
    masks = {"shrinkAxisMask": 1, "newAxisMask": 2, "ellipsisMask": 4, "beginMask": 8}
    (got,) = evaluate("StridedSlice", {"x": x}, attrs | masks)
    np.testing.assert_array_equal(got, x[-1, None, ..., :1:-2], strict=True)


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "field"),
    [
        ("Fill", {}, {"shape": [2**20, 2**20], "value": 1}, "attrs.shape"),
        ("Fill", {}, {"shape": [1], "value": 0.5, "dtype": "int32"}, "attrs.value"),
        ("Range", {}, {"start": 0, "stop": 1e30}, "attrs.stop"),
        ("Tile", {"x": floats(1)}, {"reps": [2**40]}, "attrs.reps"),
        ("Slice", {"x": floats(1, 2)}, {"begin": 1, "size": 2}, "attrs.size"),
        ("SplitV", {"x": floats(1, 2, 3)}, {"numOrSizeSplits": 2}, "attrs.numOrSizeSplits"),
        ("Concat", {"0": floats(1), "1": ints(1)}, {}, "inputs.1.dtype"),
        ("MirrorPad", {"x": floats(1)}, {"paddings": [[1, 0]], "mode": "reflect"}, "attrs.padd"),
        ("ScatterNd", {"indices": ints(2), "updates": floats(1)}, {"shape": [2]}, "inputs.indices"),
    ],
)
def test_an_invalid_call_names_its_field(name, inputs, attrs, field):
    with pytest.raises(InvalidCall, match=f"^{field}"):
        evaluate(name, inputs, attrs)


@pytest.mark.parametrize("name", ["Slice", "StridedSlice", "Tile", "SpaceToBatchND", "GatherV2"])
def test_most_cases_have_elements_to_judge(name):
    op = get_op(name)
    sizes = [op.expect(case)[0].value.size for case in generate(op, 200, seed=0)]
    assert 0 < sizes.count(0) < len(sizes) / 3
