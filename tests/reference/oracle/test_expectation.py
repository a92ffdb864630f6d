"""A witness records numbers from which anyone gets the judge's own verdict on each element."""

import json
from dataclasses import replace

import numpy as np
import pytest

from kernelproof.core.case import Case, CaseFile
from kernelproof.core.numerics import GLSL, LIBRARY, Accuracy, in_half_floats
from kernelproof.core.tensors import distance
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

STRICT = replace(LIBRARY, functions={**LIBRARY.functions, "exp": Accuracy(ulps=1)})


def marked(witness):
    """The elements that a report marks, once the witness has been through its file."""
    stored = CaseFile.from_json(json.loads(json.dumps(witness.to_json(), allow_nan=False)))
    outputs = zip(stored.expected, stored.got, stored.allowed_errors(), strict=True)
    return [distance(want, got) > allowed for want, got, allowed in outputs]


@pytest.mark.parametrize("numerics", [LIBRARY, STRICT, GLSL, in_half_floats(GLSL)])
@pytest.mark.parametrize("name", ["Add", "Exp", "Sum", "TopK", "ArgMax", "Multiply", "onnx.Pow"])
def test_the_recorded_numbers_fail_exactly_what_the_judge_fails(name, numerics):
    op, rng, verdicts = get_op(name), np.random.default_rng(0), set()
    for case in generate(op, 60, seed=0):
        expectation = Expectation.of(op, case, numerics)
        got = [output.rounded() for output in expectation.outputs]
        if not 0 < got[0].size < 300:
            continue
        bits = got[0].reshape(-1).view(f"u{min(got[0].itemsize, 4)}")
        bits[rng.integers(bits.size)] ^= rng.choice([0, 1, 2, 8, 2**14, 2**21]).astype(bits.dtype)
        verdicts.add(failed := expectation.judge(got).mismatch is not None)
        assert any(wrong.any() for wrong in marked(expectation.witness(got))) == failed
    assert verdicts == {True, False}


def test_a_value_just_past_its_bound_is_marked_though_the_expected_one_was_rounded():
    op, one, nudge = get_op("Add"), np.float32([1]), np.float32([0.4 * 2**-23])
    expectation = Expectation.of(op, Case("Add", {"a": 1.9 * one, "b": nudge}))
    below = np.nextafter(1.9 * one, 0)
    assert expectation.judge([below]).mismatch
    assert marked(expectation.witness([below]))[0].all()


@pytest.mark.parametrize(
    "allowed", ["junk", [], [{"dtype": "float32", "shape": [3], "values": [0] * 3}]]
)
def test_recorded_errors_that_do_not_fit_are_left_out(allowed):
    x = np.float32([1, 2])
    data = Expectation.of(get_op("Exp"), Case("Exp", {"x": x})).witness([x]).to_json()
    assert len(CaseFile.from_json(data).allowed_errors()) == 1
    assert CaseFile.from_json(data | {"allowed": allowed}).allowed_errors() == []


@pytest.mark.parametrize(("logit", "is_evidence"), [(-98.0, True), (-30.0, False)])
def test_a_zero_is_evidence_only_where_the_true_value_may_be_flushed(logit, is_evidence):
    case = Case("Sigmoid", {"x": np.float32([logit])})
    verdict = Expectation.of(get_op("Sigmoid"), case, LIBRARY).judge([np.float32([0])])
    assert (verdict.mismatch, verdict.evidence) == (None, [is_evidence])
