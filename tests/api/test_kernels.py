"""assert_close, check_kernel and cases, as a kernel's author calls them."""

import re
import subprocess
import sys
import traceback
from dataclasses import replace
from functools import partial
from random import Random

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import find, given, settings

import kernelproof
from kernelproof import UsageError, assert_close, cases, check_kernel

F = np.float32
SHAPES = {"x": "rows width", "weight": "width"}
X = np.random.default_rng(0).standard_normal((4, 8), F)
QUICK = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def rms_norm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight


def in_float32(x, weight):
    wide = x.astype(F)
    inverse = 1 / np.sqrt((wide * wide).sum(-1, keepdims=True) / F(x.shape[-1]) + F(1e-6))
    return (wide * weight.astype(F) * inverse).astype(x.dtype)


def in_its_own_dtype(x, weight):
    mean = (x * x).sum(-1, keepdims=True) / x.dtype.type(x.shape[-1])
    return x / np.sqrt(mean + x.dtype.type(1e-6)) * weight


def dropped_tail(x, weight):
    whole = x[:, : x.shape[-1] // 4 * 4 or None].astype(F)
    mean = (whole * whole).sum(-1, keepdims=True) / F(x.shape[-1])
    return (x.astype(F) / np.sqrt(mean + 1e-6) * weight.astype(F)).astype(x.dtype)


def misplaced_epsilon(x, weight):
    wide = x.astype(F)
    mean = (wide * wide).sum(-1, keepdims=True) / F(x.shape[-1])
    return (wide / (np.sqrt(mean) + 1e-6) * weight.astype(F)).astype(x.dtype)


def half_precision(x, weight):
    return in_float32(x, np.ones_like(weight)).astype(np.float16).astype(F) * weight


def failure_of(call, *arguments, **options):
    with pytest.raises(AssertionError) as caught:
        call(*arguments, **options)
    return caught.value


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        *((in_float32, dtype) for dtype in ("float32", np.float16, "bfloat16")),
        *((in_its_own_dtype, dtype) for dtype in ("float32", np.float16)),
    ],
)
def test_a_correct_kernel_passes(kernel, dtype):
    summary = check_kernel(kernel, rms_norm, shapes=SHAPES, dtypes=[dtype])
    assert re.fullmatch(r"rms_norm: judged 1\d\d cases in b?float\d+, .* up to 66,001.*", summary)


def test_a_sum_that_stalls_in_bfloat16_is_neither_passed_nor_called_wrong():
    failure = failure_of(check_kernel, in_its_own_dtype, rms_norm, shapes=SHAPES, dtypes="bfloat16")
    assert "inconclusive" in str(failure) and "keep long sums in float32" in str(failure)


@pytest.mark.parametrize(
    ("kernel", "dtype"),
    [
        *((dropped_tail, dtype) for dtype in ("float32", "float16", "bfloat16")),
        *((misplaced_epsilon, dtype) for dtype in ("float32", "float16", "bfloat16")),
        (half_precision, "float32"),
    ],
)
def test_a_fault_is_shrunk_to_a_few_elements(kernel, dtype):
    failure = failure_of(check_kernel, kernel, rms_norm, shapes=SHAPES, dtypes=dtype)
    assert "rms_norm: wrong value" in str(failure) and failure.inputs["x"].size <= 7
    failure_of(assert_close, rms_norm, failure.inputs, kernel(**failure.inputs))


def test_fixed_axes_and_multiples_hold_while_shrinking():
    seen = set()

    def kernel(x, weight):
        seen.add(x.shape)
        return misplaced_epsilon(x, weight)

    failure = failure_of(check_kernel, kernel, rms_norm, shapes={"x": "2*n 768", "weight": 768})
    assert failure.inputs["x"].shape == (2, 768)
    assert {(rows % 2, width) for rows, width in seen} == {(0, 768)}


def test_a_fault_at_a_models_size_only_is_found():
    def tiled(a, b):
        return a @ b if min(*a.shape, *b.shape) < 32 or len(b) < 200 else a[:, 1:] @ b[1:]

    shapes = {"a": "m k", "b": "k n"}
    failure = failure_of(check_kernel, tiled, np.matmul, shapes=shapes)
    assert [x.shape for x in failure.inputs.values()] == [(32, 200), (200, 32)]
    check_kernel(lambda a, b: a @ b, np.matmul, shapes=shapes, examples=60)


def test_a_registered_op_gives_the_kernel_its_attributes():
    check_kernel(lambda x, perm: x.transpose(perm), "Transpose", examples=40)
    failure = failure_of(check_kernel, lambda x, perm: x.T, "Transpose")
    assert "perm" in failure.attrs and failure.inputs["x"].size <= 4
    check_kernel(lambda X: np.where(X < 0, X * F(0.01), X), "onnx.LeakyRelu", shapes={"X": "n"})


