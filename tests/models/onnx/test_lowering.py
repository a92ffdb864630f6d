"""Each lowering to core ops, against the `onnx.*` reference on generated cases."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.numerics import LIBRARY
from kernelproof.models.onnx.lowered import LoweredExecution, narrowed
from kernelproof.models.onnx.lowering import LOWERINGS
from kernelproof.models.onnx.opsets import NodeCall
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.cases.sampling import DTypeChoice
from kernelproof.reference.machine import Machine
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op


class Recording(Machine):
    def __init__(self):
        self.ops = []

    def run(self, case):
        self.ops.append(case.op)
        return [output.rounded() for output in get_op(case.op).expect_unvetted(case)]


def lowered(case, known=()):
    """The outputs, and the ops that were called for them."""
    execution = LoweredExecution(machine := Recording())
    inputs = {name: narrowed(x, known=name in known) for name, x in case.inputs.items()}
    with np.errstate(all="ignore"):
        outputs = execution.apply(NodeCall(case.op, {}, (), case.attrs), inputs)
    return list(map(execution.array, outputs)), machine.ops


def mismatches(name, examples=60):
    """One for each case that was lowered: None where it is right."""
    op = get_op(name)
    for index, case in enumerate(generate(op, examples, 0, DTypeChoice.of(op, frozenset()))):
        # Every other case has constants for all its inputs but the first, as a model has.
        got, called = lowered(case, list(case.inputs)[1:] if index % 2 else ())
        if name not in called:
            yield Expectation.of(op, case, LIBRARY).judge(got).mismatch


@pytest.mark.parametrize("name", LOWERINGS)
def test_a_lowering_stays_within_the_bounds_of_its_op(name):
    found = list(mismatches(name, 300 if name in ("onnx.Resize", "onnx.ConvTranspose") else 60))
    assert len(found) >= 10
    assert not any(found)


def test_a_wrong_lowering_is_seen(monkeypatch):
    monkeypatch.setitem(LOWERINGS, "onnx.Floor", LOWERINGS["onnx.Ceil"])
    assert any(mismatches("onnx.Floor"))


@pytest.mark.parametrize(
    ("a", "b", "called"),
    [(2**15, -(2**16), "Multiply"), (2**15, 2**16, "onnx.Mul"), (2**40, 0, "onnx.Mul")],
)
def test_int64_becomes_int32_only_where_inputs_and_results_fit(a, b, called):
    (product,), ops = lowered(Case("onnx.Mul", {"A": np.int64([a]), "B": np.int64([b])}, {}))
    assert (ops, product.dtype, product.tolist()) == ([called], np.int64, [a * b])


@pytest.mark.parametrize(
    ("mode", "how", "rounding"),
    [
        *(("linear", how, "floor") for how in ("asymmetric", "align_corners", "half_pixel")),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "half_pixel_symmetric", "floor"),
        ("nearest", "asymmetric", "floor"),
        ("nearest", "align_corners", "round_prefer_ceil"),
        ("nearest", "half_pixel", "round_prefer_ceil"),
        ("nearest", "half_pixel", "round_prefer_floor"),
    ],
)
def test_each_way_to_resize_an_image(mode, how, rounding):
    """Few of the generated cases of Resize are of these kinds, which are the ones models use."""
    op, rng = get_op("onnx.Resize"), np.random.default_rng(0)
    attrs = {"mode": mode, "coordinate_transformation_mode": how, "nearest_mode": rounding}
    for before, after in rng.integers(2, 9, (12, 2, 2)):
        after = after * before if rounding == "round_prefer_floor" else after
        inputs = {"X": rng.random((2, 3, *before), np.float32), "sizes": np.int64([2, 3, *after])}
        got, called = lowered(case := op.complete(Case(op.name, inputs, attrs)))
        assert op.name not in called
        assert not Expectation.of(op, case, LIBRARY).judge(got).mismatch
