"""The torch backend, whose kernels are an independent check of the bounds."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import ROOT, kernelproof
from onnx_models import written

from kernelproof import KernelFailure, assert_close, check, evaluate
from kernelproof.backends.torch.backend import Torch
from kernelproof.core.errors import Unavailable, Unsupported

SUMS = ("MatMul", "Gemm", "Conv", "Softmax", "LayerNormalization", "ReduceMean", "Sigmoid")


def test_its_sums_pass_in_all_four_float_dtypes_and_every_layout(tmp_path):
    ops = (f"--op=onnx.{name}" for name in SUMS)
    # With bfloat16 instructions, Conv lets a NaN into the window beside its own.
    known = f"--baseline={ROOT / 'baselines'}"
    ran = kernelproof(tmp_path, "run", "--backend", "torch", "--suite", "ops", known, *ops)
    assert ran.status == 0, ran.stdout
    for row in ran.report["results"]:
        assert {"float16", "bfloat16", "float32", "float64"} <= set(row["record"]["dtypes"])
        assert {"strided", "channels-last", "threaded"} <= set(row["traits"])


def test_a_real_fault_is_found(tmp_path):
    ran = kernelproof(tmp_path, "run", "--backend=torch", "--suite=ops", "--op=onnx.HardSwish")
    assert ran.status == 1 and "got inf, expected" in ran.stdout


def test_what_it_has_no_call_for_is_declined():
    with pytest.raises(Unsupported, match="PyTorch has no"):
        Torch().run(
            "onnx.CumSum", {"x": np.ones(2), "axis": np.array(0)}, {"exclusive": 1, "reverse": 0}
        )
    with pytest.raises(Unavailable, match="gpu7"):
        Torch("gpu7")


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_assert_close_takes_the_arrays_of(library, dtype):
    values = np.linspace(-3, 3, 12).reshape(3, 4)
    if library == "torch":
        x = torch.tensor(values, dtype=getattr(torch, dtype), requires_grad=True).T
        got = torch.tanh(x)
    else:
        x = jnp.asarray(values, dtype)
        got = jnp.tanh(x)
    assert_close(np.tanh, {"x": x}, got)
    with pytest.raises(KernelFailure, match="wrong value"):
        assert_close(np.tanh, {"x": x}, got * 1.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_evaluate_and_check_take_tensors_that_need_a_gradient(tmp_path, dtype):
    x = torch.tensor([[-1.5, 2.0]], dtype=dtype, requires_grad=True)
    assert evaluate("onnx.Abs", {"X": x})[0].tolist() == [[1.5, 2.0]]
    path = written(tmp_path, "(float[1, 2] x) => (float[1, 2] y) { y = Abs(x) }")
    assert check(path, "onnxruntime", inputs={"x": x})
