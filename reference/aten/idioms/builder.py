"""What ATen's idioms are written with."""

import math
from typing import Any

from ...graphs.builder import Builder, Operand, Value
from ..schemas import qualified

_ACTIVATIONS = ("relu", "relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "hardtanh")
_SIMILAR = (
    "add.Tensor sub.Tensor mul.Tensor maximum minimum",
    "relu sigmoid tanh silu abs neg leaky_relu elu hardtanh",
    "sum.dim_IntList mean.dim amax amin",
    "softmax.int log_softmax.int cumsum",
    "max_pool2d avg_pool2d",
)


class AtenBuilder(Builder):
    operators = {  # noqa: RUF012 - nothing changes it
        "+": "add.Tensor",
        "-": "sub.Tensor",
        "*": "mul.Tensor",
        "/": "div.Tensor",
        "@": "matmul",
        "negative": "neg",
    }
    similar_ops = tuple([qualified(op) for op in group.split()] for group in _SIMILAR)
    fixed_attributes = ("eps", "groups")

    state: Value | None = (
        None  # an updated tensor that stays an output, so that its write is judged
    )

    def several(self, count: int, op: str, *operands: Operand, **attrs: Any) -> list[Value]:
        return super().several(count, qualified(op), *operands, **attrs)

    def with_leading_axis(self, x: Value) -> Value:
        return self("unsqueeze", x, dim=0)

    def with_number(self, op: str, x: Value, number: float) -> Value:
        """Return `x + 2` and its like, as PyTorch records them."""
        return self(f"{op}.Tensor", x, number=number)

    def activated(self, x: Value) -> Value:
        return self(self.pick(*_ACTIVATIONS), x)

    def consumed(self, x: Value) -> Value:
        if x is self.state:
            return x
        if x.dtype == "bool":
            return self("logical_not", x)
        return self.either(
            lambda: self.with_number("mul", x, 0.5 if x.is_float else 3),
            lambda: self.with_number("add", x, 1),
            lambda: self(self.pick("abs", "relu", "neg"), x),
        )

    def wide_data(self, min_rank: int, max_rank: int) -> Value:
        """Return a tensor to update, mostly longer than a SIMD vector, which hides overlaps."""
        if self.carried or self.one_in(4):
            return self.data(min_rank, max_rank)
        outer = [self.pick(3, 4, 6) for _ in range(self.draw.integer(min_rank, max_rank) - 1)]
        return self.fed(self.random([*outer, self.pick(9, 16, 35)], spread=2))

    def part(self, x: Value, axis: int) -> dict[str, Any]:
        """Return the attributes of a slice along an axis."""
        start = self.draw.integer(0, max(x.shape[axis] - 1, 0))
        end = self.pick(None, self.draw.integer(start + 1, max(x.shape[axis], start + 1)))
        return {"dim": axis, "start": start, "end": end, "step": self.pick(1, 1, 1, 2)}

    def viewed(self, x: Value) -> Value:
        """Return some view of a tensor."""
        axis, other = self.some_axis(x), self.some_axis(x)
        return (
            self.either(
                lambda: self("transpose.int", x, dim0=axis, dim1=other),
                lambda: self("permute", x, dims=list(self.draw.permutation(range(x.rank)))),
                lambda: self("slice.Tensor", x, **self.part(x, axis)),
                lambda: self("select.int", x, dim=axis, index=self.pick(0, -1)),
                lambda: self("unsqueeze", x, dim=axis),
                lambda: self("flatten.using_ints", x, start_dim=axis % x.rank),
                lambda: self("reshape", x, shape=[math.prod(x.shape[1:]), *x.shape[:1]]),
                lambda: self("expand", x, size=[2, *x.shape]),
            )
            if x.rank
            else self.with_leading_axis(x)
        )

    def reduced(self, x: Value, **attrs: Any) -> Value:
        axes = sorted({self.some_axis(x) % max(x.rank, 1) for _ in range(self.pick(1, 1, 2))})
        op = self.pick("sum.dim_IntList", "amax", *["mean.dim"] * 2 * x.is_float)
        return self(op, x, **{"dim": axes, "keepdim": self.flag()} | attrs)
