"""Matrix products, distances and attention."""

import math
from functools import partial
from typing import Any

import numpy as np

from ....core import Array, Case, dtype_name
from ...bounds import Arithmetic, Bounded
from ...drawing import Call, Draw, Tensor, Theme, between
from ...drawing.draw import CHANNELS, FEATURES
from ...onnx import attention_steps
from ...op import Kind, require, require_covered, require_shape
from ...tiling import Tiling
from .declaring import FLOATS, WIDE, Meaning, declare_ops

_DTYPES = (*FLOATS, "int64", "int32")
_PRODUCT = {"kind": Kind.MATRIX_PRODUCT | Kind.POLYNOMIAL, "summed": True}
_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "bhid,bhjd->bhij", "ij,ij->i", "i,j->ij", "ijk->kj"),
    *("bij,kj->bik", "...ij,...jk->...ik", "ij,jk", "ii->i", "ij,jk,kd->id", "ij->"),
)


def _sizes(draw: Draw) -> tuple[int, ...]:
    """Draw the rows, the depth and the columns of a product."""
    if draw.theme is Theme.MODEL:
        return draw.pick(*CHANNELS), draw.pick(*FEATURES[:5]), draw.pick(*CHANNELS)
    return draw.sizes(3, limit=6000)


def _product_calls(left: str, right: str, rank: int, biased: bool, draw: Draw) -> Call:
    (rows, depth, columns), batch = _sizes(draw), [draw.integer(1, 3)] * (rank - 2)
    inputs = {
        left: draw.tensor([*batch, rows, depth]),
        right: draw.tensor([*batch, depth, columns]),
    }
    if not biased:
        return Call(inputs)
    factors = (1, 1, 2, 0, *[0.5] * (draw.dtype in FLOATS))
    bias = draw.tensor(draw.broadcastable((*batch, rows, columns)))
    return Call(
        {"self": bias, **inputs},
        {"beta": draw.pick(*factors), "alpha": draw.pick(*filter(None, factors))},
    )


def _require_matrices(rank: int, case: Case) -> None:
    *bias, a, b = case.inputs.values()
    require(a.ndim == b.ndim == rank and a.shape[:-2] == b.shape[:-2], f"inputs: need rank {rank}")
    for x in bias:
        np.broadcast_to(x, (*a.shape[:-1], b.shape[-1]))


for _name, _left, _right, _rank in (
    ("mm", "self", "mat2", 2),
    ("bmm", "self", "mat2", 3),
    ("addmm", "mat1", "mat2", 2),
    ("baddbmm", "batch1", "batch2", 3),
):
    _calls = partial(_product_calls, _left, _right, _rank, _left != "self")
    _facts = _PRODUCT if _left == "self" else {"summed": True}
    declare_ops(
        _name,
        _calls,
        _DTYPES,
        Meaning(overflows=True),
        rule=partial(_require_matrices, _rank),
        model_sized=2,
        **_facts,
    )


def _matmul_calls(draw: Draw) -> Call:
    (rows, depth, columns), batch = (
        _sizes(draw),
        tuple(draw.integer(1, 3) for _ in range(draw.integer(0, 2))),
    )
    left = draw.pick(*[(*draw.broadcastable(batch), rows, depth)] * 3, (depth,))
    right = draw.pick(*[(*draw.broadcastable(batch), depth, columns)] * 3, (depth,))
    return Call({"self": draw.tensor(left), "other": draw.tensor(right)})


def _linear_calls(draw: Draw) -> Call:
    rows, depth, columns = _sizes(draw)
    shape = draw.pick((rows, depth), (2, rows, depth), (1, 2, rows, depth), (depth,))
    inputs = {"input": draw.tensor(shape), "weight": draw.tensor([columns, depth])}
    return Call(inputs | ({"bias": draw.tensor([columns])} if draw.flag() else {}))


def _linear(fp: Arithmetic, x: Array, weight: Array, bias: Array | None) -> Bounded:
    require_covered(weight.ndim == 2 and x.ndim, "inputs.weight: must be a matrix")
    require(x.shape[-1] == weight.shape[1], "inputs.weight: must have the input's width")
    require_covered(bias is None or bias.shape == weight.shape[:1], "inputs.bias: must be a row")
    require_shape((*x.shape[:-1], len(weight)))
    return fp.sums(lambda a, b: a @ b.T, x, weight, terms=x.shape[-1], bias=bias)


def _linear_tiling(case: Case) -> Tiling:
    x, weight = case.inputs["input"], case.inputs["weight"]
    axes = {axis: {"input": axis} for axis in range(x.ndim - 1)}
    columns = {port: 0 for port in case.inputs if port != "input"}
    return Tiling((*x.shape[:-1], len(weight)), axes | {x.ndim - 1: columns})


def _einsum_calls(draw: Draw) -> Call:
    equation = draw.pick(*_EQUATIONS)
    sizes = dict(zip("ijkd", draw.sizes(4, limit=3000, empty=False), strict=True))
    terms = equation.partition("->")[0].replace("...", "b").split(",")
    shapes = ([sizes.get(letter, 2) for letter in term] for term in terms)
    return Call(
        {str(place): draw.tensor(shape) for place, shape in enumerate(shapes)},
        {"equation": equation},
    )


def _outer(a: Any, b: Any) -> Any:
    require(a.ndim == b.ndim == 1, "inputs: must be vectors")
    return a[:, None] * b


def _outer_calls(draw: Draw) -> Call:
    rows, columns = draw.sizes(2)
    return Call({"self": draw.tensor([rows]), "vec2": draw.tensor([columns])})


