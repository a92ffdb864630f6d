"""Drawing the window attributes of TensorFlow.js ops, and naming their traits."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ...core import Shape
from ..drawing import Draw, Theme
from ..drawing.draw import LONG, WIDTHS
from ..shared.layers import draw_layer
from ..shared.windows import Windows, output_sizes, reads_padding
from .window_attributes import (
    Pad,
    PadMode,
    Sizes,
    windows_of,
)

MODES = ("same", "valid")
NUMBERS = ("same", "same", "valid", "number")
EVERY_PAD = ("same", "same", "same", "valid", "valid", "number", "explicit", "explicit")

_MOST_READS = 12_000  # taps that one generated case reads, over all its windows and channels
_MOST_PRODUCTS = 150_000


@dataclass(frozen=True)
class Geometry:
    """A drawn structure. Shapes are channels-last."""

    batch: int
    channels: int
    filters: int
    windows: Windows
    attrs: Mapping[str, Any]

    @property
    def image(self) -> Shape:
        return (self.batch, *(axis.size for axis in self.windows), self.channels)

    def result(self, channels: int) -> Shape:
        return (self.batch, *output_sizes(self.windows), channels)

    def pick(self, *names: str) -> dict[str, Any]:
        return {name: self.attrs[name] for name in names}


def _draw_taps(draw: Draw, rank: int) -> list[int]:
    if draw.theme is Theme.HIGH_RANK:  # the rank is fixed, so this theme draws what models use
        return [draw.pick(1, 2, 3, 3, 3, 5 if rank == 2 else 3)] * rank
    most = 5 if rank == 2 else 3
    match draw.pick("point", "square", "square", "square", "line", "line", "any", "any"):
        case "point":
            return [1] * rank
        case "square":
            return [draw.pick(2, 2, 3, 3, most - 1, most, 7 if rank == 2 else 4)] * rank
        case "line":
            long_axis = draw.integer(0, rank - 1)
            return [draw.pick(2, 3, 4, 5, 7) if axis == long_axis else 1 for axis in range(rank)]
    return [draw.integer(1, most) for _ in range(rank)]


def _draw_steps(draw: Draw, rank: int) -> list[int]:
    """Strides or dilations, of which at least one is likely above 1."""
    if draw.flag():
        return [draw.pick(2, 2, 2, 2, 3, 4)] * rank
    return [draw.pick(1, 2, 2, 3) for _ in range(rank)]


def _draw_extents(draw: Draw, rank: int) -> list[int]:
    """The batch, the spatial sizes, the channels and the filters."""
    theme, largest = draw.theme, 9 if rank == 2 else 5
    if theme is Theme.UNIT:
        return [draw.pick(1, 1, 2, 3) for _ in range(rank + 3)]
    sizes = [draw.integer(1, largest) for _ in range(rank)]
    if theme is Theme.HIGH_RANK:
        sizes = [draw.pick(4, 7, 8, 14, 16, 17) if rank == 2 else 4] * rank
        return [draw.pick(1, 1, 2), *sizes, draw.pick(3, 4, 8, 16), draw.pick(4, 8, 16)]
    if theme is Theme.LOW_RANK:
        return [1, *sizes, draw.pick(1, 1, 2), draw.pick(1, 1, 2)]
    extents = [draw.pick(1, 1, 2, 3), *sizes, draw.integer(1, 5), draw.integer(1, 5)]
    if theme is Theme.WIDTHS:
        extents[draw.pick(-1, -2)] = draw.pick(*WIDTHS[:11])
        extents[draw.pick(-1, -2, -2, -3, 1, 0)] = draw.pick(*WIDTHS[:20])
    elif theme is Theme.LONG:
        extents[draw.pick(-1, -2, -2, -2, -3, 1)] = draw.pick(*LONG[:6])
    return extents


def _draw_pad(draw: Draw, kind: str, spans: list[int], *, within: bool) -> Any:
    """Draw a padding. `within` keeps it narrower than the window, as pooling needs."""
    limits = [min(span - 1, 3) if within else min(span, 3) for span in spans]
    if kind == "number":
        return min(draw.pick(0, 1, 1, 1, 2, 3), *limits)
    if kind == "explicit":
        return [[0, 0], *([draw.integer(0, n), draw.integer(0, n)] for n in limits), [0, 0]]
    return kind


def _written(draw: Draw, values: list[int]) -> Sizes:
    return values[0] if len(set(values)) == 1 and draw.flag() else values


def draw_geometry(
    draw: Draw,
    rank: int,
    pads: Sequence[str],
    *,
    dilate: Literal["never", "unstrided", "freely"] = "never",
    rounding: bool = True,
    pooling: bool = False,
    data_format: str = "NHWC",
) -> Geometry:
    if draw.theme is Theme.MODEL:
        return _model_geometry(draw, dilate != "never", pooling, data_format)
    kind, taps, extents = draw.pick(*pads), _draw_taps(draw, rank), _draw_extents(draw, rank)
    strides, dilations = [1] * rank, [1] * rank
    motion = draw.pick("dense", "dense", "strided", "strided", "strided", "other", "other")
    if motion == "strided" or (motion == "other" and dilate == "freely" and draw.flag()):
        strides = _draw_steps(draw, rank)
    if motion == "other" and dilate != "never":
        dilations = _draw_steps(draw, rank)
    elif motion == "other":
        strides = list(taps) if draw.flag() else _draw_steps(draw, rank)
    if kind == "number" and not draw.one_in(3):  # one number usually goes with a square window
        taps, strides, dilations = ([max(values)] * rank for values in (taps, strides, dilations))
    if draw.one_in(3 if pooling and draw.theme is Theme.LONG else 10):  # a global window
        taps, dilations = [max(size, 1) for size in extents[1:-2]], [1] * rank
        kind = "valid" if math.prod(taps) > 100 else kind
    spans = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    pad = _draw_pad(draw, kind, spans, within=pooling)
    mode = None
    if rounding and not isinstance(pad, str):
        mode = draw.pick(None, None, "floor", "round", "ceil", "ceil")

    least = [1] * (rank + 3)
    for axis, span in enumerate(spans if kind != "same" else (), 1):
        padding = sum(pad[axis]) if kind == "explicit" else 2 * pad if kind == "number" else 0
        least[axis] = max(span - padding, 1)
        if extents[axis] < least[axis]:
            extents[axis] += least[axis] - 1
    if pooling:
        extents[-1] = 1
    _trim(extents, least, math.prod(taps), draw.theme)
    if draw.theme is Theme.EMPTY and draw.flag():
        axis = draw.integer(1, rank) if isinstance(pad, str) and draw.flag() else 0
        extents[axis] = least[axis] - 1
    windows = windows_of(extents[1:-2], taps, strides, pad, dilations, mode)
    if kind == "explicit" and data_format == "NCHW":
        pad = [pad[0], pad[-1], *pad[1:-1]]
    attrs = {"pad": pad, "dimRoundingMode": mode, "dataFormat": data_format}
    attrs |= {"filterSize": _written(draw, taps), "strides": _written(draw, strides)}
    attrs |= {"dilations": _written(draw, dilations)}
    return Geometry(extents[0], extents[-2], extents[-1], windows, attrs)


def _model_geometry(draw: Draw, dilate: bool, pooling: bool, data_format: str) -> Geometry:
    layer = draw_layer(draw, pooling=pooling)
    pad: PadMode = "same" if layer.padded else "valid"
    dilation = layer.dilation if dilate else 1
    windows = windows_of((layer.height, layer.width), layer.taps, layer.stride, pad, dilation)
    attrs: dict[str, Any] = {"pad": pad, "dimRoundingMode": None, "dataFormat": data_format}
    attrs |= {"filterSize": layer.taps, "strides": layer.stride, "dilations": dilation}
    return Geometry(layer.batch, layer.channels, layer.filters, windows, attrs)


def _trim(extents: list[int], least: list[int], taps: int, theme: Theme) -> None:
    """Halve extents until the case is cheap, the largest last: it is the theme's point."""
    special = extents.index(max(extents)) if theme in (Theme.LONG, Theme.WIDTHS) else -1
    allowance = 3 if theme is Theme.HIGH_RANK else 1
    while True:
        places = math.prod(n - low + 1 for n, low in zip(extents[:-1], least, strict=False))
        reads = places * taps / allowance
        if reads <= _MOST_READS and reads * extents[-1] <= _MOST_PRODUCTS:
            return
        spare = [i for i, n in enumerate(extents) if i != special and n > least[i]]
        if not spare:
            return
        axis = max(spare, key=lambda i: extents[i] - least[i])
        extents[axis] = max(extents[axis] // 2, least[axis])


def window_traits(windows: Windows, pad: Pad) -> Iterator[str]:
    if any(axis.taps > 1 for axis in windows):
        yield "window>1"
    if reads_padding(windows):
        yield "padded"
    if isinstance(pad, int):
        yield "pad-number"
        # Not a trait of other calls, since it would stop them shrinking to a single row.
        if len({(axis.span, axis.stride) for axis in windows}) > 1:
            yield "non-square"
    if any(axis.overhang > axis.after for axis in windows):
        yield "rounded-up"
    if not all(output_sizes(windows)):
        yield "no-window-fits"
