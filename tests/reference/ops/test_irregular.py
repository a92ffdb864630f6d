"""Sparse, ragged and string ops: their bounds, their rules and their own shrinking moves."""

import numpy as np
import pytest
from judging import f32, i32, outcome

from kernelproof.core.errors import InvalidCall
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.registry import evaluate, get_op


@pytest.mark.parametrize(("got", "result"), [(0.2, "pass"), (0.20001, "value")])
def test_segment_mean_bound(got, result):
    inputs = {"data": f32([0.1, 0.4]), "indices": i32([0, 0, 1]), "segmentIds": i32([1, 1, 1])}
    assert outcome("SparseSegmentMean", inputs, {}, f32([0, got])) == result


@pytest.mark.parametrize(
    ("limit", "delta", "length", "result"),
    [(3, 1, 3, "pass"), (3, 1, 4, "shape"), (0.9, 0.3, 4, "unjudged"), (0.8, 0.3, 4, "shape")],
)
def test_only_rounding_may_change_the_length_of_a_range(limit, delta, length, result):
    inputs = {"starts": f32(0), "limits": f32(limit), "deltas": f32(delta)}
    got = i32([0, length]), f32(np.arange(length) * delta)
    assert outcome("RaggedRange", inputs, {}, *got) == result


def test_a_range_past_the_limit_is_refused():
    with pytest.raises(InvalidCall, match="elements"):
        evaluate("RaggedRange", {"starts": f32(0), "limits": f32(1e30), "deltas": f32(1)})


@pytest.mark.parametrize(
    ("text", "pattern", "rewrite", "result"),
    [("baac", "a*", "-", "-b-c-"), ("ab\n", "b$", "-", "ab\n"), ("ab", "(a)", r"\1\\$1", r"a\$1b")],
)
def test_replacement_follows_re2(text, pattern, rewrite, result):
    attrs = {"pattern": pattern, "rewrite": rewrite}
    assert evaluate("StaticRegexReplace", {"x": [text]}, attrs)[0].tolist() == [result]


def test_hash_buckets_are_those_in_tensorflows_documentation():
    inputs = {"input": ["Hello", "TensorFlow", "2.x"]}
    assert evaluate("StringToHashBucketFast", inputs, {"numBuckets": 3})[0].tolist() == [0, 2, 2]


@pytest.mark.parametrize("name", ["RaggedGather", "RaggedTensorToTensor", "StringNGrams"])
def test_shrinking_moves_keep_rows_and_values_consistent(name):
    op, kept, refused = get_op(name), 0, 0
    for case in generate(op, 20, seed=0):
        for smaller in op.shrinks(case):
            try:
                op.expect_unvetted(op.complete(smaller))
                kept += 1
            except InvalidCall:
                refused += 1
    assert kept > 10 * refused
