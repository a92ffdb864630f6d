"""Matrix products and Einsum."""

import math
import re
import string
from collections.abc import Iterator
from functools import partial

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded, Operand
from ..bounds.arithmetic import finite_magnitude
from ..drawing import Call, Draw, Theme
from ..op import Kind, op, require, require_shape
from ..ops import matmul as core
from ..ops.normalization import either
from ..registry import get_op
from ..tiling import Tiling
from .common import Flag, require_broadcasts, require_like
from .dtypes import FLOATS, NUMBERS, WIDE, without

_ZERO_FACTOR = "a zero factor times a number that isn't finite"


def product_shapes(draw: Draw) -> tuple[Shape, Shape]:
    """The core op's shapes, or a vector on either side."""
    call = get_op("BatchMatMul").strategy(draw)
    a, b = (
        (*x.shape[:-2], *x.shape[-2:][:: -1 if call.attrs[flag] else 1])
        for x, flag in zip(call.inputs.values(), ("transposeA", "transposeB"), strict=True)
    )
    odds = 2 if draw.theme is Theme.LOW_RANK else 12
    return a[-1:] if draw.one_in(odds) else a, b[-2:-1] if draw.one_in(odds) else b


def _matmul_calls(draw: Draw) -> Call:
    a, b = product_shapes(draw)
    return Call({"A": draw.tensor(a), "B": draw.tensor(b)})


def product_traits(case: Case) -> Iterator[str]:
    a, b = (x.shape for name, x in case.inputs.items() if name in ("A", "B", "a", "b"))
    if a[:-2] != b[:-2]:
        yield "broadcast"
    if 1 in (len(a), len(b)):
        yield "vector"


_product = partial(
    op, dtypes=WIDE, bound=core.BOUND, summed=True, kind=Kind.POLYNOMIAL | Kind.MATRIX_PRODUCT
)


def _matmul_tiling(case: Case) -> Tiling:
    (*stack_a, rows, _), (*stack_b, _, columns) = (x.shape for x in case.inputs.values())
    rank = len(stack := np.broadcast_shapes(stack_a, stack_b))
    axes = {
        axis: {n: axis - rank - 2 for n, x in case.inputs.items() if x.ndim >= rank + 2 - axis}
        for axis in range(rank)
    }
    return Tiling((*stack, rows, columns), axes | {rank: {"A": -2}, rank + 1: {"B": -1}})


@_product(
    "onnx.MatMul", _matmul_calls, traits=product_traits, model_sized=20, tiling=_matmul_tiling
)
def matmul(fp: Arithmetic, A: Array, B: Array) -> Bounded:
    require(A.ndim and B.ndim, "inputs: must not be scalars")
    core.require_product(A, B)
    return core.contraction(fp, np.matmul, A, B, terms=A.shape[-1])


def _gemm_calls(draw: Draw) -> Call:
    a, b = product_shapes(draw)
    rows, inner, columns = (1, *a)[-2], a[-1], b[-1] if b[1:] else 1
    flip_a, flip_b = draw.pick(0, 0, 1), draw.pick(0, 1)
    inputs = {
        "A": draw.tensor((inner, rows) if flip_a else (rows, inner)),
        "B": draw.tensor((columns, inner) if flip_b else (inner, columns)),
    }
    if not draw.one_in(4):
        inputs["C"] = draw.tensor(draw.pick((columns,), draw.broadcastable((rows, columns))))
    attrs: dict[str, float] = {"transA": flip_a, "transB": flip_b}
    if draw.dtype in FLOATS and draw.flag():
        attrs |= {"alpha": draw.pick(1, 0.5, 2, -0.35), "beta": draw.pick(1, 0, 0.25, -3, 0.35)}
    return Call(inputs, attrs)


def _gemm_tiling(case: Case) -> Tiling:
    axes = {0: {"A": case.attrs["transA"]}, 1: {"B": 1 - case.attrs["transB"]}}
    shape = tuple(case.inputs[n].shape[own] for each in axes.values() for n, own in each.items())
    for axis in range(2)[2 - np.ndim(case.inputs.get("C", 0)) :]:
        axes[axis]["C"] = axis - 2
    return Tiling(shape, axes)