def test_masks_settings_and_several_results():
    def formula(x, keep, gain=2.0):
        return np.where(keep, x * gain, 0), x.argmax(-1)

    def kernel(x, keep):
        return np.where(keep, x + x, 0), x.argmax(-1)

    shapes = {"keep": "bool: n", "x": "rows n"}
    check_kernel(kernel, formula, shapes=shapes, examples=60)
    failure = failure_of(check_kernel, kernel, partial(formula, gain=3.0), shapes=shapes)
    assert "in output 0" in str(failure) and failure.inputs["keep"].tolist() == [True]


def test_a_kernels_exception_is_the_cause_of_the_failure():
    def kernel(x):
        return x if x.shape[-1] < 3 else {}["tile"]

    failure = failure_of(check_kernel, kernel, lambda x: x)
    assert "KeyError: 'tile'" in str(failure) and failure.inputs["x"].shape == (1, 3)
    assert traceback.extract_tb(failure.__cause__.__traceback__)[-1].name == "kernel"


def test_a_changed_input_fails_unless_it_is_the_result():
    check_kernel(lambda x: np.negative(x, out=x), np.negative, examples=20)
    failure = failure_of(check_kernel, lambda x: np.negative(x, out=x).copy(), np.negative)
    assert "overwrote its input x" in str(failure)


def test_a_kernel_that_declines_does_not_pass():
    def kernel(x):
        if x.dtype != F:
            raise kernelproof.Unsupported("only float32")
        return -x

    failure = failure_of(check_kernel, kernel, np.negative, dtypes=["float32", "float16"])
    assert "inconclusive: in float16" in str(failure) and "only float32" in str(failure)


def test_a_failure_says_where_how_far_and_how_many():
    got = np.exp(X)
    assert_close("Exp", {"x": X}, got)
    got[1, 2] *= 1.001
    got[3, 5] *= 1.01
    head, worst = str(failure_of(assert_close, "Exp", {"x": X}, got)).splitlines()[:2]
    assert "wrong value at [1, 2]" in head and "(2 of 32 elements)" in head
    assert f"[3, 5] is off by {np.exp(X[3, 5]) / 100:.2g}, 1.05e+04 times its bound" in worst


@pytest.mark.parametrize("accumulator", [None, "float32"])
def test_a_long_sum_in_float16_gets_a_verdict(accumulator):
    a = np.random.default_rng(1).standard_normal((16, 4096)).astype(np.float16)
    model = replace(kernelproof.LIBRARY, accumulator=accumulator)
    judge = partial(assert_close, "onnx.MatMul", {"A": a[:8], "B": a[8:].T}, numeric_model=model)
    right = (a[:8].astype(F) @ a[8:].T.astype(F)).astype(np.float16)
    assert judge(right) == "onnx.MatMul: judged 1 output, with 64 elements"
    assert "wrong value" in str(failure_of(judge, right * 0))
    failure_of(judge, right * np.float16(1.05))


def test_what_is_left_open_is_no_evidence():
    x = F([np.nan, 1, 2, 3])
    failure = failure_of(assert_close, "Exp", {"x": x}, 0 * x, numeric_model="wgsl")
    assert "inconclusive" in str(failure)
    big = np.full(4, 2**30, np.int32)
    assert "inconclusive" in str(failure_of(assert_close, "Add", {"a": big, "b": big}, big))


def test_attributes_and_plain_numbers_reach_a_formula():
    def scaled(x, gain, axes):
        return (x * gain).sum(axes)

    assert_close(scaled, {"x": X, "gain": 0.1}, (X / 10).sum(), {"axes": (0, 1)})
    failure_of(assert_close, scaled, {"x": X, "gain": 0.2}, (X / 10).sum(), {"axes": (0, 1)})


def test_it_takes_the_standard_protocols():
    class Exported:
        __dlpack__, __dlpack_device__ = (
            staticmethod(X.__dlpack__),
            staticmethod(X.__dlpack_device__),
        )

    class Converted:
        def __array__(self, dtype=None, copy=None):
            return -X

    assert_close(np.negative, {"x": Exported()}, Converted())
    assert_close("Neg", {"x": X.astype(">f4")}, memoryview(-X))
    failure_of(assert_close, np.negative, {"x": Exported()}, Exported())


@pytest.mark.parametrize(
    ("got", "words"),
    [
        (X.astype(np.float64), ["wrong dtype: float64, expected float32", "return that dtype"]),
        (X.T, ["wrong shape: [8, 4], expected [4, 8]", "return the shapes"]),
        ((X, X), ["2 outputs, expected 1"]),
    ],
)
def test_a_result_of_the_wrong_form_says_so(got, words):
    message = str(failure_of(assert_close, "Identity", {"x": X}, got))
    assert all(word in message for word in words)


