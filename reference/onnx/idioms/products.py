"""Matrix products, with what comes before and after them."""

from ...graphs.builder import Builder, Value
from ...graphs.idiom import idiom
from ..dtypes import FLOATS
from .dtypes import REALS
from .phrases import activation, batch_norm, cast, through_transpose, transposed


def product(g: Builder, x: Value) -> Value:
    depth, width = x.shape[-1], g.size()
    shape = g.pick(*[(depth, width)] * 6, (depth,), (*x.shape[:-2], depth, width))
    return x @ g.tensor(shape)


def dense(g: Builder, x: Value, width: int) -> Value:
    return x @ g.weight([x.shape[-1], width]) + g.weight([width])


def gemm_attributes(g: Builder) -> dict[str, float]:
    factors = {name: g.pick(1.0, 1.0, 2.0, 0.5) for name in ("alpha", "beta")}
    return {"transA": int(g.one_in(4)), "transB": int(g.flag())} | factors


def _gemm(g: Builder, x: Value) -> Value:
    attrs, width = gemm_attributes(g), g.size()
    rows, depth = x.shape[::-1] if attrs["transA"] else x.shape
    weights = g.tensor((width, depth) if attrs["transB"] else (depth, width))
    bias = g.tensor(g.pick([width], [rows, width], [rows, 1])) if g.one_in(3) else None
    return g("Gemm", x, weights, bias, **attrs)


@idiom("onnx.matmul-epilogue", REALS)
def matmul_epilogue(g: Builder) -> Value:
    y = product(g, g.data() if g.flag() else g.data(2, 2))
    y = y + g.tensor(g.pick(y.shape[-1:], y.shape[-1:], y.shape, g.draw.broadcastable(y.shape)))
    return activation(g, y) if g.flag() else y


@idiom("onnx.gemm-epilogue", REALS)
def gemm_epilogue(g: Builder) -> Value:
    y = _gemm(g, g.data(2, 2))
    return g.either(
        lambda: g.commuting("Sum", y, g.tensor(g.pick(y.shape, y.shape[1:]))),
        lambda: g.commuting("Sum", y, g.tensor(g.draw.broadcastable(y.shape))),
        lambda: activation(g, y),
        lambda: activation(g, y + g.tensor(y.shape[1:])),
        lambda: batch_norm(g, y),
        lambda: y * g.weight(g.draw.broadcastable(y.shape)),
    )


@idiom("onnx.transposed-gemm", REALS)
def transposed_gemm(g: Builder) -> Value:
    def turned(x: Value) -> Value:
        return g("Transpose", x, perm=g.pick([1, 0], [1, 0], None, [0, 1])) if g.flag() else x

    side = (x := turned(g.data(2, 2))).shape[1]
    bias = g.tensor([side]) if g.flag() else None
    return turned(g("Gemm", x, turned(g.tensor([side, side])), bias, **gemm_attributes(g)))


@idiom("onnx.transposed-matmul", REALS, joins=False)
def transposed_matmul(g: Builder) -> Value:
    batch, (rows, depth, width) = g.sizes(g.pick(0, 0, 1, 1, 2)), g.sizes(3)

    def operand(shape: tuple[int, ...]) -> Value:
        if g.one_in(3):
            return g.tensor(shape)
        *lead, last = axes = list(range(len(shape)))
        swapped = axes[:-2] + axes[-2:][::-1]
        rolled = [*lead[1:], *lead[:1], last], [*lead[1:], last, *lead[:1]]
        perm, other = g.pick(swapped, swapped, *rolled, g.draw.permutation(axes)), g.one_in(6)
        x = through_transpose(g, g.random(shape, "float16" if other else ""), perm)
        return cast(g, x, g.dtype) if other else x

    right = g.pick(*[(*batch, depth, width)] * 3, (depth, width), (depth,))
    y = operand((depth,) if g.one_in(8) else (*batch, rows, depth)) @ operand(right)
    return g.either(lambda: y, lambda: y, lambda: transposed(g, y), lambda: y * 2)


@idiom("onnx.scaled-matmul", REALS, share=0.75)
def scaled_matmul(g: Builder) -> Value:
    def scaled(x: Value) -> Value:
        factor = g.pick(2, 3, -2, 0.125, 2.5) if x.is_float else g.pick(2, 3, -2)
        return g.either(lambda: x * factor, lambda: x / factor)

    x = g.data()
    operands = [x, g.tensor([x.shape[-1], g.size()])]
    left, right = (scaled(operand) if g.one_in(3) else operand for operand in operands)
    y = left @ right
    return scaled(y) if [left, right] == operands or g.flag() else y


@idiom("onnx.matmul-batch-norm", FLOATS)
def matmul_batch_norm(g: Builder) -> Value:
    x = g.data(2, 3)
    y = x @ g.weight([x.shape[-1], g.size()])
    y = g("Reshape", y, [-1, y.shape[-1]]) if g.flag() else y
    return batch_norm(g, transposed(g, y) if g.one_in(4) else y)


@idiom("onnx.gated-mlp", FLOATS, share=0.2)
def gated_mlp(g: Builder) -> Value:
    x, width = g.data(2, 3), g.size()
    if g.flag():
        both = x @ g.weight([x.shape[-1], 2 * width])
        gate, up = g.several(2, "Split", both, [width, width], axis=-1)
    else:
        gate, up = (x @ g.weight([x.shape[-1], width]) for _ in range(2))
    return (gate * g("Sigmoid", gate) * up) @ g.weight([width, g.size()])