@_product(
    "onnx.Gemm",
    _gemm_calls,
    differs="For integers alpha and beta are 1: the specification doesn't say how to round.",
    model_sized=16,
    tiling=_gemm_tiling,
)
def gemm(
    fp: Arithmetic,
    A: Array,
    B: Array,
    C: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: Flag = 0,
    transB: Flag = 0,
) -> Bounded:
    require(A.ndim == B.ndim == 2, "inputs: A and B must have rank 2")
    require_like(A, B=B, C=C)
    a, b = A.T if transA else A, B.T if transB else B
    require(a.shape[1] == len(b), f"inputs.B: must have {a.shape[1]} rows, as A has columns")
    require_shape(shape := (len(a), b.shape[1]))
    require_broadcasts("C", C, shape)
    if not dtype_of(A).is_float:
        require(alpha == beta == 1, "attrs: alpha and beta must be 1 for integers")
        c = np.zeros((), A.dtype) if C is None else C
        return core.contraction(fp, lambda a, b, c: a @ b + c, a, b, c, terms=len(b) + 1)
    bias = C if C is None or beta == 1 else fp.mul(beta, C)
    skippable = beta == 0 and C is not None and ~np.isfinite(C)
    return scaled_product(fp, a, b, alpha, bias).leave_open(_ZERO_FACTOR, skippable)


def scaled_product(
    fp: Arithmetic, a: Array, b: Array, alpha: float, bias: Operand | None
) -> Bounded:
    """Return alpha·a·b + bias. alpha may scale the product, or either factor first."""
    product = partial(fp.sums, np.matmul, terms=a.shape[-1])
    if alpha == 1:
        return product(a, b, bias=bias)
    late = fp.mul(alpha, product(a, b))
    result = either(
        product(fp.mul(alpha, a), b, bias=bias),
        late if bias is None else fp.add(late, bias),
        product(a, fp.mul(alpha, b), bias=bias),
    )
    return result.leave_open(_ZERO_FACTOR, (alpha == 0) & np.isnan(result.value))


def _einsum_calls(draw: Draw) -> Call:
    """The core op's calls, some with a diagonal, a third operand, an ellipsis or no arrow."""
    call = get_op("Einsum").strategy(draw)
    operands, _, result = call.attrs["equation"].replace(" ", "").partition("->")
    terms, shapes = operands.split(","), [x.shape for x in call.inputs.values()]
    if draw.theme is Theme.MODEL:
        return call
    form = draw.pick("plain", "plain", "plain", "diagonal", "third", "ellipsis", "implicit")
    if form == "diagonal" and 0 < len(terms[0]) < 5 and shapes[0][0] < 9:
        terms[0], shapes[0] = terms[0] + terms[0][0], (*shapes[0], shapes[0][0])
    elif form == "third":
        terms, shapes = [*terms, terms[0][:2]], [*shapes, shapes[0][:2]]
    elif form == "ellipsis" and max(map(len, (*terms, result))) < 5:
        batch = draw.pick((2,), (3,), (2, 2))
        terms, result = [f"...{term}" for term in terms], f"...{result}"
        shapes = [(*(draw.pick(size, size, 1) for size in batch), *shape) for shape in shapes]
    comma, arrow = draw.pick((",", "->"), (",", "->"), (", ", " -> "))
    equation = comma.join(terms) + ("" if form == "implicit" and all(terms) else arrow + result)
    return Call({str(i): draw.tensor(s) for i, s in enumerate(shapes)}, {"equation": equation})


