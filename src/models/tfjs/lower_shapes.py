"""Ops that create, move or pick elements, and those that TensorFlow.js computes on the host."""

import math

import numpy as np

from ...core import dtype_name
from ...reference.machine import Tensor
from ...reference.op import require
from .lowering import direct, lowers
from .nodes import Node
from .ops import Ops, constant

_MASKS = {f"{name}Mask": f"{name}_mask" for name in ("begin", "end", "ellipsis")}
_MASKS |= {"newAxisMask": "new_axis_mask", "shrinkAxisMask": "shrink_axis_mask"}
direct("BatchToSpaceND", "x blockShape=[] crops=[]")
direct("BroadcastArgs", "s0 s1")
direct("DepthToSpace", "x", blockSize="block_size", dataFormat="data_format")
direct("ExpandDims", "input dim=")
direct("Gather", "x indices", "GatherV2")
direct("GatherNd", "params indices")
direct("GatherV2", "x indices axis=", batchDims="batch_dims")
direct("LinSpace", "start= stop= num=")
direct("Pad", "x paddings=[]", "PadV2", constantValue="constant_value")
direct("PadV2", "x paddings=[] constantValue=")
direct("ReverseV2", "x dims=[]", "Reverse")
direct("ScatterNd", "indices updates shape=[]")
direct("Slice", "x begin=[] size=[]")
direct("SpaceToBatchND", "x blockShape=[] paddings=[]")
direct("SparseFillEmptyRows", "indices values denseShape defaultValue")
direct("SparseReshape", "inputIndices inputShape newShape")
direct("SparseSegmentMean", "data indices segmentIds")
direct("SparseSegmentSum", "data indices segmentIds")
direct("Split", "axis= x", "SplitV", numOrSizeSplits="num_split")
direct("SplitV", "x numOrSizeSplits=[] axis=")
direct("StridedSlice", "x begin=[] end=[] strides=[]", **_MASKS)
direct("TensorScatterUpdate", "tensor indices updates")
direct("Tile", "x reps=[]")
direct("TopKV2", "x k=", "TopK", sorted="sorted")
direct("Transpose", "x perm=[]")
direct("Unique", "x")
direct("UniqueV2", "x axis=", "Unique")
direct("Unpack", "value", axis="axis")
direct(
    "StaticRegexReplace", "x", pattern="pattern", rewrite="rewrite", replaceGlobal="replace_global"
)
direct("StringSplit", "input delimiter", skipEmpty="skip_empty")
direct("StringToHashBucketFast", "input", numBuckets="num_buckets")
direct(
    "StringNGrams",
    "data dataSplits",
    separator="separator",
    nGramWidths="ngram_widths",
    leftPad="left_pad",
    rightPad="right_pad",
    padWidth="pad_width",
    preserveShortSequences="preserve_short_sequences",
)


# TensorFlow.js ignores fake quantisation.
@lowers("Identity StopGradient Snapshot EnsureShape Print FakeQuantWithMinMaxVars", "")
def identity(ops: Ops, node: Node, x: Tensor, *ignored: Tensor) -> list[Tensor]:
    return [x]


@lowers("IdentityN NoOp", "")
def identities(ops: Ops, node: Node, *tensors: Tensor) -> list[Tensor]:
    return list(tensors)


@lowers("Shape ShapeN", "")
def shapes(ops: Ops, node: Node, *tensors: Tensor) -> list[Tensor]:
    return [constant(x.shape, "int32") for x in tensors]


@lowers("Size Rank", "")
def count(ops: Ops, node: Node, x: Tensor) -> Tensor:
    return constant(math.prod(x.shape) if node.op == "Size" else len(x.shape), "int32")


@lowers("Where", "")
def where(ops: Ops, node: Node, condition: Tensor) -> Tensor:
    return np.argwhere(ops.machine.read(ops.cast(condition, "bool"))).astype(np.int32)


