"""The discrete Fourier transform, of a whole signal or frame by frame."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...core import Array, Case
from ..bounds import Arithmetic, Bounded, function
from ..drawing import Call, Draw, Theme, between, mostly
from ..op import op, require, require_shape
from ..signature import Indices
from .common import (
    Flag,
    counted,
    draw_flag,
    fixed,
    in_dtype,
    not_scalar,
    require_dtype,
    require_like,
    single,
)
from .dtypes import FLOATS, draw_index_dtype


def _error(fp: Arithmetic, sizes: Array, bins: int) -> Array:
    """Bound the first `bins` outputs of a transform of n numbers x with these sizes.

    A stage of an FFT loses η = μ + gamma(4)·(√2 + μ), where μ is the error of a root of unity
    (Higham, Accuracy and Stability of Numerical Algorithms, theorem 24.2). One path leads from each
    input to each output, so that is a share of Σ|x|. Packing a real signal adds a stage and a
    factor √2. A direct sum, or the stages of any larger radix, add gamma(2n + 2).

    For other lengths than powers of two, Bluestein's method convolves x with a chirp of 2n terms.
    By the same theorem and Cauchy-Schwarz, each of its three FFTs adds stages·η·√(2n)·‖x‖₂.

    As in the core op FFT, an angle may be rounded before it is reduced: 2π·jk/n in a direct sum,
    and in the chirps π·(j² + k² + (k − j)²)/n, which is at most 2π·(j² + k²)/n.
    """
    n = sizes.shape[-1]
    places, total = np.arange(n, dtype=np.float64), sizes.sum(-1, keepdims=True)
    trigonometry = fp if fp.dtype == "float64" else in_dtype(fp, "float32")
    root = math.sqrt(2) * function(trigonometry, "cos", 0.0).error + fp.u
    stage, stages = root + 4 * fp.u * (math.sqrt(2) + root), (n - 1).bit_length()
    turn = 2 * math.pi / n * (fp.numerics.functions["div"].ulps + 2) * fp.ulp
    error = total * (np.expm1(math.sqrt(2) * (stages + 1) * stage) + fp.gamma(2 * n + 2))
    error = error + turn * (sizes @ places)[..., None] * places[:bins]
    if n.bit_count() > 1:
        norm = np.sqrt(2 * n * np.square(sizes).sum(-1, keepdims=True))
        chirps = turn * ((sizes @ places**2)[..., None] + total * places[:bins] ** 2)
        # Its FFTs are up to 4n long, and it has three products besides.
        error = np.maximum(error, norm * np.expm1(3 * (stages + 2) * stage) + chirps)
    # Bluestein's intermediates are up to 8n² times as large, before the last FFT is scaled.
    overflows = total * (8 * n * n if n.bit_count() > 1 else 2) > fp.largest
    return np.where(overflows, np.inf, error + 4 * n * fp.underflow)


def _transform(fp: Arithmetic, x: Array, length: int, inverse: int, onesided: int) -> Bounded:
    """Transform `x`, of shape [..., samples, 1 or 2], after cutting or padding it to `length`."""
    to_real = inverse and onesided
    x = x[..., : length // 2 + 1 if to_real else length, :].astype(np.float64)
    spoiled = ~np.isfinite(x).all(axis=(-2, -1), keepdims=True)
    signal = np.zeros((*x.shape[:-2], length), np.complex128)
    signal[..., : x.shape[-2]] = np.where(spoiled, 0, x) @ np.array([1, 1j])[: x.shape[-1]]
    sizes, places = np.abs(signal), np.arange(length)
    if to_real:
        value = np.fft.irfft(signal, length)[..., None]
        sizes = sizes[..., np.minimum(places, length - places)]
    else:
        whole = np.fft.ifft(signal) if inverse else np.fft.fft(signal)
        value = np.stack([whole.real, whole.imag], -1)[
            ..., : length // 2 + 1 if onesided else None, :
        ]
    working = in_dtype(fp, "float32") if fp.accumulator_u < fp.u else fp
    error = _error(working, sizes, value.shape[-2])[..., None]
    if inverse:
        scaled = working.div(Bounded(value * length, working.dtype, error), length)
        value, error = (value if fp.is_worst_case else scaled.value), scaled.errors
    result = Bounded(np.where(spoiled, np.nan, value), fp.dtype, fp.result(value, error).error)
    return result.leave_open("the transform of an infinity or NaN", spoiled)


def _integer(name: str, tensor: Array | None, default: int) -> int:
    if tensor is None:
        return default
    require_dtype(name, tensor, "int64", "int32")
    return int(single(name, tensor))


def _dft_calls(draw: Draw) -> Call:
    shape = list(draw.shape(1, 4, limit=1030 if draw.theme is Theme.LONG else 260))
    if draw.theme is Theme.MODEL:
        shape = [draw.pick(1, 2), draw.pick(20, 33), draw.pick(256, 400, 512)]
    axis = draw.pick(len(shape) - 1, draw.integer(0, len(shape) - 1), shape.index(max(shape)))
    shape[axis] = draw.pick(shape[axis], shape[axis], 2 ** draw.integer(1, 4)) or 3
    inverse, onesided = draw_flag(draw), int(draw.one_in(3))
    parts = 1 + (inverse if onesided else draw_flag(draw))
    inputs, size = {"input": draw.tensor((*shape, parts))}, shape[axis]
    if draw.one_in(3) or (inverse and onesided and size == 1):
        length = draw.pick(size, size + 3, 2 * size - 1, (size + 1) // 2, 1 << size.bit_length())
        inputs["dft_length"] = fixed(length, draw_index_dtype(draw))
    if axis < len(shape) - 1 or draw.flag():
        inputs["axis"] = fixed(axis - len(shape) - 1 if draw.one_in(3) else axis)
    return Call(inputs, {"inverse": inverse, "onesided": onesided})


def _dft_extent(
    input: Array, dft_length: Array | None, axis: Array | None, to_real: bool
) -> tuple[int, int]:
    """Return the axis, counted from the front, and the length of the transform."""
    require(input.ndim > 1 and input.shape[-1] in (1, 2), "inputs.input: must end in 1 or 2 parts")
    (along,) = counted("inputs.axis", [_integer("axis", axis, -2)], input.ndim)
    require(along < input.ndim - 1, "inputs.axis: must not be the axis of the parts")
    size = input.shape[along]
    length = _integer("dft_length", dft_length, 2 * (size - 1) if to_real else size)
    require(size and length > 0, "inputs: the signal and its transform must not be empty")
    return along, length


def _length_traits(signal: Array, length: int) -> Iterator[str]:
    if signal.shape[-1] == 2:
        yield "complex"
    if length.bit_count() > 1:
        yield "not-a-power-of-two"


def _dft_traits(case: Case) -> Iterator[str]:
    x, given = case.inputs["input"], case.inputs.get
    _, length = _dft_extent(x, given("dft_length"), given("axis"), all(case.attrs.values()))
    return _length_traits(x, length)


_DETAILS: dict[str, Any] = {
    "stretches": False,
    "bound": "the larger of a direct sum's with an FFT's stages, and Bluestein's",
    "summed": True,
    "model_sized": 3,
}


@op(
    "onnx.DFT",
    _dft_calls,
    FLOATS,
    traits=_dft_traits,
    nonstandard=not_scalar("dft_length", "axis"),
    **_DETAILS,
)
def dft(
    fp: Arithmetic,
    input: Array,
    dft_length: Indices | None = None,
    axis: Indices | None = None,
    *,
    inverse: Flag = 0,
    onesided: Flag = 0,
) -> Bounded:
    if axis is not None:
        require_dtype("axis", axis, "int64")
    along, length = _dft_extent(input, dft_length, axis, bool(inverse and onesided))
    fits = not onesided or input.shape[-1] == 1 + inverse
    require(fits, "attrs.onesided: needs a real input, or a complex one for the inverse")
    x = np.moveaxis(input, along, -2)
    bins = length // 2 + 1 if onesided and not inverse else length
    require_shape((*x.shape[:-2], bins, 1 if onesided and inverse else 2), "inputs.dft_length")
    return _transform(fp, x, length, inverse, onesided).moved(lambda y: np.moveaxis(y, -2, along))


def _stft_calls(draw: Draw) -> Call:
    batch, frames, length = draw.sizes(3, limit=520)
    if draw.theme is Theme.MODEL:
        batch, frames, length = 1, draw.pick(50, 101), draw.pick(20, 256, 400, 512)
    length = draw.pick(length, length, 2 ** draw.integer(1, 4)) or 3
    step = draw.pick(1, length, length + 1, (length + 1) // 2, (length + 3) // 4)
    samples = length + max(frames - 1, 0) * step + draw.integer(0, step - 1)
    onesided, dtype = draw.pick(1, 1, 0), draw_index_dtype(draw)
    parts = 1 if onesided else draw.pick(1, 2)
    inputs = {"signal": draw.tensor((batch, samples, parts)), "frame_step": fixed(step, dtype)}
    given = draw.pick("window", "window", "both", "both", "length", "length", "neither")
    if given in ("window", "both"):
        inputs["window"] = draw.tensor((length,), mostly(between(0, 1)))
    if given in ("length", "both") or (given == "neither" and samples > 1030):
        inputs["frame_length"] = fixed(length, dtype)
    return Call(inputs, {"onesided": onesided})


def _frame_length(signal: Array, window: Array | None, frame_length: Array | None) -> int:
    return _integer(
        "frame_length", frame_length, signal.shape[1] if window is None else window.size
    )


def _stft_traits(case: Case) -> Iterator[str]:
    signal, window = case.inputs["signal"], case.inputs.get("window")
    return _length_traits(signal, _frame_length(signal, window, case.inputs.get("frame_length")))


def _is_nonstandard(case: Case) -> bool:
    return case.inputs["signal"].ndim != 3 or not_scalar("frame_step", "frame_length")(case)


@op("onnx.STFT", _stft_calls, FLOATS, traits=_stft_traits, nonstandard=_is_nonstandard, **_DETAILS)
def stft(
    fp: Arithmetic,
    signal: Array,
    frame_step: Indices,
    window: Array | None = None,
    frame_length: Indices | None = None,
    *,
    onesided: Flag = 1,
) -> Bounded:
    if signal.ndim == 2:  # as PyTorch exports a real signal, and runtimes take it
        signal = signal[..., None]
    parts = (1,) if onesided else (1, 2)
    fits = signal.ndim == 3 and signal.shape[2] in parts
    require(fits, "inputs.signal: must be [batch, samples, 1], or end in 2 if it is two-sided")
    require_like(signal, window=window)
    require_like(frame_step, frame_length=frame_length)
    step, length = (
        _integer("frame_step", frame_step, 0),
        _frame_length(signal, window, frame_length),
    )
    require(step > 0, "inputs.frame_step: must be positive")
    require(0 < length <= signal.shape[1], "inputs: a frame must fit in the signal")
    require(window is None or window.shape == (length,), "inputs.window: must be a frame long")
    starts = np.arange(0, signal.shape[1] - length + 1, step)
    require_shape((len(signal), starts.size, length // 2 + 1 if onesided else length, 2))
    frames = signal[:, starts[:, None] + np.arange(length)].astype(np.float64)
    if window is None:
        return _transform(fp, frames, length, 0, onesided)
    windowed = fp.mul(Bounded(frames, fp.dtype), window[:, None])
    rounding = windowed.errors.sum(axis=(-2, -1), keepdims=True)
    return _transform(fp, windowed.value, length, 0, onesided).widened(rounding)
