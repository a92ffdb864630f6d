"""What the window attributes of TensorFlow.js mean: sizes, padding and data formats."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from ...core import Array, Shape
from ..bounds import Bounded
from ..op import require, require_covered
from ..shared.windows import Padding, Window, Windows, window

Sizes: TypeAlias = int | list[int]  # one for all spatial axes, or one for each
PadMode: TypeAlias = Literal["valid", "same"]
Pad3D: TypeAlias = Literal["valid", "same"] | int
Pad: TypeAlias = Literal["valid", "same"] | int | list[list[int]]
Rounding: TypeAlias = Literal["floor", "round", "ceil"] | None
Format: TypeAlias = Literal["NHWC", "NCHW"]

OWN_PADDING = "A number as `pad`, and `dimRoundingMode`, are TensorFlow.js's own."


def per_axis(value: Sizes, rank: int, name: str) -> list[int]:
    listed = [value] * rank if isinstance(value, int) else value
    require(len(listed) == rank, f"attrs.{name}: must be one number or {rank}")
    return listed


def windows_of(
    sizes: Sequence[int],
    taps: Sizes | Shape,
    strides: Sizes,
    pad: Pad,
    dilations: Sizes = 1,
    rounding: str | None = None,
    data_format: str = "NHWC",
) -> tuple[Window, ...]:
    rank = len(sizes)
    require(rounding in (None, "floor", "round", "ceil"), "attrs.dimRoundingMode: is unknown")
    require(not (rounding and isinstance(pad, str)), "attrs.dimRoundingMode: needs a numeric pad")
    paddings: list[Padding]
    if isinstance(pad, list):
        pairs = [(pair[0], pair[1]) for pair in pad if len(pair) == 2]
        require(len(pairs) == len(pad) == rank + 2, f"attrs.pad: must be {rank + 2} pairs")
        channel = pairs.pop(1 if data_format == "NCHW" else -1)
        require(pairs[0] == channel == (0, 0), "attrs.pad: only spatial axes can be padded")
        paddings = list(pairs[1:])
    elif isinstance(pad, int):
        paddings = [(pad, pad)] * rank
    else:
        paddings = ["same" if pad == "same" else (0, 0)] * rank
    axes = zip(
        sizes,
        per_axis(taps if isinstance(taps, int) else list(taps), rank, "filterSize"),
        per_axis(strides, rank, "strides"),
        per_axis(dilations, rank, "dilations"),
        paddings,
        strict=True,
    )
    windows = tuple(window(*axis, rounding) for axis in axes)
    # TensorFlow defines an empty result for "valid" alone.
    fits = all(axis.before + axis.size + axis.after >= axis.span for axis in windows)
    require(fits or isinstance(pad, str), "attrs.pad: the window must fit in the padded input")
    return windows


def open_if_cropped(result: Bounded, windows: Windows, pad: Pad) -> Bounded:
    """Leave a 3-D result open where "same" padding has strides that skip the last elements.

    TensorFlow documents that the windows then start at the first; its CPU kernels centre them.
    """
    unread = max(axis.size - (axis.outputs - 1) * axis.stride - axis.span for axis in windows)
    cropped = len(windows) == 3 and pad == "same" and unread >= 2
    return result.leave_open('3-D "same" padding with strides that skip the end', cropped)


def require_rank(rank: int, **tensors: Array) -> None:
    for name, tensor in tensors.items():
        require_covered(
            tensor.ndim == rank, f"inputs.{name}: must have rank {rank}, not {tensor.ndim}"
        )
    require(len({x.dtype for x in tensors.values()}) == 1, "inputs: must all have the same dtype")


def in_format(shape: Sequence[int], data_format: str) -> Shape:
    """A channels-last shape in `data_format`."""
    return (shape[0], shape[-1], *shape[1:-1]) if data_format == "NCHW" else tuple(shape)


def channels_last(x: Array, data_format: str) -> Array:
    return x.transpose(0, 2, 3, 1) if data_format == "NCHW" else x


def from_channels_last(x: Array, data_format: str) -> Array:
    return x.transpose(0, 3, 1, 2) if data_format == "NCHW" else x