@lowers("ListDiff", "")
def list_diff(ops: Ops, node: Node, x: Tensor, y: Tensor) -> list[Tensor]:
    values = ops.machine.read(x)
    kept = np.flatnonzero(~np.isin(values, ops.machine.read(y)))
    return [values[kept], kept.astype(np.int32)]


@lowers("Reshape")
def reshape(ops: Ops, node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return ops("Reshape", x, shape=ops.vector(shape))


@lowers("Squeeze", "Reshape")
def squeeze(ops: Ops, node: Node, x: Tensor) -> Tensor:
    named = node.get("squeeze_dims") or node.get("axis") or []
    axes = [axis + len(x.shape) if axis < 0 else axis for axis in named]
    require(all(x.shape[axis] == 1 for axis in axes), f"cannot squeeze {list(x.shape)} at {named}")
    kept = [size for axis, size in enumerate(x.shape) if size != 1 or (axes and axis not in axes)]
    return ops("Reshape", x, shape=kept)


@lowers("BroadcastTo", "")
def broadcast_to(ops: Ops, node: Node, x: Tensor, shape: Tensor) -> Tensor:
    return ops.broadcast(x, ops.vector(shape))


@lowers("ConcatV2 Concat", "Concat")
def concat(ops: Ops, node: Node, *inputs: Tensor) -> Tensor:
    axis, *tensors = inputs if node.op == "Concat" else (inputs[-1], *inputs[:-1])
    return ops.concat(tensors, ops.scalar(axis))


@lowers("Pack")
def pack(ops: Ops, node: Node, *tensors: Tensor) -> Tensor:
    return ops("Pack", *ops.matched(*tensors), axis=node.get("axis", 0))


@lowers("Reverse")
def reverse(ops: Ops, node: Node, x: Tensor, flags: Tensor) -> Tensor:
    return ops("Reverse", x, dims=np.flatnonzero(ops.vector(flags)).tolist())


@lowers("MirrorPad")
def mirror_pad(ops: Ops, node: Node, x: Tensor, paddings: Tensor) -> Tensor:
    return ops("MirrorPad", x, paddings=ops.values(paddings), mode=node["mode"].lower())


@lowers("Fill")
def fill(ops: Ops, node: Node, shape: Tensor, value: Tensor) -> Tensor:
    dtype = node.get("T", dtype_name(value))
    return ops("Fill", shape=ops.vector(shape), value=ops.scalar(value), dtype=dtype)


@lowers("Range")
def range_of(ops: Ops, node: Node, *limits: Tensor) -> Tensor:
    start, stop, step = map(ops.scalar, limits)
    dtype = node.get("Tidx", dtype_name(limits[0]))
    return ops("Range", start=start, stop=stop, step=step, dtype=dtype)


@lowers("OneHot")
def one_hot(ops: Ops, node: Node, indices: Tensor, *scalars: Tensor) -> Tensor:
    depth, on, off = map(ops.scalar, scalars)
    dtype, last = node.get("T", dtype_name(scalars[1])), len(indices.shape)
    hot = ops("OneHot", indices, depth=depth, onValue=on, offValue=off, dtype=dtype)
    if (axis := node.get("axis", -1)) in (-1, last):
        return hot
    return ops("Transpose", hot, perm=[*range(axis), last, *range(axis, last)])


@lowers("SparseToDense")
def sparse_to_dense(
    ops: Ops, node: Node, indices: Tensor, shape: Tensor, values: Tensor, default: Tensor
) -> Tensor:
    default = ops.cast(default, dtype_name(values))
    return ops("SparseToDense", indices, values, default, outputShape=ops.vector(shape))


@lowers("LowerBound UpperBound", "SearchSorted")
def search_sorted(ops: Ops, node: Node, sequence: Tensor, values: Tensor) -> Tensor:
    return ops(
        "SearchSorted", sequence, values, side="left" if node.op == "LowerBound" else "right"
    )