def _explicit(equation: str, tensors: tuple[Array, ...]) -> tuple[list[str], str, list[Array]]:
    """The terms and the result without an ellipsis, and the operands broadcast to fit."""
    term = r"[A-Za-z]*(?:\.\.\.[A-Za-z]*)?"
    plain = equation.replace(" ", "")
    require(re.fullmatch(rf"{term}(,{term})*(->{term})?", plain), "attrs.equation: is malformed")
    operands, arrow, result = plain.partition("->")
    terms = operands.split(",")
    require(len(terms) == len(tensors), "inputs: there must be one for each term of the equation")
    if not arrow:
        result = "..." + "".join(
            sorted(c for c in operands if operands.count(c) == 1 and c.isalpha())
        )
    spans = {x.ndim + 3 - len(t) for t, x in zip(terms, tensors, strict=True) if "..." in t}
    require(len(spans) <= 1 and min(spans, default=0) >= 0, "inputs: ellipses must be equally long")
    batch = "".join(c for c in string.ascii_letters if c not in plain)[: max(spans, default=0)]
    require("..." in result or not batch, "attrs.equation: the result must keep the ellipsis")
    terms = [term.replace("...", batch) for term in terms]
    sizes = dict.fromkeys(batch, 1)
    for term, x in zip(terms, tensors, strict=True):
        require(len(term) == x.ndim, f"inputs: the term {term!r} doesn't fit rank {x.ndim}")
        sizes |= {c: n for c, n in zip(term, x.shape, strict=True) if c in batch and n != 1}
    full = [
        np.broadcast_to(x, [sizes.get(c, n) for c, n in zip(term, x.shape, strict=True)])
        for term, x in zip(terms, tensors, strict=True)
    ]
    return terms, result.replace("...", batch), full


def _einsum_traits(case: Case) -> Iterator[str]:
    equation = case.attrs["equation"]
    terms, _, _ = _explicit(equation, tuple(case.inputs.values()))
    forms = {
        "ellipsis": "..." in equation,
        "implicit": "->" not in equation,
        "diagonal": any(len(set(term)) < len(term) for term in terms),
        "upper-case": equation != equation.lower(),
    }
    yield from (form for form, present in forms.items() if present)


def _einsum_shrinks(case: Case) -> Iterator[Case]:
    """Spell the equation out, and drop one label."""
    terms, result, tensors = _explicit(case.attrs["equation"], tuple(case.inputs.values()))
    equation = f"{','.join(terms)}->{result}"
    yield Case(case.op, dict(zip(case.inputs, tensors, strict=True)), {"equation": equation})
    for label in dict.fromkeys("".join(terms)) if all(x.size for x in tensors) else ():
        cuts = ((*(0 if c == label else slice(None) for c in term), ...) for term in terms)
        inputs = {str(i): x[cut] for i, (x, cut) in enumerate(zip(tensors, cuts, strict=True))}
        shorter = equation if "..." in case.attrs["equation"] else case.attrs["equation"]
        yield Case(case.op, inputs, {"equation": shorter.replace(label, "")})


@op(
    "onnx.Einsum",
    _einsum_calls,
    NUMBERS,
    graph_dtypes=without(NUMBERS, "bfloat16"),
    bound=core.BOUND,
    summed=True,
    fills=2,
    traits=_einsum_traits,
    shrinks=_einsum_shrinks,
    model_sized=6,
    kind=Kind.POLYNOMIAL,
)
def einsum(fp: Arithmetic, *tensors: Array, equation: str) -> Bounded:
    terms, result, full = _explicit(equation, tensors)
    if len(full) <= 2:
        contracted = partial(core.einsum, fp, equation=f"{','.join(terms)}->{result}")
        every = "".join(terms) + result
        alone = sum(
            any(every.count(label) == term.count(label) for label in term) for term in terms
        )
        if not (alone and full[1:] and fp.dtype == "bfloat16"):
            return contracted(*full)
        # A kernel for bfloat16 may first sum an operand over the labels that it alone has, and
        # store that. The other half float is computed in float32 throughout, or sums in itself.
        sizes = contracted(*(finite_magnitude(x).astype(x.dtype) for x in full)).value
        return contracted(*full).widened(((1 + fp.u) ** alone - 1) * sizes)
    total, summed = core.einstein_sum(fp, terms, result, full)
    count = math.prod(summed.values())
    if not dtype_of(full[0]).is_float:
        return total
    # The operands may be paired in any order, and the rest then scale what a pair underflows by.
    reach = (
        math.prod(max(float(np.abs(x, dtype=np.float64).max(initial=0)), 1) for x in full) * count
    )
    return total.widened(np.where(total.error > 0, fp.underflow * reach, 0)).unjudged(
        not reach < fp.largest
    )
