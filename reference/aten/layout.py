"""ATen's ops that move elements or create them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, Shape
from ..formulas.tracked import Tracked
from .table import Form, cover_all, covers


def along(x: Any, dim: int, index: Any) -> tuple[Any, ...]:
    """Return the index that selects along one axis."""
    return (*[slice(None)] * (dim % max(x.ndim, 1)), index, ...)


@covers("slice.Tensor", Form.VIEW)
def sliced(x: Array, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Array:
    return np.asarray(x[along(x, dim, slice(start, end, step))])


@covers("expand", Form.VIEW)
def expanded(x: Array, size: Sequence[int], *, implicit: bool = False) -> Array:
    return np.broadcast_to(x, [x.shape[i - len(size)] if n < 0 else n for i, n in enumerate(size)])


@covers("squeeze squeeze.dim squeeze.dims", Form.VIEW)
def squeezed(x: Array, dim: Any = None) -> Array:
    dims = range(x.ndim) if dim is None else np.atleast_1d(dim) if x.ndim else ()
    return x.squeeze(tuple(each for each in dims if x.shape[each] == 1))


@covers("split_with_sizes unsafe_split_with_sizes", Form.VIEW)
def split_into(x: Array, sizes: Sequence[int], dim: int = 0) -> list[Array]:
    return np.split(x, np.cumsum(sizes)[:-1], dim)


@covers("split.Tensor unsafe_split.Tensor", Form.VIEW)
def split(x: Array, size: int, dim: int = 0) -> list[Array]:
    return np.split(x, range(size, x.shape[dim], size or 1), dim)


@covers("unfold", Form.VIEW)
def unfolded(x: Array, dim: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x.reshape(1)[:size]
    return sliced(np.lib.stride_tricks.sliding_window_view(x, size, dim), dim % x.ndim, step=step)


def _offsets(size: Sequence[int], stride: Sequence[int], start: int) -> Array:
    steps = (each * step for each, step in zip(np.indices(size, sparse=True), stride, strict=True))
    return np.broadcast_to(sum(steps, np.array(start)), size)


@covers("as_strided", Form.VIEW)
def strided(
    x: Array,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None = None,
    *,
    stored_as: tuple[Sequence[int], int],
) -> Array:
    """Return elements by their places in memory. `stored_as` has the strides and offset of `x`."""
    own = _offsets(x.shape, *stored_as)
    wanted = _offsets(size, stride, stored_as[1] if storage_offset is None else storage_offset)
    places = np.full(max(own.max(initial=0), wanted.max(initial=0)) + 1, x.size)
    places[own.ravel()] = np.arange(x.size)  # a place outside `x` is an IndexError
    return x.ravel()[places[wanted]]


cover_all(
    Form.VIEW,
    {
        "alias detach lift_fresh": lambda x: x,
        "view _unsafe_view": np.reshape,
        "permute": np.transpose,
        "t": np.transpose,
        "transpose transpose.int": lambda x, a, b: np.swapaxes(x, a, b) if x.ndim else x,
        "unsqueeze": np.expand_dims,
        "select.int": lambda x, dim, index: x[along(x, dim, index)],
        "unbind.int": lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
        "diagonal": lambda x, offset=0, dim1=0, dim2=1: np.diagonal(x, offset, dim1, dim2),
    },
)


def zeros_beside(x: Tracked, shape: Sequence[int]) -> Tracked:
    return Tracked(x.run, np.zeros(shape, x.value.dtype), np.zeros(shape), x.type_name)


def with_part(x: Tracked, index: Any, part: Any) -> Tracked:
    """Return a copy with some elements replaced."""
    copy = Tracked(x.run, x.value.copy(), x.error.copy(), x.type_name)
    copy[index] = part
    return copy


@covers("slice_scatter", Form.EXACT)
def slice_scatter(
    x: Tracked, src: Tracked, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tracked:
    return with_part(x, along(x, dim, slice(start, end, step)), src)


@covers("select_scatter", Form.EXACT)
def select_scatter(x: Tracked, src: Tracked, dim: int, index: int) -> Tracked:
    return with_part(x, along(x, dim, index), src)


@covers("cat", Form.EXACT)
def concatenated(tensors: Sequence[Tracked], dim: int = 0) -> Any:
    return np.concatenate([x for x in tensors if x.shape != (0,)] or tensors, dim)


def _padded(x: Tracked, pad: Sequence[int], mode: str, **filler: Any) -> Any:
    """Pad the last axes, the very last first. A negative width cuts."""
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    if not x.ndim:
        return x
    grown: Any = np.pad(x, np.maximum(widths, 0), mode, **filler)  # type: ignore[call-overload]
    cuts = zip(grown.shape, np.maximum(np.negative(widths), 0), strict=True)
    return grown[tuple(slice(before, size - after) for size, (before, after) in cuts)]


cover_all(
    Form.EXACT,
    {
        "clone _to_copy lift_fresh_copy": lambda x: x,
        "copy fill.Tensor": lambda x, src, non_blocking=False: np.broadcast_to(src, x.shape),
        "stack": lambda tensors, dim=0: np.stack(tensors, dim),
        "flip": lambda x, dims: np.flip(x, dims) if x.ndim else x,
        "roll": lambda x, shifts, dims=(): np.roll(x, shifts, dims or None),
        "repeat": np.tile,
        "tril": lambda x, diagonal=0: np.tril(x, diagonal),
        "triu": lambda x, diagonal=0: np.triu(x, diagonal),
        "slice_backward": lambda g, size, *cut: slice_scatter(zeros_beside(g, size), g, *cut),
        "select_backward": lambda g, size, *at: select_scatter(zeros_beside(g, size), g, *at),
        "constant_pad_nd": lambda x, pad, value=0: _padded(
            x, pad, "constant", constant_values=value
        ),
        "reflection_pad1d reflection_pad2d reflection_pad3d": lambda x, pad: _padded(
            x, pad, "reflect"
        ),
        "replication_pad1d replication_pad2d replication_pad3d": lambda x, pad: _padded(
            x, pad, "edge"
        ),
    },
)


def _counting(start: float, end: float, step: float = 1) -> Array:
    return np.asarray(start + step * np.arange(max(math.ceil((end - start) / step), 0)))


def _blank(size: Shape, *strides: Any) -> Array:
    """Return zeros for memory that is to be written, so that no bound hangs on it."""
    return np.zeros(size)


cover_all(
    Form.CREATES,
    {
        "zeros zeros_like zero empty.memory_format empty_like empty_strided": _blank,
        "_efficientzerotensor": _blank,
        "new_zeros new_empty new_empty_strided": lambda like, *size: _blank(*size),
        "ones ones_like": np.ones,
        "new_ones": lambda like, size: np.ones(size),
        "full full_like fill.Scalar": np.full,
        "new_full": lambda like, size, value: np.full(size, value),
        "scalar_tensor": np.array,
        "arange": lambda end: _counting(0, end),
        "arange.start arange.start_step": _counting,
        "eye eye.m": np.eye,
        "linspace": np.linspace,
    },
)
