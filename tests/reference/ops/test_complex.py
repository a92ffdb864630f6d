"""The bounds of complex arithmetic and the Fourier transform."""

import numpy as np
import pytest
from judging import f32, outcome


@pytest.mark.parametrize("length", [5, 64])
@pytest.mark.parametrize(("roots", "result"), [(np.float32, "pass"), (np.float16, "value")])
def test_fourier_bound_allows_a_direct_float32_sum_and_no_less(length, roots, result):
    x = f32(np.random.default_rng(0).normal(size=(4, 2 * length))).view(np.complex64)
    places = np.arange(length, dtype=np.float32)
    angles = np.outer(places, places * np.float32(-2 * np.pi / length)).astype(roots)
    matrix = (np.cos(angles) + 1j * np.sin(angles)).astype(np.complex64)
    assert outcome("FFT", {"input": x}, {}, x @ matrix) == result


def test_a_modulus_must_not_overflow_before_its_result_does():
    inputs = {"x": np.array([3e30 + 4e30j], np.complex64)}
    assert outcome("ComplexAbs", inputs, {}, f32([5e30])) == "pass"
    assert outcome("ComplexAbs", inputs, {}, f32([np.inf])) == "value"


def test_a_complex_product_may_cancel():
    a, b = (np.array([z], np.complex64) for z in (1.1 + 1.3j, 1.3 + 1.1j))
    assert outcome("Multiply", {"a": a, "b": b}, {}, a * b + np.float32(1e-7)) == "pass"
    assert outcome("Multiply", {"a": a, "b": b}, {}, a * b + np.float32(1e-5)) == "value"
