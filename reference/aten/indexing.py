"""ATen's ops that read or write at indices. One that rounding decides may be any on its axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array
from ..bounds import Bounded
from ..formulas.decisions import monotonic
from ..formulas.reductions import added_at
from ..formulas.tracked import Tracked, tracked
from .layout import along, with_part, zeros_beside
from .table import Form, cover_all, covers


def _with_an_axis(x: Any) -> Any:
    return np.atleast_1d(x)


def _index(indices: Sequence[Tracked | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if each is None else np.asarray(each) for each in indices)


def _grid(index: Tracked, dim: int) -> tuple[Array, ...]:
    """Return the places that gather reads and scatter writes."""
    places = np.atleast_1d(index.value)
    grid: list[Any] = list(np.indices(places.shape, sparse=True))
    grid[dim] = places
    return tuple(grid)


def plus(x: Tracked, error: Any) -> Tracked:
    return Tracked.of(x.run, x.bounded.widened(error), x.type_name)


@covers("gather", Form.EXACT)
def gather(x: Tracked, dim: int, index: Tracked, *, sparse_grad: bool = False) -> Tracked:
    if not index.size:
        return zeros_beside(x, index.shape)
    taken: Tracked = _with_an_axis(x)[_grid(index, dim)].reshape(index.shape)
    return plus(taken, np.where(index.error, np.inf, 0)) if index.error.any() else taken


def _terms(x: Tracked, index: Tracked, src: Any) -> Tracked:
    """Return the part of `src` that is scattered, in the shape of the index."""
    held, shape = tracked(x, src), index.shape or (1,)
    part = held[tuple(map(slice, shape))] if held.ndim else held
    terms: Tracked = part.moved(lambda array: np.broadcast_to(array, shape))
    return terms


def _anywhere(result: Tracked, x: Tracked, dim: int, index: Tracked, terms: Tracked) -> Tracked:
    """Return a scatter's result, where a term with a doubtful index may land anywhere."""
    if not index.error.any():
        return result
    sizes = np.where(index.error, np.abs(terms.value) + terms.error, 0).sum(dim, keepdims=True)
    line = list(map(slice, sizes.shape))
    line[dim], error = slice(None), np.zeros(x.shape)
    error[tuple(line)] = sizes + index.error.any(dim, keepdims=True) * np.abs(x.value[tuple(line)])
    return plus(result, error)


@covers("scatter.src scatter.value", Form.EXACT)
def scatter(x: Tracked, dim: int, index: Tracked, src: Any) -> Tracked:
    if not index.size:
        return x
    terms, rows = _terms(x, index, src), _with_an_axis(x)
    return _anywhere(_written(rows, _grid(index, dim), terms), rows, dim, index, terms)


def _written(x: Any, index: Any, values: Any) -> Tracked:
    """Return `x` with values put in. Where several meet at one place, any of them may stay."""
    first, held = with_part(x, index, values), tracked(x, values)
    places = np.arange(x.size).reshape(x.shape)[index]
    lost = first.value.ravel()[places] != np.broadcast_to(held.value, places.shape)
    if not lost.any():
        return first
    return plus(
        first, np.where(np.isin(np.arange(x.size), places[lost]), np.inf, 0).reshape(x.shape)
    )


def _added(x: Any, index: Any, terms: Tracked) -> Tracked:
    if x.is_float:
        return added_at(x, index, terms)
    total = x.value.copy()
    np.add.at(total, index, np.asarray(terms))
    return Tracked(x.run, total, x.error, x.type_name)


@covers("scatter_add", Form.SUMS)
def scatter_add(x: Tracked, dim: int, index: Tracked, src: Tracked) -> Tracked:
    if not index.size:
        return x
    terms, rows = _terms(x, index, src), _with_an_axis(x)
    return _anywhere(_added(rows, _grid(index, dim), terms), rows, dim, index, terms)


