"""The ops that read or write at indices, and those that sort."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ....core import Array, Case, dtype_of
from ...bounds import Bounded
from ...drawing import Call, Draw, Tensor, between
from ...op import Kind, require, require_shape
from ..layout import along
from ..schemas import AXES
from .declaring import EVERY, FLOATS, NUMBERS, WIDE, Meaning, declare_ops
from .drawing import distinct, indices, number, one_tensor, resized

_ON_AN_AXIS = Meaning(least_rank=1)
_SELECTS = Kind.EXACT | Kind.MOVES


def _require_in_range(case: Case) -> None:
    x, index = case.inputs.get("self", case.inputs.get("weight")), case.inputs.get("index")
    index = case.inputs["indices"] if index is None else index
    size = case.attrs["num_weights"] if x is None else x.shape[case.attrs.get("dim", 0)]
    is_inside = dtype_of(index).is_integer and ((index >= 0) & (index < size)).all()
    require(is_inside, "inputs: each index must be an integer within its axis")


def _require_like_self(case: Case) -> None:
    _require_in_range(case)
    x, index, src = case.inputs["self"], case.inputs["index"], case.inputs.get("src")
    axis = range(x.ndim)[case.attrs["dim"]]
    fits = index.ndim == x.ndim and all(np.less_equal(resized(index.shape, axis, 0), x.shape))
    fits = fits and (
        src is None or (src.ndim == x.ndim and all(np.less_equal(index.shape, src.shape)))
    )
    require(fits, "inputs.index: must have the rank of self, and be no larger")


def _along_an_axis(draw: Draw) -> tuple[Tensor, int, tuple[int, ...]]:
    """Draw a tensor, one of its axes, and the shape of an index along that."""
    axis = draw.axis(len(shape := draw.shape(1, 4, empty=False, limit=2000)))
    smaller = tuple(draw.pick(size, size, (size + 1) // 2) for size in shape)
    return draw.tensor(shape), axis, smaller


def _gather_calls(draw: Draw) -> Call:
    x, axis, shape = _along_an_axis(draw)
    index = indices(resized(shape, axis, draw.integer(1, 6)), x.shape[axis])
    return Call({"self": x, "index": index}, {"dim": axis})


def _scatter_calls(form: str, draw: Draw) -> Call:
    x, axis, shape = _along_an_axis(draw)
    size = x.shape[axis]
    index = distinct(shape, axis % len(shape), size) if form == "src" else indices(shape, size)
    if form == "value":
        return Call({"self": x, "index": index}, {"dim": axis, "value": number(draw)})
    attrs: dict[str, Any] = {"dim": axis}
    if form == "reduce":
        attrs |= {"reduce": draw.pick("sum", "mean", "amax", "amin"), "include_self": draw.flag()}
    return Call(
        {"self": x, "index": index, "src": draw.tensor(draw.pick(shape, shape, x.shape))}, attrs
    )


def _select_calls(adds: bool, draw: Draw) -> Call:
    x, axis, _ = _along_an_axis(draw)
    inputs = {"self": x, "index": indices([count := draw.integer(1, 6)], x.shape[axis])}
    if not adds:
        return Call(inputs, {"dim": axis})
    source = draw.tensor(resized(x.shape, axis, count))
    return Call(inputs | {"source": source}, {"dim": axis, "alpha": draw.pick(1, 1, 2)})


def _require_vector(case: Case) -> None:
    _require_in_range(case)
    require((index := case.inputs["index"]).ndim <= 1, "inputs.index: must be a vector")
    if (source := case.inputs.get("source")) is not None:
        fits = source.shape == resized(case.inputs["self"].shape, case.attrs["dim"], index.size)
        require(fits, "inputs.source: must have a slice for each index")


declare_ops("gather", _gather_calls, EVERY, _ON_AN_AXIS, kind=_SELECTS, rule=_require_like_self)
for _form in ("src", "value"):
    declare_ops(
        f"scatter.{_form}",
        partial(_scatter_calls, _form),
        EVERY,
        _ON_AN_AXIS,
        kind=_SELECTS,
        rule=_require_like_self,
    )
declare_ops(
    "scatter_add",
    partial(_scatter_calls, "add"),
    NUMBERS,
    Meaning(least_rank=1, overflows=True),
    rule=_require_like_self,
)
declare_ops(
    "scatter_reduce.two",
    partial(_scatter_calls, "reduce"),
    FLOATS,
    _ON_AN_AXIS,
    rule=_require_like_self,
)
declare_ops(
    "index_select",
    partial(_select_calls, False),
    EVERY,
    Meaning(lambda x, dim, index: np.take(x, index.ravel(), dim), "plain", least_rank=1),
    rule=_require_vector,
)
declare_ops(
    "index_add",
    partial(_select_calls, True),
    NUMBERS,
    Meaning(least_rank=1, overflows=True),
    rule=_require_vector,
)


def _index_calls(puts: bool, draw: Draw) -> Call:
    shape, accumulate = draw.shape(1, 4, empty=False, limit=2000), puts and draw.flag()
    axes = sorted(draw.permutation(range(len(shape)))[: draw.pick(1, 1, 2, 3)])
    count = draw.integer(1, min(shape[axes[0]], 5) if puts and not accumulate else 5)
    chosen = [indices(draw.pick([count], [count], [1]), shape[axis], -shape[axis]) for axis in axes]
    if puts and not accumulate:
        chosen[0] = distinct((count,), 0, shape[axes[0]])
    elif not puts and draw.one_in(3):
        chosen[0] = indices([2, count], shape[axes[0]])
    if is_mask := draw.one_in(5):
        axes, chosen = axes[:1], [Tensor("bool", shape[axes[0] :][:1])]
    inputs = {"self": draw.tensor(shape)} | {str(place): x for place, x in enumerate(chosen)}
    if not puts:
        return Call(inputs, {AXES: axes})
    places = dict(zip(axes, (np.zeros(x.shape, int) for x in chosen), strict=True))
    part = np.empty(shape, bool)[
        tuple(places.get(axis, slice(None)) for axis in range(axes[-1] + 1))
    ]
    values = draw.tensor(() if is_mask else draw.pick(part.shape, draw.broadcastable(part.shape)))
    return Call(inputs | {"values": values}, {AXES: axes, "accumulate": accumulate})


def _require_indices(case: Case) -> None:
    listed = [x for name, x in case.inputs.items() if name.isdigit()]
    require(
        all(x.dtype.name in ("int64", "int32", "bool") for x in listed),
        "inputs: an index must be an integer or a mask",
    )


def _masked_scatter_calls(draw: Draw) -> Call:
    shape = draw.shape(1, 4)
    mask = Tensor("bool", draw.broadcastable(shape))
    return Call({"self": draw.tensor(shape), "mask": mask, "source": draw.tensor(shape)})


declare_ops(
    "index.Tensor",
    partial(_index_calls, False),
    EVERY,
    Meaning(takes="plain"),
    rule=_require_indices,
)
declare_ops(
    "index_put",
    partial(_index_calls, True),
    NUMBERS,
    Meaning(overflows=True),
    rule=_require_indices,
)
declare_ops("masked_scatter", _masked_scatter_calls, EVERY, kind=_SELECTS)
declare_ops(
    "nonzero",
    one_tensor(min_rank=1),
    EVERY,
    Meaning(results=["int64"], least_rank=1),
    rule=lambda case: require_shape([int(np.count_nonzero(x := case.inputs["self"])), x.ndim]),
    kind=Kind.EXACT,
)


def _embedding_calls(draw: Draw) -> Call:
    rows, width = draw.sizes(2, empty=False, limit=4000)
    ids = indices(draw.shape(0, 3, limit=100), rows)
    return Call(
        {"weight": draw.tensor([rows, width]), "indices": ids}, {"padding_idx": draw.pick(-1, 0)}
    )


def _embedding_gradient_calls(draw: Draw) -> Call:
    rows, shape = draw.integer(1, 6), draw.shape(1, 2, empty=False, limit=600)
    inputs = {
        "grad_output": draw.tensor([*shape, draw.integer(1, 9)]),
        "indices": indices(shape, rows),
    }
    return Call(inputs, {"num_weights": rows, "padding_idx": draw.pick(-1, 0)})


def _bag_calls(draw: Draw) -> Call:
    (rows, width), count = draw.sizes(2, empty=False, limit=4000), draw.integer(1, 9)
    mode, has_last = draw.integer(0, 2), draw.flag()
    starts = [
        0,
        *sorted(draw.integer(0, count) for _ in range(draw.integer(0, 3))),
        *[count] * has_last,
    ]
    inputs = {"weight": draw.tensor([rows, width]), "indices": indices([count], rows)}
    inputs["offsets"] = Tensor("int64", (len(starts),), np.array(starts))
    inputs |= (
        {"per_sample_weights": draw.tensor([count], between(-2, 2))}
        if not mode and draw.flag()
        else {}
    )
    return Call(
        inputs, {"mode": mode, "include_last_offset": has_last, "padding_idx": draw.pick(-1, -1, 0)}
    )


def _require_table(case: Case) -> None:
    _require_in_range(case)
    require(case.inputs["weight"].ndim == 2, "inputs.weight: must be a matrix")
    if (starts := case.inputs.get("offsets")) is not None:
        ends = np.append(starts, count := len(case.inputs["indices"]))
        is_closed = not case.attrs["include_last_offset"] or (
            starts[-1] == count and starts.size > 1
        )
        require(
            not starts[0] and (np.diff(ends) >= 0).all() and is_closed,
            "inputs.offsets: must rise from 0",
        )


declare_ops("embedding", _embedding_calls, FLOATS, Meaning(takes="plain"), rule=_require_table)
declare_ops("embedding_dense_backward", _embedding_gradient_calls, WIDE, rule=_require_in_range)
declare_ops("_embedding_bag", _bag_calls, WIDE, rule=_require_table)


def _ranked(x: Array, dim: int, descending: bool, count: int | None = None) -> list[Bounded]:
    """Return the sorted values and their places. Among equal values any order is right."""
    require(count is None or 0 <= count <= x.shape[dim], "attrs.k: must fit the axis")
    wide = Bounded.exact(x).value
    order = np.argsort(wide, dim, stable=True)  # with NaN last, as PyTorch has it
    order = (np.flip(order, dim) if descending else order)[along(x, dim, slice(count))]
    values = np.take_along_axis(wide, order, dim)

    def accepts(got: Sequence[Array]) -> Array:
        places = np.clip(got[1], 0, max(x.shape[dim] - 1, 0))
        found, rising = np.take_along_axis(wide, places, dim), np.sort(places, dim)
        repeats = (np.diff(rising, axis=dim) == 0).any(dim, keepdims=True)
        is_equal = (found == values) | ((found != found) & (values != values))
        return np.asarray(is_equal & (places == got[1]) & ~repeats)

    return [
        Bounded.exact(np.take_along_axis(x, order, dim)),
        Bounded.exact(order).accepting(accepts),
    ]


def _top(draw: Draw, shape: Sequence[int]) -> dict[str, Any]:
    axis = draw.axis(len(shape))
    return {"k": draw.integer(1, min(shape[axis], 5)), "dim": axis, "largest": not draw.one_in(3)}


declare_ops(
    "sort",
    one_tensor(lambda draw, shape: {"dim": draw.axis(len(shape)), "descending": draw.flag()}, 1),
    NUMBERS,
    Meaning(_ranked, "plain", least_rank=1),
    kind=Kind.OTHER,
)
declare_ops(
    "topk",
    one_tensor(_top, 1, empty=False),
    NUMBERS,
    Meaning(lambda x, k, dim, largest, _: _ranked(x, dim, largest, k), "plain", least_rank=1),
    kind=Kind.OTHER,
)
