"""TensorArray and TensorList. Both live on the host, and hold the machine's tensors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...core import DTYPES, dtype_name
from ...reference.machine import Tensor
from ...reference.op import require
from .lowering import lowers
from .nodes import Node
from .ops import Ops, constant

MAX_LENGTH = 2**20
_FLOW = constant(1)


@dataclass(frozen=True, eq=False)
class TensorList:
    dtype: str
    element: Sequence[int | None] | None  # the shape, where it is known
    length: int = 0
    items: Mapping[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(0 <= self.length <= MAX_LENGTH, f"a list's length must be from 0 to {MAX_LENGTH}")

    def written(self, indices: Iterable[int], tensors: Iterable[Tensor]) -> "TensorList":
        new = dict(zip(indices, tensors, strict=True))
        length = max(self.length, max(new, default=-1) + 1)
        return replace(self, length=length, items={**self.items, **new})

    def resized(self, length: int) -> "TensorList":
        return replace(
            self, length=length, items={i: x for i, x in self.items.items() if i < length}
        )

    def _zeros(self, *leading: int) -> Tensor:
        written = next((x.shape for x in self.items.values()), None)
        shape = written or [size or 0 for size in self.element or ()]
        return np.zeros((*leading, *shape), DTYPES[self.dtype].numpy)

    def at(self, index: int) -> Tensor:
        require(0 <= index < self.length, f"index {index} is outside a list of {self.length}")
        return self.items[index] if index in self.items else self._zeros()

    def stacked(self, ops: Ops, indices: Iterable[int]) -> Tensor:
        tensors = [self.at(index) for index in indices]
        return ops("Pack", *tensors) if tensors else self._zeros(0)

    def joined(self, ops: Ops) -> Tensor:
        tensors = [self.at(index) for index in range(self.length)]
        return ops.concat(tensors, 0) if tensors else self._zeros(0)


@dataclass(eq=False)
class TensorArray:
    """A list of tensors that changes in place. A scalar, the flow, orders reads and writes."""

    content: TensorList


def _element(ops: Ops, shape: Tensor) -> Any:
    sizes = ops.values(shape)
    return [None if size < 0 else size for size in sizes] if isinstance(sizes, list) else None


def _rows(ops: Ops, x: Tensor) -> list[Tensor]:
    return ops.all("Unpack", x) if x.shape[0] else []


def _pieces(ops: Ops, x: Tensor, lengths: Tensor) -> list[Tensor]:
    sizes, rest = ops.vector(lengths), x.shape[1:]
    return [
        ops("Slice", x, begin=[sum(sizes[:index]), *[0] * len(rest)], size=[size, *rest])
        for index, size in enumerate(sizes)
    ]


@lowers("TensorListReserve EmptyTensorList", "")
def reserve(ops: Ops, node: Node, shape: Tensor, count: Tensor) -> TensorList:
    length = ops.scalar(count) if node.op == "TensorListReserve" else 0
    return TensorList(node["element_dtype"], _element(ops, shape), length)


@lowers("TensorListFromTensor", "Unpack")
def from_tensor(ops: Ops, node: Node, x: Tensor, shape: Tensor) -> TensorList:
    return TensorList(dtype_name(x), x.shape[1:]).written(range(x.shape[0]), _rows(ops, x))


@lowers("TensorListScatter TensorListScatterV2", "Unpack")
def scatter(
    ops: Ops, node: Node, x: Tensor, indices: Tensor, shape: Tensor, count: Tensor | None = None
) -> TensorList:
    length = 0 if count is None else max(ops.scalar(count), 0)
    return TensorList(dtype_name(x), x.shape[1:], length).written(
        ops.vector(indices), _rows(ops, x)
    )


@lowers("TensorListSplit", "Slice")
def split(ops: Ops, node: Node, x: Tensor, shape: Tensor, lengths: Tensor) -> TensorList:
    pieces = _pieces(ops, x, lengths)
    return TensorList(dtype_name(x), _element(ops, shape)).written(range(len(pieces)), pieces)


@lowers("TensorListSetItem", "")
def set_item(ops: Ops, node: Node, held: TensorList, index: Tensor, x: Tensor) -> TensorList:
    return held.written([ops.scalar(index)], [x])


@lowers("TensorListGetItem", "")
def get_item(ops: Ops, node: Node, held: TensorList, index: Tensor, shape: Tensor) -> Tensor:
    return held.at(ops.scalar(index))


@lowers("TensorListPushBack", "")
def push(ops: Ops, node: Node, held: TensorList, x: Tensor) -> TensorList:
    return held.written([held.length], [x])


@lowers("TensorListPopBack", "")
def pop(ops: Ops, node: Node, held: TensorList, shape: Tensor) -> list[Any]:
    return [held.resized(held.length - 1), held.at(held.length - 1)]


@lowers("TensorListResize", "")
def resize(ops: Ops, node: Node, held: TensorList, length: Tensor) -> TensorList:
    return held.resized(ops.scalar(length))


@lowers("TensorListLength", "")
def length_of(ops: Ops, node: Node, held: TensorList) -> Tensor:
    return constant(held.length, "int32")


@lowers("TensorListStack", "Pack")
def stack(ops: Ops, node: Node, held: TensorList, shape: Tensor) -> Tensor:
    return held.stacked(ops, range(held.length))


@lowers("TensorListGather", "Pack")
def gather(ops: Ops, node: Node, held: TensorList, indices: Tensor, shape: Tensor) -> Tensor:
    return held.stacked(ops, ops.vector(indices))


@lowers("TensorListConcat TensorListConcatV2", "Concat")
def concat(ops: Ops, node: Node, held: TensorList, *shapes: Tensor) -> Tensor:
    return held.joined(ops)


@lowers("TensorArrayV3", "")
def new_array(ops: Ops, node: Node, size: Tensor) -> list[Any]:
    content = TensorList(node["dtype"], node.get("element_shape"), ops.scalar(size))
    return [TensorArray(content), _FLOW]


@lowers("TensorArrayWriteV3", "")
def write(ops: Ops, node: Node, array: TensorArray, at: Tensor, x: Tensor, flow: Tensor) -> Tensor:
    array.content = array.content.written([ops.scalar(at)], [x])
    return _FLOW


@lowers("TensorArrayScatterV3", "Unpack")
def write_rows(
    ops: Ops, node: Node, array: TensorArray, indices: Tensor, x: Tensor, flow: Tensor
) -> Tensor:
    array.content = array.content.written(ops.vector(indices), _rows(ops, x))
    return _FLOW


@lowers("TensorArraySplitV3", "Slice")
def write_pieces(
    ops: Ops, node: Node, array: TensorArray, x: Tensor, lengths: Tensor, flow: Tensor
) -> Tensor:
    pieces = _pieces(ops, x, lengths)
    array.content = array.content.written(range(len(pieces)), pieces)
    return _FLOW


@lowers("TensorArrayReadV3", "")
def read(ops: Ops, node: Node, array: TensorArray, index: Tensor, flow: Tensor) -> Tensor:
    return array.content.at(ops.scalar(index))


@lowers("TensorArrayGatherV3", "Pack")
def read_rows(ops: Ops, node: Node, array: TensorArray, indices: Tensor, flow: Tensor) -> Tensor:
    return array.content.stacked(ops, ops.vector(indices))


@lowers("TensorArrayConcatV3", "Concat")
def read_joined(ops: Ops, node: Node, array: TensorArray, flow: Tensor) -> Tensor:
    return array.content.joined(ops)


@lowers("TensorArraySizeV3 TensorArrayCloseV3", "")
def size_of(ops: Ops, node: Node, array: TensorArray, *flow: Tensor) -> Tensor:
    return constant(array.content.length, "int32")
