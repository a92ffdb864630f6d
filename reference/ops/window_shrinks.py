"""Shrinking a windowed call, whose shapes and attributes have to change together."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ...core.errors import InvalidCall
from ..shared.windows import output_sizes
from .window_attributes import channels_last, from_channels_last, in_format, per_axis, windows_of

_IMAGES = ("x", "input")
_RESULTS = ("dy", "output")
_OPERANDS = ("bias", "preluActivationWeights")


@dataclass(frozen=True)
class _Plan:
    """The sizes that all of a call's shapes follow from: batch, image, channels, taps, filters."""

    extents: tuple[int, ...]
    attrs: Mapping[str, Any]

    @property
    def rank(self) -> int:
        return (len(self.extents) - 3) // 2

    def resized(self, sizes: Mapping[int, int]) -> "_Plan":
        return _Plan(tuple(sizes.get(i, n) for i, n in enumerate(self.extents)), self.attrs)

    def setting(self, **attrs: Any) -> "_Plan":
        return _Plan(self.extents, {**self.attrs, **attrs})


def image_shape(case: Case) -> Shape:
    """Return the image's shape in the case's data format."""
    held = [case.inputs[name].shape for name in _IMAGES if name in case.inputs]
    return held[0] if held else tuple(case.attrs["inputShape"])


def weights_shape(case: Case) -> Shape:
    held = case.inputs.get("filter")
    return tuple(case.attrs.get("filterShape", ())) if held is None else held.shape


def _plan_of(case: Case) -> _Plan:
    image, weights = image_shape(case), weights_shape(case)
    if case.attrs.get("dataFormat") == "NCHW":
        image = (image[0], *image[2:], image[1])
    rank = len(image) - 2
    taps = weights[:rank] or per_axis(case.attrs["filterSize"], rank, "filterSize")
    return _Plan((*image, *taps, weights[-1] if len(weights) == rank + 2 else 1), case.attrs)


