"""Matrix products and Einsum."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, integer_result
from ..drawing import Call, Draw, Theme
from ..drawing.draw import CHANNELS, FEATURES, LONG, WIDTHS
from ..op import NUMERIC, Kind, op, require, require_covered, require_shape
from .fusion import Activation, activated, fused, require_operand

BOUND = "a sum of n products"
_MOST_PRODUCTS = 2**25


def contraction(
    fp: Arithmetic,
    formula: Callable[..., Any],
    *factors: Array,
    terms: int,
    bias: Array | None = None,
) -> Bounded:
    """Return a sum of products in any dtype. An integer sum is open if some order overflows."""
    require(len({x.dtype for x in factors}) == 1, "inputs: must all have the same dtype")
    if dtype_of(factors[0]).is_float:
        return fp.sums(formula, *factors, terms=terms, bias=bias)
    reach = formula(*(np.abs(x.astype(np.float64)) for x in factors))
    overflows = reach > dtype_of(factors[0]).largest
    return integer_result(formula, *factors).leave_open("integer overflow", overflows)


def einstein_sum(
    fp: Arithmetic, terms: Sequence[str], result: str, tensors: Sequence[Array]
) -> tuple[Bounded, dict[str, int]]:
    """Return the sum over the labels that `result` lacks, and the size of each of those."""
    sizes: dict[str, int] = {}
    for index, (term, x) in enumerate(zip(terms, tensors, strict=True)):
        require_covered(
            len(term) == x.ndim, f"inputs.{index}: must have rank {len(term)}, for {term!r}"
        )
        for label, size in zip(term, x.shape, strict=True):
            require(sizes.setdefault(label, size) == size, f"inputs: {label!r} has two sizes")
    require_shape([sizes[label] for label in result])
    summed = {label: size for label, size in sizes.items() if label not in result}
    large = math.prod(sizes.values()) > 2**20
    formula = partial(np.einsum, f"{','.join(terms)}->{result}", optimize=large)
    return contraction(fp, formula, *tensors, terms=math.prod(summed.values())), summed


def require_product(a: Array, b: Array) -> None:
    """State the shape of `a @ b`."""
    columns = b.shape[-1:] if b.ndim > 1 else ()
    require_shape((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns))


def _matrices(a: Array, b: Array, transpose_a: bool, transpose_b: bool) -> tuple[Array, Array]:
    require(min(a.ndim, b.ndim) >= 2, "inputs: a and b must have rank 2 or more")
    a, b = a.swapaxes(-1, -2) if transpose_a else a, b.swapaxes(-1, -2) if transpose_b else b
    require(a.shape[-1] == b.shape[-2], f"inputs.b: must have {a.shape[-1]} rows, as a has columns")
    batches = zip(a.shape[-3::-1], b.shape[-3::-1], strict=False)
    require(all(m == n or 1 in (m, n) for m, n in batches), "inputs: the batches don't broadcast")
    require_product(a, b)
    return a, b


def _model_matrices(draw: Draw) -> Shape:
    """A layer on many tokens or on a few, with a long sum or a wide result; or a square."""
    few, some, many = draw.pick(1, 1, 4, 7), draw.pick(*CHANNELS), draw.pick(*FEATURES)
    other, side = draw.pick(*CHANNELS), draw.pick(128, 129, 192, 256, 257)
    sizes = {
        "long": [some, many, other],
        "few": [few, many, side],
        "wide": [some, other, many],
        "square": [side, side + some, side],
    }[draw.pick("long", "long", "few", "wide", "square")]
    while math.prod(sizes) > _MOST_PRODUCTS:
        sizes[0 if sizes[0] >= min(sizes[1:]) else sizes.index(min(sizes))] //= 2
    return draw.ragged_at_times(sizes)


def _matrix_sizes(draw: Draw) -> Shape:
    """Rows, the contracted length, and columns."""
    if draw.theme is Theme.MODEL:
        return _model_matrices(draw)
    if draw.theme is Theme.LONG:
        sizes = [draw.pick(1, 1, 2, 3, 4), draw.pick(1, 2, 3, 5), draw.pick(1, 1, 2, 3, 4)]
        sizes[draw.pick(1, 1, 1, 1, 0, 2)] = draw.pick(*LONG[:-1])
        return tuple(sizes) if not draw.one_in(12) else (1, LONG[-1], 1)
    if draw.theme is Theme.WIDTHS and draw.flag():  # several tiles, in every direction
        return tuple(draw.pick(4, 8, 16, 48, 49, *WIDTHS[:17]) for _ in range(3))
    return draw.sizes(3, empty=draw.flag())


def _batches(draw: Draw, matrices: Shape, most_axes: int) -> tuple[Shape, Shape]:
    axes = draw.pick(3, 4) if draw.theme is Theme.HIGH_RANK else draw.pick(0, 0, 1, 1, 1, 2, 2)
    axes = min(axes, most_axes, 1 if math.prod(matrices) > 2000 else axes)
    batch = [draw.pick(1, 2, 2, 3) for _ in range(axes)]
    if 4 * math.prod(matrices) > _MOST_PRODUCTS:
        batch = [1] * axes
    if batch and draw.theme is Theme.EMPTY and all(matrices) and draw.flag():
        batch[0] = 0
    full = tuple(batch)
    match draw.pick("same", "same", "same", "left", "right", "both", "matrix"):
        case "left":
            return draw.broadcastable(full), full
        case "right":
            return full, draw.broadcastable(full)
        case "both":
            ones = [draw.flag() for _ in full]
            left = tuple(1 if one else size for size, one in zip(full, ones, strict=True))
            return left, tuple(size if one else 1 for size, one in zip(full, ones, strict=True))
        case "matrix":
            return draw.pick((full, ()), ((), full))
    return full, full


def _matmul_call(draw: Draw, *, fuse: bool = False) -> Call:
    rows, inner, columns = sizes = _matrix_sizes(draw)
    left, right = _batches(draw, sizes, 1 if fuse else 4)
    if fuse:  # the public op flattens each batch to one axis
        left, right = left or (1,), right or (1,)
    flip_a, flip_b = draw.pick(False, False, True), draw.pick(False, False, True)
    a = draw.tensor(left + ((inner, rows) if flip_a else (rows, inner)))
    b = draw.tensor(right + ((columns, inner) if flip_b else (inner, columns)))
    call = Call({"a": a, "b": b}, {"transposeA": flip_a, "transposeB": flip_b})
    if not fuse:
        return call
    return fused(draw, call, (*np.broadcast_shapes(left, right), rows, columns), 3, 3)


def _matmul_traits(case: Case) -> Iterator[str]:
    a, b = case.inputs["a"].shape, case.inputs["b"].shape
    if a[:-2] != b[:-2]:
        yield "broadcast"
    columns = b[-2 if case.attrs["transposeB"] else -1]
    for name in ("bias", "preluActivationWeights"):
        if name in case.inputs and case.inputs[name].shape != (columns,):
            yield f"{name}-broadcast"


_product = partial(op, dtypes=NUMERIC, bound=BOUND, summed=True, kind=Kind.POLYNOMIAL)


@_product("BatchMatMul", _matmul_call, fills=3, traits=_matmul_traits, model_sized=20)
def batch_matmul(
    fp: Arithmetic, a: Array, b: Array, *, transposeA: bool = False, transposeB: bool = False
) -> Bounded:
    a, b = _matrices(a, b, transposeA, transposeB)
    return contraction(fp, np.matmul, a, b, terms=a.shape[-1])


@op(
    "_FusedMatMul",
    lambda draw: _matmul_call(draw, fuse=True),
    bound=f"{BOUND}, then the activation's",
    summed=True,
    fills=2,
    traits=_matmul_traits,
    model_sized=12,
)
def fused_matmul(
    fp: Arithmetic,
    a: Array,
    b: Array,
    bias: Array | None = None,
    preluActivationWeights: Array | None = None,
    *,
    transposeA: bool = False,
    transposeB: bool = False,
    activation: Activation = "linear",
    leakyreluAlpha: float = 0.2,
) -> Bounded:
    require(a.ndim == b.ndim == 3, "inputs: a and b must have rank 3, as the public op makes them")
    a, b = _matrices(a, b, transposeA, transposeB)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    require_operand("bias", bias, (*batch, a.shape[-2], b.shape[-1]))
    product = contraction(fp, np.matmul, a, b, terms=a.shape[-1], bias=bias)
    return activated(fp, product, activation, preluActivationWeights, leakyreluAlpha)


def _einsum_calls(draw: Draw) -> Call:
    """Draw equations with no ellipsis or diagonal, whose labels are each kept or summed."""
    if draw.theme is Theme.MODEL:
        equation = draw.pick("ik,kj->ij", "bik,bjk->bij", "bik,kj->bij", "kbi,bkj->ibj")
        lengths = dict(zip("bikj", (1, *_model_matrices(draw)), strict=True))
        lengths |= {"b": 2, "i": -(-lengths["i"] // 2)}
        shapes = ([lengths[label] for label in term] for term in _parsed(equation)[0])
        return Call({str(i): draw.tensor(s) for i, s in enumerate(shapes)}, {"equation": equation})
    sizes = draw.sizes(min(draw.rank() + draw.integer(0, 1), 6), limit=6000)
    size_of = dict(zip(draw.pick("ijklmn", "zbyaxc", "aAbBcC"), sizes, strict=False))
    operands: list[list[str]] = [[] for _ in range(draw.pick(1, 2, 2, 2))]
    kept = []
    for label in size_of:
        owners = draw.pick((0,), (-1,), (0, -1), (0, -1))
        for owner in {index % len(operands) for index in owners}:
            operands[owner].append(label)
        if draw.flag() if len(owners) > 1 or len(operands) == 1 else not draw.one_in(4):
            kept.append(label)
    *terms, result = ("".join(draw.permutation(labels)) for labels in (*operands, kept))
    comma, arrow = draw.pick((",", "->"), (",", "->"), (", ", " -> "))
    inputs = {str(i): draw.tensor([size_of[c] for c in term]) for i, term in enumerate(terms)}
    return Call(inputs, {"equation": comma.join(terms) + arrow + result})


def _parsed(equation: str) -> tuple[list[str], str]:
    found = re.fullmatch(r"([A-Za-z,]*)->([A-Za-z]*)", "".join(equation.split()))
    require(found, "attrs.equation: must be like 'ij,jk->ik', with an arrow and no ellipsis")
    assert found
    return found[1].split(","), found[2]


def _einsum_traits(case: Case) -> Iterator[str]:
    terms, result = _parsed(case.attrs["equation"])
    summed = set("".join(terms)) - set(result)
    yield from (f"summed>={count}" for count in (1, 2) if len(summed) >= count)
    if any(label not in term for label in summed for term in terms):
        yield "one-sided-sum"


def _einsum_shrinks(case: Case) -> Iterator[Case]:
    """Drop one label, keeping the first or last slice along it."""
    terms, _ = _parsed(equation := case.attrs["equation"])
    pairs = list(zip(case.inputs.items(), terms, strict=True))
    for label in dict.fromkeys("".join(terms)):
        held = [(name, x, term.index(label)) for (name, x), term in pairs if label in term]
        for end in (0, -1) if all(x.shape[axis] for _, x, axis in held) else ():
            sliced = {name: np.asarray(x.take(end, axis)) for name, x, axis in held}
            yield case.with_inputs(sliced).with_attrs({"equation": equation.replace(label, "")})


@_product(
    "Einsum", _einsum_calls, fills=2, traits=_einsum_traits, shrinks=_einsum_shrinks, model_sized=4
)
def einsum(fp: Arithmetic, *tensors: Array, equation: str) -> Bounded:
    terms, result = _parsed(equation)
    require(len(terms) == len(tensors) <= 2, "inputs: must be one or two, as in the equation")
    total, summed = einstein_sum(fp, terms, result, tensors)
    if not dtype_of(tensors[0]).is_float or all(label in t for label in summed for t in terms):
        return total
    # A label that one operand lacks may be summed before the product or after it.
    finite = [np.where(np.isfinite(x), np.abs(x), 0).astype(np.float64) for x in tensors]
    total = total.unjudged(any(2 * x.sum() > fp.largest for x in finite))
    # An early sum that underflows is then scaled by the other operand.
    total = total.widened(
        np.where(total.error > 0, fp.underflow * sum(x.sum() for x in finite), 0.0)
    )
    special = not all(np.isfinite(x).all() for x in tensors)
    return total.leave_open("a sum factored out of products that aren't finite", special)
