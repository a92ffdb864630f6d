"""What an idiom is written with. The reference computes each node as it is added."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ...core import DTYPES, Array, Case, Shape, dtype_name, dtype_of
from ...core.errors import InvalidCall
from ...core.graph import Node
from ..cases.filling import fills_of
from ..drawing import Draw, Filler, Palette
from ..family import family_of
from ..op import Kind, require
from ..registry import all_ops, get_op
from ..signature import REQUIRED
from .draft import Draft
from .evaluation import Evaluator

# A Python number takes the dtype of the node's first tensor, and a list is of int64.
Operand: TypeAlias = "Value | Array | float | Sequence[int] | None"

_MOST = 600  # elements in a drawn tensor


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Its operators add nodes."""

    builder: "Builder"
    name: str

    @property
    def array(self) -> Array:
        return self.builder.values[self.name]

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim

    @property
    def dtype(self) -> str:
        return dtype_name(self.array)

    @property
    def is_float(self) -> bool:
        return dtype_of(self.array).is_float

    def __add__(self, other: Operand) -> "Value":
        return self.builder.commuting(self.builder.operators["+"], self, other)

    def __mul__(self, other: Operand) -> "Value":
        return self.builder.commuting(self.builder.operators["*"], self, other)

    def __sub__(self, other: Operand) -> "Value":
        return self.builder(self.builder.operators["-"], self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return self.builder(self.builder.operators["/"], self, other)

    def __matmul__(self, other: Operand) -> "Value":
        return self.builder(self.builder.operators["@"], self, other)


class Builder(Draft):
    """Adds nodes to a graph. A family's subclass says which of its ops serve for what."""

    operators: ClassVar[Mapping[str, str]] = {}  # the ops behind + - * / @ and "negative"
    similar_ops: ClassVar[Sequence[Sequence[str]]] = ()  # a mutation swaps ops within a group
    fixed_attributes: ClassVar[Sequence[str]] = ()  # that no mutation changes
    mutations: ClassVar[Mapping[Callable[[Any], None], int]] = {}  # by default, the shared ones

    def __init__(self, idiom: str, draw: Draw, filler: Filler) -> None:
        super().__init__(Case(idiom, {}))
        self.family = family_of(idiom)
        self.draw, self.filler, self.rng = draw, filler, filler.rng
        self.pick, self.flag, self.one_in = draw.pick, draw.flag, draw.one_in
        self.dtype = draw.dtype
        self.carried: Value | None = None  # an earlier idiom's result, for this one to start from
        self.glue: set[str] = set()  # results of nodes that only surround the idiom
        # Where axes are equal, a rewrite that takes the wrong one still runs.
        self._side = self.pick(2, 2, 3, 4) if self.one_in(3) else 0
        self._lifts = self.one_in(4)
        self.commutes = self.flag()

    def __call__(self, op: str, *operands: Operand, **attrs: Any) -> Value:
        return self.several(1, op, *operands, **attrs)[0]

    def several(self, count: int, op: str, *operands: Operand, **attrs: Any) -> list[Value]:
        """Add a node with so many outputs. Raises InvalidCall."""
        declared = get_op(op := self.family.qualified(op))
        ports = [parameter.name for parameter in declared.signature.inputs]
        ports += map(str, range(len(operands) - len(ports)))
        like = next((x.dtype for x in operands[::-1] if isinstance(x, Value)), self.dtype)
        like = next((x.dtype for x in operands if isinstance(x, Value) and x.dtype != "bool"), like)
        given = zip(ports, operands, strict=False)
        rank = max((x.rank for x in operands if isinstance(x, Value)), default=0)
        if Kind.COMBINES in declared.kind:
            given = zip(ports, (self._in_some_rank(x, like, rank) for x in operands), strict=False)
        inputs = {port: self._held(x, like).name for port, x in given if x is not None}
        return self.add(Node(op, inputs, self.new_names(count), attrs))

    @property
    def own_nodes(self) -> list[Node]:
        return [node for node in self.nodes if node.outputs[0] not in self.glue]

    def new_names(self, count: int) -> tuple[str, ...]:
        return tuple(self.new_name("t", taken) for taken in range(count))

    def add(self, node: Node) -> list[Value]:
        self.nodes.append(Evaluator({}, self.memo).add(node, self.values))
        return [Value(self, name) for name in node.outputs]

    def commuting(self, op: str, a: Operand, b: Operand) -> Value:
        return self(op, b, a) if self.commutes and self.flag() else self(op, a, b)

    def _in_some_rank(self, operand: Operand, dtype: str, rank: int) -> Operand:
        """Return a number as exporters may write it: with some axes of size 1."""
        if not isinstance(operand, int | float) or not self._lifts or self.flag():
            return operand
        return self.constant(np.full([1] * self.pick(1, rank, rank + 1), operand), dtype)

    def _held(self, operand: Operand, dtype: str) -> Value:
        if isinstance(operand, Value):
            return operand
        if isinstance(operand, np.ndarray):
            return self.constant(operand, dtype_name(operand))
        return self.constant(operand, "int64" if isinstance(operand, Sequence) else dtype)

    def constant(self, values: Any, dtype: str = "") -> Value:
        with np.errstate(all="ignore"):
            array = np.array(values).astype(DTYPES[dtype or self.dtype].numpy)
        return Value(self, self.set_leaf(self.new_name("c"), array, constant=True))

    def fed(self, array: Array) -> Value:
        return Value(self, self.set_leaf(self.new_name("x"), np.array(array), constant=False))

    def random(self, shape: Sequence[int], dtype: str = "", spread: float = 1) -> Array:
        row = DTYPES[dtype or self.dtype]
        if row.is_bool:
            return np.asarray(self.rng.random(shape) < 0.5)
        if row.is_float and self.filler.palette is Palette.NORMAL:
            return self.rng.normal(0, spread, shape).astype(np.float32).astype(row.numpy)
        most = max(int(3 * spread), 2)
        return self.rng.integers(max(-most, int(max(row.lowest, -99))), most + 1, shape).astype(
            row.numpy
        )

    def input(self, shape: Sequence[int], dtype: str = "") -> Value:
        """Return an input, or at times a node's result, since some rewrites need one."""
        x = self.fed(self.random(shape, dtype, 2))
        signed = DTYPES[x.dtype].lowest < 0
        if signed and "negative" in self.operators and self.one_in(4):
            self.glue.add((x := self(self.operators["negative"], x)).name)
        return x

    def weight(self, shape: Sequence[int], dtype: str = "", *, positive: bool = False) -> Value:
        values = self.random(shape, dtype, 0.7)
        return self.constant(np.abs(values) + 1 if positive else values, dtype)

    def tensor(self, shape: Sequence[int], dtype: str = "") -> Value:
        """Return a weight, or less often an input."""
        return self.input(shape, dtype) if self.one_in(3) else self.weight(shape, dtype)

    def either(self, *forms: Callable[[], Value]) -> Value:
        """Build one of these forms. Repeat one to make it likelier."""
        return self.pick(*forms)()

    def size(self) -> int:
        return self._side or self.pick(1, 2, 3, 3, 4, 5, 6, 8)

    def sizes(self, count: int) -> Shape:
        return (self._side,) * count if self._side else self.draw.sizes(count, limit=_MOST)

    def data(self, min_rank: int = 1, max_rank: int = 4) -> Value:
        """Return the tensor that an idiom starts from."""
        x, self.carried = self.carried, None
        if x is None:
            return self.input(self.sizes(self.draw.rank(min_rank, max_rank)))
        while x.rank < min_rank:
            x = self.with_leading_axis(x)
        require(x.rank <= max_rank and x.dtype == self.dtype, "the idioms don't join")
        return x

    def some_axis(self, x: Value) -> int:
        """Return an axis of a tensor, at times counted from the end."""
        rank = max(x.rank, 1)
        return self.draw.integer(0, rank - 1) - (rank if self.one_in(4) else 0)

    def with_leading_axis(self, x: Value) -> Value:
        raise InvalidCall("the idioms don't join")

    def consumed(self, x: Value) -> Value:
        """Return the result of some op on a tensor, so that the tensor is no output."""
        unary = [
            op.name
            for op in all_ops().values()
            if op.family == self.family.name and op.is_in_graphs(x.dtype)
            if len(op.signature.inputs) == 1
            if all(attr.default is not REQUIRED for attr in op.signature.attrs.values())
        ]
        return self(self.pick(*unary), x) if unary else x

    def drawn_call(self, op: str, feed: Callable[[Array], Value] | None = None) -> list[Value]:
        """Add a call from the op's own strategy. `feed` makes each data input from its values."""
        declared = get_op(self.family.qualified(op))
        require(self.dtype in declared.dtypes, f"{op} doesn't take {self.dtype}")
        (call,) = fills_of(declared, declared.strategy(self.draw), [self.filler])
        require(call.size <= 4 * _MOST, "the call is large")
        lead, inputs = declared.lead(call), {}
        assert lead is not None
        for port, x in call.inputs.items():
            is_data = port not in declared.index_inputs and x.dtype == lead.dtype
            if x is lead or (is_data and x.ndim and (x.ndim == lead.ndim or self.flag())):
                inputs[port] = (feed or self.fed)(x).name
            else:
                inputs[port] = self.constant(x, dtype_name(x)).name
        operands = {port: self.values[name] for port, name in inputs.items()}
        count = len(declared.values_of(call.with_inputs(operands)))
        return self.add(Node(declared.name, inputs, self.new_names(count), call.attrs))