def _smaller_plans(plan: _Plan) -> Iterator[_Plan]:
    rank, extents = plan.rank, plan.extents
    for reduce in (lambda n: 1, lambda n: n // 2, lambda n: n - 1):
        yield from (plan.resized({i: reduce(n)}) for i, n in enumerate(extents) if n > 1)
    strides = per_axis(plan.attrs["strides"], rank, "strides")
    dilations = per_axis(plan.attrs.get("dilations", 1), rank, "dilations")
    spatial = range(1, rank + 1)
    for axes in (*([axis] for axis in spatial), spatial):
        taps = [axis + rank + 1 for axis in axes]
        yield plan.resized(dict.fromkeys((*axes, *taps), 1))
        yield plan.resized({i: extents[i] - 1 for i in taps})
        yield plan.resized({i: max(extents[i] // 2, 1) for i in (*axes, *taps)})
        yield plan.resized({i: extents[i] - strides[i - 1] for i in axes})
        yield plan.resized(
            {i: extents[i] - dilations[i - 1] for i in axes} | {i: extents[i] - 1 for i in taps}
        )
    yield from _simpler_attributes(plan)


def _simpler_attributes(plan: _Plan) -> Iterator[_Plan]:
    attrs, pad = plan.attrs, plan.attrs["pad"]
    unrounded = plan.setting(dimRoundingMode=None) if attrs.get("dimRoundingMode") else plan
    yield unrounded
    yield unrounded.setting(pad="valid")
    if not isinstance(pad, str):
        yield unrounded.setting(pad="same")
    if isinstance(pad, int):
        yield plan.setting(pad=pad - 1)
    if isinstance(pad, int) and plan.rank == 2:
        padded = in_format((0, pad, pad, 0), attrs.get("dataFormat", "NHWC"))
        yield plan.setting(pad=[[cells, cells] for cells in padded])
    if isinstance(pad, list):
        for axis, side in np.argwhere(pad):
            narrower = [list(pair) for pair in pad]
            narrower[axis][side] -= 1
            yield plan.setting(pad=narrower)
    if attrs.get("dataFormat") == "NCHW":
        moved = [pad[0], *pad[2:], pad[1]] if isinstance(pad, list) else pad
        yield plan.setting(dataFormat="NHWC", pad=moved)
    for name in ("strides", "dilations"):
        steps = per_axis(attrs.get(name, 1), plan.rank, name)
        if max(steps) > 1:
            yield plan.setting(**{name: 1})
            yield plan.setting(**{name: [max(step - 1, 1) for step in steps]})
            for axis in range(plan.rank):
                lower = [*steps[:axis], max(steps[axis] - 1, 1), *steps[axis + 1 :]]
                yield plan.setting(**{name: lower})


def _fitted(x: Array, shape: Shape, from_end: bool) -> Array:
    """Return `x` cut down to `shape`, or repeated up to it."""
    if not x.size:
        return np.ones(shape, x.dtype)
    for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
        x = x.take(np.arange(new) + (old - new if from_end else 0), axis, mode="wrap")
    return x


def _rebuilt(case: Case, plan: _Plan, from_end: bool) -> Case:
    rank, attrs = plan.rank, dict(plan.attrs)
    image, (*taps, filters) = plan.extents[: rank + 2], plan.extents[rank + 2 :]
    old_format, new_format = (a.get("dataFormat", "NHWC") for a in (case.attrs, attrs))
    settings = attrs.get("dilations", 1), attrs.get("dimRoundingMode"), new_format
    windows = windows_of(image[1:-1], taps, attrs["strides"], attrs["pad"], *settings)
    weights = (*taps, image[-1], filters)[: len(weights_shape(case))]
    mixes = len(weights) == rank + 2 and "Depthwise" not in case.op
    result = (image[0], *output_sizes(windows), filters if mixes else filters * image[-1])
    inputs = {}
    for name, x in case.inputs.items():
        if name in _OPERANDS:
            sizes = zip(x.shape, result[len(result) - x.ndim :], strict=True)
            inputs[name] = _fitted(x, tuple(1 if n == 1 else full for n, full in sizes), from_end)
        elif name == "filter":
            inputs[name] = _fitted(x, weights, from_end)
        else:
            x = _fitted(
                channels_last(x, old_format), result if name in _RESULTS else image, from_end
            )
            inputs[name] = np.ascontiguousarray(from_channels_last(x, new_format))
    shapes = {
        "inputShape": in_format(image, new_format),
        "filterShape": weights,
        "filterSize": taps,
    }
    attrs |= {name: list(shape) for name, shape in shapes.items() if name in attrs}
    if taps == list(_plan_of(case).extents[rank + 2 : -1]) and "filterSize" in attrs:
        attrs["filterSize"] = case.attrs["filterSize"]
    return Case(case.op, inputs, attrs)


def window_shrinks(case: Case) -> Iterator[Case]:
    plan = _plan_of(case)
    seen = [plan]
    for smaller in _smaller_plans(plan):
        if smaller in seen or min(smaller.extents) < min(*plan.extents, 1):
            continue
        seen.append(smaller)
        for from_end in (False, True) if smaller.extents != plan.extents else (False,):
            try:
                yield _rebuilt(case, smaller, from_end)
            except InvalidCall:
                break


def with_derived(
    shrinks: Callable[[Case], Iterator[Case]], source: str, derive: Callable[[Case], Case]
) -> Callable[[Case], Iterator[Case]]:
    """Wrap the shrinks of a gradient op, so that `derive` recomputes its forward result."""

    def simpler_values(case: Case) -> Iterator[Case]:
        x = case.inputs[source]
        tame = np.clip(np.nan_to_num(x), -8, 8)
        ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape) + 1
        for simpler in (np.ones_like(x), ranks, np.round(tame), tame, np.abs(x), np.round(x)):
            if not np.array_equal(simpler, x, equal_nan=True):
                yield case.with_inputs({source: np.asarray(simpler, x.dtype)})

    def moves(case: Case) -> Iterator[Case]:
        for move in (shrinks, simpler_values):
            for smaller in move(case):
                try:
                    with np.errstate(all="ignore"):
                        derived = derive(smaller)
                except InvalidCall:
                    continue
                yield derived

    return moves
