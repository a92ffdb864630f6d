"""A large call computed in pieces gives what it gives whole."""

import numpy as np
import pytest

from kernelproof.core import Case
from kernelproof.harness.checks.models.trace.case import Reference
from kernelproof.reference import tiling
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.machine import reference_outputs
from kernelproof.reference.onnx import attention_steps
from kernelproof.reference.registry import all_ops, get_op

TILED = {name: op for name, op in all_ops().items() if op.tiling}


def same(a, b):
    wide = [x.astype(float) for x in (a, b)]
    return (a.dtype, a.shape) == (b.dtype, b.shape) and np.allclose(*wide, 1e-2, 1e-6, True)


@pytest.mark.parametrize("op", TILED.values(), ids=list(TILED))
def test_the_pieces_of_a_call_make_up_its_output(op, monkeypatch):
    monkeypatch.setattr(tiling, "MOST_INPUT", 40)
    monkeypatch.setattr(tiling, "MOST_OUTPUT", 12)
    cases = [case for case in generate(op, 60, 0) if case.size < 1500]
    cut = [case for case in cases if tiling.tiling_of(case, op.tiling)]
    assert len(cut) > 2
    for case in cut:
        assert same(*Reference().run(case), *reference_outputs(case)), case.to_json()


def test_no_piece_is_past_the_limits_and_an_invalid_call_stays_whole():
    op, a = get_op("onnx.MatMul"), np.broadcast_to(np.float32(1), (1, 2048, 576))
    case = Case(op.name, {"A": a, "B": np.broadcast_to(np.float32(1), (576, 49152))})
    for _, piece in tiling.pieces(case, tiling.tiling_of(case, op.tiling)):
        rows, columns = piece.inputs["A"].shape[1], piece.inputs["B"].shape[1]
        assert rows * columns <= tiling.MOST_OUTPUT and 576 * columns <= tiling.MOST_INPUT
    add = get_op("onnx.Add")
    assert not tiling.tiling_of(Case(add.name, case.inputs), add.tiling)


@pytest.mark.parametrize(
    "name", ["onnx.Attention", "com.microsoft.Attention", "com.microsoft.GroupQueryAttention"]
)
def test_attention_by_a_few_queries_at_a_time_has_the_same_bound(name, monkeypatch):
    op = get_op(name)
    cases = [case for case in generate(op, 60, 0) if case.size < 3000]
    whole = [op.expect(case) for case in cases]
    monkeypatch.setattr(attention_steps, "_MOST_SCORES", 1)
    for case, outputs in zip(cases, whole, strict=True):
        for ours, theirs in zip(op.expect(case), outputs, strict=True):
            assert same(ours.value, theirs.value)
            assert {x.reason for x in ours.open} == {x.reason for x in theirs.open}
            assert not (ours.errors > 1.01 * theirs.errors + 1e-30).any()