def checking(shapes=SHAPES, kernel=in_float32, op=rms_norm, **options):
    return partial(check_kernel, kernel, op, shapes=shapes, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (partial(assert_close, "Exp", {"y": X}, X), "inputs.x: is missing; Exp takes x"),
        (partial(assert_close, rms_norm, {"x": X, "w": X}, X), "rms_norm takes x, weight"),
        (partial(assert_close, rms_norm, {"x": X, "weight": X.T}, X), "don't fit rms_norm"),
        (partial(assert_close, "Epx", {"x": X}, X), "nearest: Exp"),
        (partial(assert_close, "Exp", [X], X), "inputs: must be a dict"),
        (partial(assert_close, "Exp", {"x": X}, None), "got: must be an array"),
        (partial(assert_close, "Exp", {"x": X}, X.tolist()), "make it an array"),
        (partial(assert_close, "Exp", {"x": X}, X, numeric_model="bfloat16"), "round them"),
        (partial(assert_close, lambda x: None, {"x": X}, X), "returned NoneType"),
        (partial(assert_close, 3, {"x": X}, X), "op: must be an op's name or a function"),
        (checking({"x": "n", "w": "n"}), "unknown input 'w'"),
        (checking({"x": "n"}), "needs weight too"),
        (checking({"x": "rows width", "weight": "rows"}), "with x [3, 5], weight [3]"),
        (checking({"x": "rows width", "weight": "other"}), "one name to those that must be equal"),
        (checking({"x": "... n", "weight": "n"}), "'...' is no axis"),
        (checking({"x": "99999 99999", "weight": "n"}), "past the limit"),
        (checking({"x": "real: n", "weight": "n"}), "unknown dtype 'real'"),
        (checking("rows width"), "must name each input"),
        (checking(None, op=lambda x, weight: x @ weight), "shapes don't fit"),
        (checking(kernel=lambda x, w: x), "it takes (x, w), and rms_norm calls it with"),
        (checking(kernel=lambda x, weight: None), "the kernel's result: must be an array"),
        (checking(kernel="Exp"), "kernel: must be a function"),
        (checking(None, lambda x: x, "Transpose"), "keywords x, perm"),
        (checking({"x": "a b"}, op="Transpose"), "its attribute perm needs a default"),
        (checking(None, op="Exp", dtypes=["int32"]), "Exp takes float32, and not int32"),
        (checking(dtypes=["half"]), "unknown dtype 'half'"),
        (checking(dtypes=[]), "dtypes: is empty"),
        (checking(sizes={"depth": [2]}), "unknown axis 'depth'"),
        (checking(sizes={"width": [0]}), "whole numbers above 0"),
        (checking(sizes={"width": [2**30]}), "past the limit"),
        (checking(sizes=[64]), "must name each axis"),
        (checking(examples=0), "at least 1"),
    ],
)
def test_bad_input_says_which_and_how_to_mend_it(call, words):
    with pytest.raises(UsageError) as refusal:
        call()
    assert words in str(refusal.value) and "\n" not in str(refusal.value)


@QUICK
@given(cases("Sum"))
def test_the_strategy_gives_cases_that_can_be_judged(case):
    inputs, attrs = case
    assert_close("Sum", inputs, kernelproof.evaluate("Sum", inputs, attrs), attrs)


def test_the_strategy_shrinks_shapes_and_values():
    def is_long_and_large(case):
        x = case[0]["x"]
        return x.size >= 3 and bool((x > 10).any())

    # Hypothesis draws on the constants of whatever is imported, and one search may stop early.
    longer = settings(QUICK, max_examples=500)
    found = (
        find(cases("Abs"), is_long_and_large, settings=longer, random=Random(seed))
        for seed in range(6)
    )
    inputs, attrs = min(found, key=lambda case: case[0]["x"].size)
    assert inputs["x"].size == 3 and attrs == {}
    assert len(set(inputs["x"].ravel().tolist()) - {0}) == 1


def test_the_guides_examples_pass():
    words = [sys.executable, "-m", "pytest", "-q", "--noconftest", ROOT / "examples/kernels"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0 and "4 passed" in done.stdout, done.stdout


def test_the_guides_snippets_run():
    def my_softmax(input, axis):
        powers = np.exp(input - input.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)

    names = {"my_rms_norm": in_float32, "my_softmax": my_softmax}
    names["given"] = lambda strategy: lambda test: QUICK(given(strategy)(test))
    guide = (ROOT / "docs/kernels.md").read_text()
    for snippet in re.findall(r"```python\n(.*?)```", guide, re.DOTALL):
        if "def test_" in snippet:
            exec(snippet, names)
    names["test_my_kernel"]()
    with np.errstate(all="ignore"):
        names["test_softmax"]()
