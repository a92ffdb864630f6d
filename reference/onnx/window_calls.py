"""The windows of ONNX's convolutions and pools: drawing them, reading them and shrinking them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Bounded
from ..drawing import Draw, Theme
from ..op import require
from ..shared.layers import draw_layer
from ..shared.windows import Padding, Windows, reads_padding, window

AutoPad: TypeAlias = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Sizes: TypeAlias = list[int] | None

_SAME: dict[str, Padding] = {"SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_PER_AXIS = ("kernel_shape", "strides", "dilations", "output_padding", "output_shape")


def channels_last(image: Array) -> Array:
    return image.transpose(0, *range(2, image.ndim), 1)


def channels_first(result: Bounded) -> Bounded:
    return result.moved(lambda image: image.transpose(0, -1, *range(1, image.ndim - 1)))


def window_attrs(
    auto_pad: str, dilations: Sizes, kernel_shape: Sizes, pads: Sizes, strides: Sizes, **more: Any
) -> dict[str, Any]:
    """A reference's attributes by name, as a case has them."""
    shared = {"auto_pad": auto_pad, "dilations": dilations, "kernel_shape": kernel_shape}
    return shared | {"pads": pads, "strides": strides} | more


def per_axis(attrs: Mapping[str, Any], name: str, count: int, default: int) -> list[int]:
    values = [default] * count if attrs.get(name) is None else attrs[name]
    require(len(values) == count, f"attrs.{name}: must have {count} entries")
    require(min(values) >= default, f"attrs.{name}: must be {default} or more")
    return values


def explicit_pads(attrs: Mapping[str, Any], rank: int) -> list[tuple[int, int]]:
    pads = per_axis(attrs, "pads", 2 * rank, 0)
    require(attrs["auto_pad"] == "NOTSET" or not any(pads), "attrs.pads: can't go with auto_pad")
    return list(zip(pads[:rank], pads[rank:], strict=True))


def windows_of(image: Shape, taps: Sequence[int], attrs: Mapping[str, Any]) -> Windows:
    """The windows on an image of shape [batch, channels, *spatial]."""
    rank = len(image) - 2
    require(rank >= 1 and len(taps) == rank, "inputs: the window must fit the spatial axes")
    require(all(image[1:]), "inputs: only the batch may be empty")
    strides, dilations = per_axis(attrs, "strides", rank, 1), per_axis(attrs, "dilations", rank, 1)
    # The specification's formulas for auto_pad give the same sizes with ceil_mode as without.
    rounding = "ceil" if attrs.get("ceil_mode") and attrs["auto_pad"] == "NOTSET" else "floor"
    windows = []
    for *axis, pair in zip(
        image[2:], taps, strides, dilations, explicit_pads(attrs, rank), strict=True
    ):
        size, count, stride, dilation = axis
        one = window(size, count, stride, dilation, _SAME.get(attrs["auto_pad"], pair), rounding)
        require(one.before + size + one.after >= one.span, "inputs: the window is too long")
        # A rounded-up window that would start in the padding is dropped.
        if rounding == "ceil" and (one.outputs - 1) * stride >= size + one.before:
            one = replace(one, outputs=one.outputs - 1)
        windows.append(one)
    return windows


def window_traits(windows: Windows) -> Iterator[str]:
    found = {
        "window>1": any(axis.taps > 1 for axis in windows),
        "padded": reads_padding(windows),
        "rounded-up": any(axis.overhang > axis.after for axis in windows),
        "stride>window": any(axis.stride > axis.span for axis in windows),
    }
    yield from (trait for trait, present in found.items() if present)


@dataclass(frozen=True)
class Geometry:
    batch: int
    channels: int
    filters: int
    sizes: Shape
    taps: Shape
    attrs: dict[str, Any]


def _model_geometry(draw: Draw, pooling: bool) -> Geometry:
    layer = draw_layer(draw, pooling=pooling)
    pad = (layer.taps - 1) * layer.dilation // 2 if layer.padded else 0
    attrs = {"auto_pad": "NOTSET", "pads": [pad] * 4, "strides": [layer.stride] * 2}
    attrs["dilations"] = [layer.dilation] * 2
    sizes, taps = (layer.height, layer.width), (layer.taps, layer.taps)
    return Geometry(layer.batch, layer.channels, layer.filters, sizes, taps, attrs)


def draw_geometry(draw: Draw, *, pooling: bool = False) -> Geometry:
    if draw.theme is Theme.MODEL:
        return _model_geometry(draw, pooling)
    rank = {Theme.LOW_RANK: 1, Theme.HIGH_RANK: 3}.get(draw.theme) or draw.pick(2, 2, 2, 2, 1)
    channels, filters, *outputs = draw.sizes(2 + rank, limit=1100, empty=False)
    batch = 0 if draw.theme is Theme.EMPTY and draw.one_in(3) else draw.pick(1, 1, 2)
    auto_pad = draw.pick("NOTSET", "NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    square = draw.flag()

    def each(*options: int) -> list[int]:
        first = draw.pick(*options)
        return [first if square else draw.pick(*options) for _ in range(rank)]

    small = rank == 3 or channels * filters * math.prod(outputs) > 300
    taps = each(1, 2, 3, 3) if small else each(1, 2, 3, 3, 3, 4, 5, 7)
    strides = each(1, 2, 2, 3) if draw.flag() else None
    dilations = each(1, 2, 2, 3) if draw.one_in(4) and not small else None
    spans = [(n - 1) * d + 1 for n, d in zip(taps, dilations or [1] * rank, strict=True)]
    pads = None
    if auto_pad == "NOTSET" and not draw.one_in(4):
        pads = [n // 2 for n in taps] * 2
        if draw.flag():
            pads = [draw.integer(0, n - 1 if pooling else min(n, 3)) for n in taps * 2]
        if draw.one_in(4):  # some window holds only padding
            place = draw.integer(0, 2 * rank - 1)
            pads[place] = taps[place % rank] + draw.pick(0, 0, 1)
    sizes = []
    for axis, (count, span) in enumerate(zip(outputs, spans, strict=True)):
        stride = strides[axis] if strides else 1
        padding = span - 1 if auto_pad in _SAME else sum((pads or [])[axis::rank])
        sizes.append(max((count - 1) * stride + span - padding + draw.integer(0, stride - 1), 1))
    attrs = {"auto_pad": auto_pad, "pads": pads, "strides": strides, "dilations": dilations}
    return Geometry(batch, channels, filters, tuple(sizes), tuple(taps), attrs)


def window_shrinks(case: Case) -> Iterator[Case]:
    """Drop a spatial axis, or every group but the first."""
    images = {name: x for name, x in case.inputs.items() if name in ("X", "W", "x", "w")}
    image, attrs = next(iter(images.values())), case.attrs
    rank = image.ndim - 2
    for axis in range(rank) if rank > 1 else ():
        fewer = {n: np.delete(attrs[n], axis).tolist() for n in _PER_AXIS if attrs.get(n)}
        if attrs.get("pads"):
            fewer["pads"] = np.delete(attrs["pads"], [axis, axis + rank]).tolist()
        yield case.with_inputs({n: x.take(0, axis + 2) for n, x in images.items()}).with_attrs(
            fewer
        )
    if (groups := attrs.get("group", 1)) > 1:
        others = {n: x for n, x in case.inputs.items() if x.ndim and len(x) >= groups}
        first = {n: x[: len(x) // groups] for n, x in others.items()}
        first[next(iter(images))] = image[:, : image.shape[1] // groups]
        yield case.with_inputs(first).with_attrs({"group": 1})
