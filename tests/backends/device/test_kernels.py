"""What the op suite's small cases don't reach on the real OpenCL and OpenGL backends."""

import numpy as np
import pytest

from kernelproof.backends.device.plans import PLANS
from kernelproof.backends.opencl.backend import OpenCL
from kernelproof.backends.opengl.backend import OpenGL
from kernelproof.core.case import Case
from kernelproof.core.errors import Unsupported
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import all_ops, get_op

PAST_THE_LOOP_CAP = 140_000


@pytest.fixture(scope="module", params=[OpenCL, OpenGL], ids=["opencl", "opengl"])
def backend(request):
    backend = request.param()
    yield backend
    backend.close()


def mismatch(backend, case):
    op, model = get_op(case.op), backend.numeric_model
    case = op.complete(case)
    got = backend.run(case.op, case.inputs, case.attrs)
    return Expectation.of(op, case, model).judge(got).mismatch


def digits(*shape):
    return np.random.default_rng(0).integers(1, 10, shape).astype(np.float32)


def test_every_op_is_registered_and_few_run_on_the_host():
    assert PLANS.keys() <= all_ops().keys()
    on_host = {op for op, plan in PLANS.items() if plan.on_host}
    assert on_host == {"Unique", *(f"NonMaxSuppressionV{version}" for version in (3, 4, 5))}
    assert len(PLANS) - len(on_host) >= 150


def test_ran_on_host_follows_the_last_op(backend):
    backend.run("Unique", {"x": digits(4)}, {"axis": 0})
    assert backend.ran_on_host()
    backend.run("Identity", {"x": digits(4)}, {})
    assert not backend.ran_on_host()


def long_cases(n=PAST_THE_LOOP_CAP):
    window = {"strides": 1, "pad": "valid"}
    return [
        Case("Sum", {"x": digits(n)}),
        Case("Cumsum", {"x": digits(n)}),
        Case("TopK", {"x": np.arange(n, dtype=np.float32)}, {"k": 3}),
        Case("BatchMatMul", {"a": digits(1, n), "b": np.ones((n, 2), np.float32)}),
        Case("Conv2D", {"x": digits(1, 1, 1, n), "filter": digits(1, 1, n, 1)}, window),
        Case("Conv2D", {"x": digits(1, n, 1, 1), "filter": digits(n, 1, 1, 1)}, window),
        Case("MaxPool", {"x": np.arange(n, dtype=np.float32).reshape(1, n, 1, 1)},
             {"filterSize": [n, 1], **window}),
        Case("Bincount", {"x": np.ones(n, np.int32), "weights": digits(n)}, {"size": 2}),
    ]  # fmt: skip


@pytest.mark.parametrize("case", long_cases(), ids=lambda case: case.op)
def test_no_term_is_lost_past_llvmpipes_loop_cap(backend, case):
    assert mismatch(backend, case) is None


def test_the_loop_cap_is_what_the_passes_avoid(monkeypatch):
    backend = OpenGL()
    if "llvmpipe" not in backend.device().name:
        pytest.skip("only llvmpipe caps loops")
    monkeypatch.setattr(backend.driver, "terms_per_pass", PAST_THE_LOOP_CAP)
    assert mismatch(backend, long_cases()[3]).kind == "value"
    backend.close()


@pytest.mark.parametrize(
    "op",
    [
        *("Conv3D", "Conv2DBackpropInput", "Conv2DBackpropFilter", "AvgPool", "MaxPoolGrad"),
        *("Dilation2DBackpropFilter", "LRN", "ResizeBilinearGrad", "TensorScatterUpdate"),
    ],
)
def test_a_sum_may_be_split_after_any_term(backend, op, monkeypatch):
    monkeypatch.setattr(backend.driver, "terms_per_pass", 5)
    for case in generate(get_op(op), 16, seed=0):
        if case.size < 2000:
            assert mismatch(backend, case) is None, case.to_json()


def test_a_scatter_that_would_take_minutes_is_declined(backend):
    ids = np.zeros(2**18, np.int32)
    with pytest.raises(Unsupported, match="too slow"):
        backend.run("UnsortedSegmentSum", {"x": ids, "segmentIds": ids}, {"numSegments": 2**18})


def test_tensors_that_do_not_fit_are_refused_before_a_kernel_reads_past_them(backend):
    attrs = {"transposeA": False, "transposeB": True}
    with pytest.raises(ValueError, match="rows of 3 by columns of 4"):
        backend.run("BatchMatMul", {"a": digits(2, 3), "b": digits(2, 4)}, attrs)
    with pytest.raises(ValueError, match="reaches outside"):
        backend.run("Slice", {"x": digits(3)}, {"begin": [2], "size": [2]})
    assert backend.live_buffers() == 0
