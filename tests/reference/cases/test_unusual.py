"""Attributes past a strategy's lists, rows of one special value, and integers that wrap."""

import numpy as np
import pytest
from helpers import write_backend
from onnx.reference import ReferenceEvaluator

from kernelproof.backends.onnx.one_node import one_node_model
from kernelproof.core import Case
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session
from kernelproof.reference.cases.sampling import DTypeChoice
from kernelproof.reference.cases.unusual import next_values, past_the_ends
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op


@pytest.mark.parametrize(
    ("options", "beyond"),
    [
        ((16, 32, 32, 256), [8, 512]),
        ((1, 1, 2, 3), [0, 4]),
        ((0.0, 2.0, 50.0), [1.0, 100.0]),
        ((False, True), []),
        ((3, 3), []),
    ],
)
def test_a_list_is_continued_in_its_own_manner(options, beyond):
    assert next_values(options) == beyond


def test_a_size_follows_the_attribute_that_it_depends_on():
    op = get_op("com.microsoft.MatMulNBits")
    cases = [case for tries in past_the_ends(op, DTypeChoice.of(op), 1) for case in tries]
    (case, *_) = (case for case in cases if case.attrs["block_size"] == 512)
    assert case.inputs["B"].shape[-1] == 512 * case.attrs["bits"] // 8


def row_of(folder, op, fault):
    body = f"""
from kernelproof.reference.registry import evaluate
x, (y,) = next(iter(inputs.values())), evaluate({op!r}, inputs, attrs)
{fault}
return [y]"""
    backend = write_backend(folder, body, ops=[op])
    with Session(Settings(backends=(backend,)), in_process=True) as session:
        return check_op(session, session.runners[0], op)


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("onnx.DepthToSpace", "if attrs['blocksize'] > 4: y = np.zeros_like(y)"),
        ("Max", "if x.size > 3 and np.all(x == -np.inf): y = np.nan_to_num(y)"),
    ],
)
def test_a_fault_that_the_strategy_never_meets_is_found(tmp_path, op, fault):
    assert row_of(tmp_path, op, "").status == "pass"
    assert row_of(tmp_path, op, fault).status == "fail"


@pytest.mark.parametrize("op", ["onnx.Add", "onnx.Sub", "onnx.Mul"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32"])
def test_narrow_integers_must_wrap_as_in_onnxs_own_reference(op, dtype):
    ends = np.iinfo(dtype)
    inputs = {"A": np.array([ends.max, ends.min, 3], dtype), "B": np.array([7, 7, 2], dtype)}
    wrapped = ReferenceEvaluator(one_node_model(op, inputs, {})).run(None, inputs)
    formula = {"onnx.Add": np.add, "onnx.Sub": np.subtract, "onnx.Mul": np.multiply}[op]
    saturated = np.clip(formula(*inputs.values(), dtype=float), ends.min, ends.max).astype(dtype)
    expectation = Expectation.of(get_op(op), Case(op, inputs))
    assert not expectation.judge(wrapped).mismatch
    assert bool(expectation.judge([saturated]).mismatch) == (dtype != "int32")