declare_ops(
    "matmul", _matmul_calls, _DTYPES, Meaning(np.matmul, overflows=True), model_sized=2, **_PRODUCT
)
declare_ops(
    "linear",
    _linear_calls,
    FLOATS,
    Meaning(_linear, "bounded"),
    model_sized=3,
    tiling=_linear_tiling,
    **_PRODUCT,
)
declare_ops(
    "einsum",
    _einsum_calls,
    FLOATS,
    Meaning(lambda equation, tensors, path: np.einsum(equation, *tensors)),
    summed=True,
)
declare_ops("outer", _outer_calls, _DTYPES, Meaning(_outer, overflows=True), kind=Kind.POLYNOMIAL)


def _distance_calls(pairs: bool, draw: Draw) -> Call:
    (rows, others, width), p = (
        draw.sizes(3, limit=600, empty=False),
        draw.pick(2.0, 2.0, 1.0, 3.0, np.inf),
    )
    if pairs:
        return Call({"self": draw.tensor([min(rows + 1, 30), width], between(-4, 4))}, {"p": p})
    shapes = {"x1": [2] * draw.flag() + [rows, width], "x2": [others, width]}
    return Call(
        {port: draw.tensor(shape, between(-4, 4)) for port, shape in shapes.items()}, {"p": p}
    )


def _require_rows(case: Case) -> None:
    widths = {x.shape[-1] if x.ndim > 1 else 0 for x in case.inputs.values()}
    require(
        len(widths) == 1 and all(widths) and case.attrs["p"] > 0, "inputs: need rows of one width"
    )
    require(case.inputs.get("self", np.eye(1)).ndim == 2, "inputs.self: must be a matrix")


for _name in ("_cdist_forward", "_pdist_forward"):
    declare_ops(
        _name,
        partial(_distance_calls, "pdist" in _name),
        WIDE,
        rule=_require_rows,
        fills=2,
        stretches=False,
    )


def _attention_calls(draw: Draw) -> Call:
    queries, keys, depth = (
        (37, 130, 64) if draw.theme is Theme.MODEL else draw.sizes(3, limit=600, empty=False)
    )
    batch, heads, shared = draw.pick((1,), (2,), (2,), ()), draw.integer(1, 2), draw.pick(1, 1, 2)
    shapes = {
        "query": (*batch, heads * shared, queries, depth),
        "key": (*batch, heads, keys, depth),
        "value": (*batch, heads, keys, draw.pick(depth, depth, 3)),
    }
    inputs = {port: draw.tensor(shape, between(-2, 2)) for port, shape in shapes.items()}
    mask, full = draw.pick("", "causal", "bool", draw.dtype), (*shapes["query"][:-2], queries, keys)
    if mask not in ("", "causal"):
        shape = (*draw.broadcastable(full[:-2]), draw.pick(queries, 1), keys)
        inputs["attn_mask"] = Tensor(
            mask, shape, _keeps_a_key if mask == "bool" else between(-3, 1)
        )
    attrs = {"is_causal": mask == "causal", "scale": draw.pick(None, None, 0.5, 2.0)}
    return Call(inputs, attrs | {"enable_gqa": shared > 1})


def _keeps_a_key(filler: Any, dtype: str, shape: Any) -> Array:
    return np.asarray((filler.rng.random(shape) < 0.6) | (np.arange(shape[-1]) == shape[-1] - 1))


def _attention(
    fp: Arithmetic,
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None,
    _: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Bounded:
    fits = (
        q.ndim == k.ndim == v.ndim in (3, 4)
        and q.shape[:-3] == k.shape[:-3]
        and k.shape[:-1] == v.shape[:-1]
    )
    require_covered(
        fits and q.size and k.size and v.size, "inputs: need rank 3 or 4, and one batch"
    )
    require(q.shape[-1] == k.shape[-1], "inputs.key: must have the depth of the query")
    is_grouped = enable_gqa and not q.shape[-3] % k.shape[-3]
    require_covered(
        q.shape[-3] == k.shape[-3] or is_grouped, "inputs.key: must have the query's heads"
    )
    require(
        mask is None or (not is_causal and mask.ndim > 1),
        "inputs.attn_mask: needs rank 2, and no is_causal",
    )
    queries, keys, values = (fp.of(x.reshape(-1, *x.shape[-3:])) for x in (q, k, v))
    scores = (*queries.shape[:3], count := k.shape[-2])
    allowed, bias = np.tri(scores[2], count, 0 if is_causal else count, np.bool_)[None, None], None
    if mask is not None:
        np.broadcast_to(mask, scores[4 - q.ndim :])
        mask = mask.reshape((1,) * (4 - mask.ndim) + mask.shape)
        allowed, bias = (allowed & mask, None) if dtype_name(mask) == "bool" else (allowed, mask)
    (merged,) = attention_steps.attended(fp, queries, keys, values, allowed, bias=bias, scale=scale)
    apart = (scores[0], scores[2], scores[1], v.shape[-1])
    shape = (*q.shape[:-1], v.shape[-1])
    require_shape([math.prod(shape)])
    return merged.moved(lambda x: x.reshape(apart).swapaxes(1, 2).reshape(shape))


declare_ops(
    "scaled_dot_product_attention",
    _attention_calls,
    FLOATS,
    Meaning(_attention, "bounded"),
    bound=attention_steps.BOUND,
    summed=True,
    model_sized=2,
    fills=3,
)
