"""The references against ONNX's own node tests. docs/onnx.md states the counts and exceptions."""

import warnings
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from kernelproof.core.dtypes import dtype_of
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import LIBRARY
from kernelproof.harness.checks.models.trace.case import ModelCase
from kernelproof.models.inputs import InputPlan
from kernelproof.models.onnx.opsets import REGISTERED, calls_of
from kernelproof.models.onnx.parsing import parse
from kernelproof.reference.machine import NeedsBackend
from kernelproof.reference.onnx.dtypes import EVERY, NARROW
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import all_ops, get_op

# Calls that the references refuse, though the op is registered and opset 23 has the call.
REFUSED = (
    "test_training_dropout",
    "test_training_dropout_default*",
    "test_training_dropout_mask",
)
# Their expected values are written with four digits, so only the test's own tolerance applies.
ROUNDED = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_roialign_aligned_false",
    "test_roialign_aligned_true",
}
# Their expected values are computed in float32, and hold its noise where the answer is zero.
NOISY = {"test_dft_inverse", "test_dft_inverse_opset19"}
# Features of later opsets.
LATER = (
    "test_range_bfloat16_*",
    "test_gathernd_*_int32_indices",
    "test_gemm_high_rank_transpose",
    "test_gemm_linear_*",
    "test_mvn_epsilon",
    "test_range_float16_*",
    "test_scatter*_mean*",
    "test_scatternd_*_int32_indices",
)
# Whole models whose expected values no run of their nodes gives.
UNREPEATABLE = (
    *("test_bernoulli*", "test_training_dropout*"),  # random
    *("test_logsoftmax_small_*", "test_sce_small_*"),  # too near 0 for a sum of exponentials
    *NOISY,
)

pytestmark = pytest.mark.xdist_group("onnx-node-tests")


def tensors(values):
    arrays = [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values
    ]
    if not all(isinstance(x, np.ndarray | np.generic) for x in arrays):
        return None
    arrays = list(map(np.asarray, arrays))
    return arrays if all(x.dtype.name in (*EVERY, *NARROW) for x in arrays) else None


def outcome(test):
    (node,), (opset,) = test.model.graph.node, test.model.opset_import
    ((given, wanted),) = ([tensors(side) for side in pair] for pair in test.data_sets)
    if given is None or wanted is None:
        return "other dtype"
    try:
        (call,) = calls_of(node, opset.version)
        op = get_op(call.op)
        case = op.complete(call.case(dict(zip(filter(None, node.input), given, strict=True))))
        expected = op.expect_unvetted(case)
    except UsageError:
        if opset.version > REGISTERED and any(fnmatchcase(test.name, glob) for glob in LATER):
            return "later opset"
        if any(fnmatchcase(test.name, glob) for glob in REFUSED):
            return "refused"
        raise
    # An output that the node skips has no answer, so the reference's stands in.
    answers = iter(wanted)
    wanted = [
        next(answers) if name else ours.rounded()
        for name, ours in zip(call.outputs, expected, strict=True)
    ]
    for ours, theirs in zip(expected, wanted, strict=True):
        # Their narrow results round at each step, and in float64 so do ours. The bound allows it.
        rounds = ours.dtype != "float32" or test.name in NOISY
        slack = ours.errors if rounds and np.isfinite(ours.error).all() else 0
        ours = ours.rounded()
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if dtype_of(ours).is_float:
            ours, theirs = ours.astype(float), theirs.astype(float)
            assert np.isclose(ours, theirs, test.rtol, test.atol + slack, equal_nan=True).all()
        else:
            assert (ours == theirs).all()
    if test.name not in ROUNDED:
        verdict = Expectation(op, case, LIBRARY, expected).judge(wanted)
        assert (verdict.mismatch, verdict.notes) == (None, set())
    return "pass"


@pytest.fixture(scope="module")
def tests():
    with warnings.catch_warnings(action="ignore"):
        return load_model_tests(kind="node")


def test_the_references_pass_the_node_tests_of_every_registered_op(tests):
    counts, failures, passed = Counter(), {}, set()
    for test in tests:
        name = f"onnx.{test.model.graph.node[0].op_type}"
        if len(test.model.graph.node) > 1 or name not in all_ops() or "expanded" in test.name:
            continue
        try:
            counts[result := outcome(test)] += 1
        except (AssertionError, UsageError) as error:
            failures[test.name] = str(error)[:200]
        else:
            passed |= {name} if result == "pass" else set()
    print(f"onnx {onnx.__version__}: {dict(counts)}")
    assert not failures
    untested = {"onnx.MaxRoiPool"}  # ONNX has no test of it
    assert passed | untested == {name for name in all_ops() if name.startswith("onnx.")}
    assert counts["pass"] > 700


def outcome_as_a_model(test):
    """Read the test's model and run it on the references alone, as `check` does first."""
    ((given, wanted),) = ([tensors(side) for side in pair] for pair in test.data_sets)
    if given is None or wanted is None:
        return "sequences or strings"
    try:
        model = parse(test.name, test.model.SerializeToString())
        feeds = {spec.name: x for spec, x in zip(model.inputs, given, strict=True)}
        got = ModelCase(test.name, model, InputPlan.of(model, given=feeds).feeds()).trace.outputs
    except NeedsBackend:
        return "needs a second opinion"
    except UsageError:
        return "refused"
    for ours, theirs in zip(got.values(), wanted, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), test.name
        # Their 16-bit results were rounded at other steps than ours.
        rtol = max(test.rtol, 2 * dtype_of(ours).eps if ours.itemsize == 2 else 0)
        if not np.allclose(ours.astype(float), theirs.astype(float), rtol, test.atol, True):
            assert any(fnmatchcase(test.name, glob) for glob in UNREPEATABLE), test.name
            return "unrepeatable"
    return "agree"


def test_two_thousand_node_tests_are_judged_as_models_and_agree(tests):
    counts = Counter(map(outcome_as_a_model, tests))
    print(f"onnx {onnx.__version__}: {dict(counts)}")
    assert counts["agree"] >= 2000