@covers("scatter_reduce.two", Form.SUMS)
def scatter_reduce(
    x: Tracked, dim: int, index: Tracked, src: Tracked, reduce: str, *, include_self: bool = True
) -> Any:
    if not index.size:
        return x
    np.asarray(index)  # a doubtful index leaves the case unjudged
    terms, rows, places = _terms(x, index, src), _with_an_axis(x), _grid(index, dim)
    counts = np.zeros(rows.shape, int)
    np.add.at(counts, places, 1)
    if reduce in ("amax", "amin"):

        def extreme(start: Array, values: Array) -> Array:
            result = start.copy()
            result[places] = start[places] if include_self else values
            (np.maximum if reduce == "amax" else np.minimum).at(result, places, values)
            return result

        return monotonic(extreme, rows, terms)
    if reduce == "prod":
        x.run.refuse("aten.scatter_reduce with a product")
    total = _added(rows if include_self else np.where(counts, 0, rows), places, terms)
    divisor = np.maximum(counts + include_self, 1)
    return total if reduce == "sum" else total / divisor if x.is_float else total // divisor


@covers("index_put _index_put_impl _unsafe_index_put", Form.SUMS)
def index_put(
    x: Tracked, indices: Sequence[Any], values: Tracked, accumulate: bool = False, *unsafe: bool
) -> Tracked:
    return (_added if accumulate else _written)(x, _index(indices), values)


@covers("index_add", Form.SUMS)
def index_add(x: Tracked, dim: int, index: Tracked, source: Tracked, *, alpha: float = 1) -> Any:
    terms = _with_an_axis(source if alpha == 1 else source * alpha)
    return _added(_with_an_axis(x), along(x, dim, np.atleast_1d(np.asarray(index))), terms)


@covers("embedding_dense_backward", Form.SUMS)
def embedding_backward(
    gradient: Tracked, indices: Tracked, count: int, padding_idx: int, by_frequency: bool
) -> Tracked:
    ids = np.asarray(indices).ravel()
    rows = gradient.reshape(ids.size, gradient.shape[-1])
    if by_frequency:
        rows = rows / np.bincount(ids)[ids, None]
    kept = ids != padding_idx
    return added_at(zeros_beside(gradient, (count, rows.shape[1])), ids[kept], rows[kept])


@covers("masked_scatter", Form.EXACT)
def masked_scatter(x: Tracked, mask: Tracked, source: Tracked) -> Tracked:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    chosen, whole = np.broadcast_to(np.asarray(mask), shape), np.broadcast_to(x, shape)
    return with_part(whole, chosen, source.ravel()[: chosen.sum()])  # type: ignore[arg-type]


def _selected(x: Any, mask: Array) -> Any:
    shape = np.broadcast_shapes(x.shape, mask.shape)
    return np.broadcast_to(x, shape)[np.broadcast_to(mask, shape)]


def places_in(order: Array, x: Tracked, is_tied: Any) -> Tracked:
    """Return indices, with no bound where a tie or rounding decides them."""
    return Tracked.of(x.run, Bounded(order, "").unjudged(is_tied), "int64")


@covers("sort sort.stable", Form.EXACT)
def sort(
    x: Tracked, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> tuple[Any, Tracked]:
    x = np.moveaxis(_with_an_axis(x), dim, -1)
    turn = np.s_[..., :: -1 if descending else 1]
    order = np.argsort(x.value[turn], stable=True)[turn]
    order = x.shape[-1] - 1 - order if descending else order
    values = monotonic(np.sort, x)[turn]
    gaps = np.abs(np.diff(values.value.astype(np.float64)))
    reach = values.error[..., 1:] + values.error[..., :-1]
    near = ~(gaps > reach) & ((reach > 0) | (not stable))
    is_tied = np.zeros(x.shape, bool)
    is_tied[..., 1:] |= near
    is_tied[..., :-1] |= near
    places: Any = places_in(order, x, is_tied)
    return np.moveaxis(values, -1, dim), np.moveaxis(places, -1, dim)


@covers("topk", Form.EXACT)
def top_k(x: Tracked, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    if not sorted and k > 1:
        x.run.refuse("aten.topk in no order")
    return [part[along(part, dim, slice(k))] for part in sort(x, dim, largest)]


cover_all(
    Form.EXACT,
    {
        "index.Tensor _unsafe_index.Tensor": lambda x, indices: x[_index(indices)],
        "index_select": lambda x, dim, index: np.take(_with_an_axis(x), np.asarray(index), dim),
        "embedding": lambda weight, indices, *options: weight[np.asarray(indices)],
        "masked_select": lambda x, mask: _selected(x, np.asarray(mask)),
        "nonzero": lambda x: np.argwhere(np.asarray(x.astype(bool))),
    },
)
