"""The bound of DFT and STFT, on each algorithm in float32 and on wrong answers."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op


def passes(name, got, attrs=None, **inputs):
    op = get_op(f"onnx.{name}")
    expected = Expectation.of(op, op.complete(Case(op.name, inputs, attrs or {})))
    return expected.judge([parts(got) if np.iscomplexobj(got) else got]).mismatch is None


def parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def roots(numerators, n):
    """exp(−πi·numerators/n), from float32 angles that aren't reduced."""
    return np.exp(-1j * (np.float32(np.pi) * numerators.astype(np.float32) / np.float32(n)))


def direct(x):
    places = np.arange(x.size)
    return (roots(2 * np.outer(places, places), x.size) * x).cumsum(1)[:, -1]


def bluestein(x):
    n, padded = x.size, 1 << (2 * x.size - 2).bit_length()
    chirp = roots(np.arange(n) ** 2, n)
    kernel = np.concatenate([chirp, np.zeros(padded - 2 * n + 1, x.dtype), chirp[:0:-1]]).conj()
    return chirp * np.fft.ifft(np.fft.fft(x * chirp, padded) * np.fft.fft(kernel))[:n]


@pytest.mark.parametrize("n", [3, 20, 257, 1000])
@pytest.mark.parametrize("algorithm", [direct, np.fft.fft, bluestein])
def test_every_algorithm_passes_but_not_with_the_wrong_sign(algorithm, n):
    noise = np.random.default_rng(n).normal(size=(n, 2)) @ [1, 1j]
    for x in map(np.complex64, (noise, np.eye(n)[1], np.ones(n) + np.eye(n)[1] * n)):
        assert algorithm(x).dtype == np.complex64
        assert passes("DFT", algorithm(x), input=parts(x))
        assert not passes("DFT", algorithm(x.conj()).conj(), input=parts(x))


def test_a_short_half_spectrum_is_padded_before_it_is_mirrored():
    call = {"input": np.ones((2, 2), np.float32), "dft_length": np.array(4)}
    attrs = {"inverse": 1, "onesided": 1}
    assert passes("DFT", np.float32([[0.75], [-0.25], [-0.25], [0.75]]), attrs, **call)
    assert not passes("DFT", np.float32([[0.5], [0], [0], [0.5]]), attrs, **call)


def test_a_long_stft_needs_its_window_and_float32():
    signal = np.random.default_rng(0).normal(size=(1, 30_000, 1)).astype(np.float32)
    window = np.hanning(20).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(signal[..., 0], 20, axis=1)[:, ::5]
    call = {"signal": signal, "frame_step": np.array(5), "window": window}
    right = parts(np.fft.rfft(frames * window))
    assert passes("STFT", right, **call)
    assert not passes("STFT", np.fft.rfft(frames), **call)
    assert not passes("STFT", right.astype(np.float16).astype(np.float32), **call)
