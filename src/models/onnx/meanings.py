"""What the names that exporters give to inputs and axes say of them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from ...core import DTYPES
from ..model import Axis, Content, InputSpec
from ..sizes import known_sizes

_AXES = (
    (Axis.TOTAL, r"total|past.*\+|\+.*past"),
    (Axis.LENGTH, r"encoder"),
    (Axis.PAST, r"past|cache"),
    (Axis.BATCH, r"batch|^bs$"),
    (Axis.SAMPLES, r"samples"),
    (Axis.SIDE, r"height|width|^[hw]$"),
    (Axis.LENGTH, r"seq|len|time|frames|tokens"),
)
_CACHE = r"past|(key|value|kv|^k|^v)_?cache|cache_(key|value|k|v)"
_STATE = r"state|^(h|c)(x|0|n|_0|_in)?$|hidden"
_AUDIO = r"audio|wav|speech|input_values|signal|pcm"
_INTEGERS = (
    (Content.POSITIONS, r"position"),
    (Content.LENGTHS, r"(^|_)len(s|gth|gths)?$"),
    (Content.SAMPLE_RATE, r"^sr$|sampl(e|ing)_?rate"),
)


def with_meanings(specs: Sequence[InputSpec], *, pads: bool) -> list[InputSpec]:
    """Return the inputs with their contents and axes. Without `pads` a mask hides nothing."""
    specs = [replace(spec, content=_content(spec, pads)) for spec in specs]
    has_rate = any(spec.content is Content.SAMPLE_RATE for spec in specs)
    specs = [replace(spec, axes=_axes(spec, has_rate)) for spec in specs]
    if not any(Axis.PAST in spec.axes for spec in specs):
        return specs
    return [_over_the_cache(spec, specs) for spec in specs]


def is_cache(name: str) -> bool:
    return _has(_CACHE, name)


def _has(pattern: str, name: str) -> bool:
    return bool(re.search(pattern, name.lower()))


def _content(spec: InputSpec, pads: bool) -> Content | None:
    row, rank = DTYPES.get(spec.dtype), len(spec.shape or ())
    if row is None or row.is_string:
        return None
    if _has("use_cache", spec.name):
        return Content.USES_CACHE
    if _has("mask", spec.name) and not spec.categories:
        return Content.MASK if pads else Content.FULL_MASK
    if row.is_inexact:
        is_factor = rank < 2 and _has("scale|speed|temperature|sigma", spec.name)
        return Content.FACTORS if is_factor else None
    return next((content for content, pattern in _INTEGERS if _has(pattern, spec.name)), None)


def _axes(spec: InputSpec, has_rate: bool) -> tuple[Axis | None, ...]:
    axes = [
        next((axis for axis, pattern in _AXES if _has(pattern, name)), None)
        for name in spec.axis_names
    ]
    free = [place for place, size in enumerate(spec.shape or ()) if size is None]
    if is_cache(spec.name):  # the size of its heads may be free, and is no length
        for place in [place for place in free if known_sizes(spec)[place]]:
            axes[place] = None
            free.remove(place)
    is_float = spec.dtype in DTYPES and DTYPES[spec.dtype].is_float
    if not free or not is_float or axes[free[-1]] is Axis.BATCH:
        return tuple(axes)
    last = free[-1]
    if is_cache(spec.name) and len(axes) >= 3 and last:
        axes[last] = Axis.LENGTH if _has("encoder|cross", spec.name) else Axis.PAST
    elif _has(_STATE, spec.name) and len(axes) == 3 and free == [1] and not axes[1]:
        axes[1] = Axis.BATCH  # a recurrent layer's state has its layers first
    elif (has_rate or _has(_AUDIO, spec.name)) and len(axes) <= 3 and last == len(axes) - 1:
        is_spectrum = len(axes) == 3 and spec.shape and (spec.shape[1] or 1) > 2
        axes[last] = Axis.LENGTH if is_spectrum else Axis.SAMPLES
    return tuple(axes)


def _over_the_cache(spec: InputSpec, specs: Sequence[InputSpec]) -> InputSpec:
    """Make a decoder's mask cover its cache and its new tokens, whatever its axis is called."""
    is_mask = spec.content in (Content.MASK, Content.FULL_MASK)
    if not is_mask or not spec.axes or _has("encoder", spec.name):
        return spec
    name = spec.axis_names[-1]
    if name and any(name in other.axis_names for other in specs if other is not spec):
        return spec
    return replace(spec, axes=(*spec.axes[:-1], Axis.TOTAL))
