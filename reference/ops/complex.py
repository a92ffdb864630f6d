"""Complex numbers and the discrete Fourier transform."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core import Array, Case
from ..bounds import ULP, Arithmetic, Bounded, function
from ..drawing import Call, Draw, Theme
from ..op import op, require
from ..shared.resampling import coordinate_error

COMPLEX = ("complex64",)


def parts(fp: Arithmetic, z: Array) -> list[Bounded]:
    """The real and imaginary parts. A subnormal one may be flushed, whatever the other is."""
    wide = z.astype(np.complex128)
    return [
        Bounded(part, fp.dtype, np.where(np.abs(part) < fp.tiny, np.abs(part), 0.0))
        for part in (wide.real, wide.imag)
    ]


def joined(real: Bounded, imag: Bounded) -> Bounded:
    """A complex result, with the larger of its parts' errors."""
    value = np.stack([real.value, imag.value], axis=-1).view(np.complex128)[..., 0]
    return Bounded(value, "complex64", np.maximum(real.error, imag.error))


@op("Complex", lambda draw: Call(dict.fromkeys(("real", "imag"), draw.tensor(draw.shape()))))
def from_parts(real: Array, imag: Array) -> Array:
    require(real.shape == imag.shape, "inputs.imag: must have the shape of real")
    require(real.dtype == imag.dtype, "inputs.imag.dtype: must be float32")
    return np.stack([real, imag], axis=-1).view(np.complex64)[..., 0]


@op("Real", lambda draw: Call({"input": draw.tensor(draw.shape())}), COMPLEX)
def real_part(input: Array) -> Array:
    return input.real


@op("Imag", lambda draw: Call({"input": draw.tensor(draw.shape())}), COMPLEX)
def imaginary_part(input: Array) -> Array:
    return input.imag


@op(
    "ComplexAbs",
    lambda draw: Call({"x": draw.tensor(draw.shape())}),
    COMPLEX,
    bound="inherited from M·sqrt(1 + (m/M)²), which doesn't overflow before its result does",
)
def modulus(fp: Arithmetic, x: Array) -> Bounded:
    real, imag = parts(fp, x)
    value = np.hypot(real.value, imag.value)
    root, division = function(fp, "sqrt", 1.0).error, fp.numerics.functions["div"].ulps * ULP
    result = fp.result(value, real.error + imag.error, relative=root + division + 3 * fp.u)
    result = result.leave_open("the modulus of an infinity and NaN", np.isinf(x) & np.isnan(x))
    extreme = (value > 2.0**126) & (not fp.numerics.full_range)
    return result.leave_open("divisor outside the shader's range", extreme)


def _fourier_calls(draw: Draw) -> Call:
    shape = draw.shape(1, limit=1030 if draw.theme is Theme.LONG else 130)
    if draw.theme is Theme.LONG or draw.flag():
        shape = tuple(sorted(shape))
    if draw.one_in(4) and math.prod(shape[:-1]) <= 8:
        shape = (*shape[:-1], draw.pick(2, 4, 6, 8, 16, 32))  # where fast algorithms apply
    return Call({"input": draw.tensor(shape)})


def _fourier_traits(case: Case) -> Iterator[str]:
    if case.inputs["input"].shape[-1].bit_count() > 1:
        yield "not-a-power-of-two"


def _fourier(fp: Arithmetic, x: Array, inverse: bool) -> Bounded:
    """Return a Fourier transform, bounded as a direct sum of n terms or log2(n) stages.

    Term j of output k carries the error of 2n roundings, that of a sine and a cosine for each
    stage, and that of its angle, 2π·j·k/n, which a direct sum may round before reducing it.
    """
    require(x.ndim, "inputs.input: must have at least one axis")
    if not x.size:
        return Bounded.exact(x)
    length, finite = x.shape[-1], np.isfinite(x)
    wide = np.where(finite, x, 0).astype(np.complex128)
    sizes, places = np.abs(wide.real) + np.abs(wide.imag), np.arange(length)
    total = sizes.sum(axis=-1, keepdims=True)
    roots = 2 * function(fp, "cos", 0.0).error * max((length - 1).bit_length(), 1)
    angles = (sizes @ places)[..., None] * places * (2 * math.pi / length)
    error = total * (fp.gamma(2 * length + 2) + roots) + angles * (coordinate_error(fp) + fp.u)
    if inverse:
        error = (error + total * coordinate_error(fp)) / length
    value = np.fft.ifft(wide) if inverse else np.fft.fft(wide)
    spoiled = ~finite.all(axis=-1, keepdims=True)
    value = np.where(spoiled, complex(np.nan, np.nan), value)
    # Algorithms for awkward lengths convolve, which makes intermediates n times as large.
    result = Bounded(value, "complex64", error + 4 * length * fp.underflow)
    result = result.unjudged(2 * length * total > fp.largest)
    return result.leave_open("the transform of an infinity or NaN", spoiled)


_BOUND = "a sum of n terms, with the error of their angles, sines and cosines"


_transform = partial(
    op,
    strategy=_fourier_calls,
    dtypes=COMPLEX,
    bound=_BOUND,
    summed=True,
    traits=_fourier_traits,
    stretches=False,
)


@_transform("FFT")
def fourier(fp: Arithmetic, input: Array) -> Bounded:
    return _fourier(fp, input, inverse=False)


@_transform("IFFT")
def inverse_fourier(fp: Arithmetic, input: Array) -> Bounded:
    return _fourier(fp, input, inverse=True)
