"""Arithmetic that a compiler simplifies, folds into indices, or fuses with a reduction."""

from ...graphs.builder import Value
from ...graphs.idiom import idiom
from .builder import AtenBuilder


@idiom("aten.arithmetic", ("float32", "int64", "float16", "int32"), setup="in-place")
def arithmetic(g: AtenBuilder) -> Value:
    y = g.data(0, 3)
    for _ in range(g.pick(2, 2, 3)):
        op, shape = g.pick("add", "sub", "mul", "mul"), g.draw.broadcastable(y.shape)
        kind = g.pick("number", "number", "filled", "tensor", "cast")
        if kind == "number":
            y = g.with_number(op, y, g.pick(0, 1, -1, 2, 1.0))
        elif kind == "cast":
            y = g("_to_copy", y, dtype=g.pick("float32", "float16") if y.is_float else "float32")
        else:
            filled = {"size": list(shape), "fill_value": g.pick(0, 1, 2), "dtype": g.dtype}
            other = g("full", **filled) if kind == "filled" else g.tensor(shape)
            y = g(f"{op}.Tensor", *g.draw.permutation([y, other]))
    return y


@idiom("aten.positions", ("float32", "int64"), share=0.35)
def positions(g: AtenBuilder) -> Value:
    """Draw indices or a mask from `arange`, which a compiler turns into arithmetic on its loops."""
    x = g.data(1, 3)
    steps = g("arange.start_step", start=(first := g.pick(0, 0, -3)), end=first + x.shape[-1])
    steps = g.either(
        lambda: g.with_number("mul", steps, g.pick(2, -1)),
        lambda: g(
            "div.Tensor_mode", steps, number=g.pick(2, -2), rounding_mode=g.pick("floor", "trunc")
        ),
        lambda: g(g.pick("remainder.Scalar", "fmod.Scalar"), steps, other=g.pick(2, 3, -2)),
    )
    return g.either(
        lambda: x + steps,
        lambda: g("index_select", x, g("remainder.Scalar", steps, other=x.shape[-1]), dim=-1),
        lambda: g("where.self", g("gt.Scalar", steps, other=0), x, g.tensor(x.shape)),
    )


@idiom("aten.reductions", ("float32", "int64", "float16"), share=0.35)
def reductions(g: AtenBuilder) -> Value | list[Value]:
    x = g.data(2, 4)
    y = g.either(lambda: g.consumed(x), lambda: g.viewed(x), lambda: x * g.tensor(x.shape[-1:]))
    if g.flag():
        return y - g.reduced(y, keepdim=True)
    return [g.reduced(y), g(g.pick("cumsum", "argmax"), g.viewed(x), dim=g.pick(0, -1))]
