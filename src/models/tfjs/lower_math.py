"""Elementwise ops, reductions, matrix products and normalisation."""

from functools import partial
from typing import Any

import numpy as np

from ...core import dtype_name
from ...reference.machine import Tensor
from ...reference.op import require
from .lowering import direct, lowers
from .nodes import Node
from .ops import Ops, constant

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil ComplexAbs Cos Cosh Elu Erf Exp Expm1 Floor
Imag IsFinite IsInf IsNan Log Log1p LogicalNot Neg OnesLike Real Reciprocal Relu Relu6 Round Rsqrt
Selu Sigmoid Sign Sin Sinh Softplus Sqrt Square Tan Tanh ZerosLike FFT IFFT"""
_BINARY = """Add Atan2 BitwiseAnd Complex Equal FloorDiv Greater GreaterEqual Less LessEqual
LogicalAnd LogicalOr Maximum Minimum Mod NotEqual Pow Prelu RealDiv SquaredDifference Sub"""
_RENAMED = {"AddV2": "Add", "Mul": "Multiply", "Div": "RealDiv", "FloorMod": "Mod"}


def _unary(ops: Ops, node: Node, x: Tensor) -> Tensor:
    return ops.unary(node.op, x)


def _binary(kernel: str, ops: Ops, node: Node, a: Tensor, b: Tensor) -> Tensor:
    return ops.binary(kernel, a, b)


def _reduction(ops: Ops, node: Node, x: Tensor, axes: Tensor) -> Tensor:
    axis = {"reductionIndices" if node.op == "Max" else "axis": ops.vector(axes)}
    return ops.unary(node.op, x, **axis, keepDims=node.get("keep_dims", False))


for _name in _UNARY.split():
    lowers(_name)(_unary)
for _name, _kernel in ({name: name for name in _BINARY.split()} | _RENAMED).items():
    lowers(_name, _kernel)(partial(_binary, _kernel))
for _name in ("All", "Any", "Max", "Mean", "Min", "Prod", "Sum"):
    lowers(_name)(_reduction)
for _name in ("Cumsum", "Cumprod"):
    direct(_name, "x axis=", exclusive="exclusive", reverse="reverse")
direct("ArgMax", "x axis=")
direct("ArgMin", "x axis=")
direct("Bincount", "x size= weights")
direct("Cast", "x", dtype="DstT")
direct("ClipByValue", "x clipValueMin= clipValueMax=")
direct("DenseBincount", "x size= weights", binaryOutput="binary_output")
direct("LeakyRelu", "x", alpha="alpha")
direct("LRN", "x", depthRadius="depth_radius", bias="bias", alpha="alpha", beta="beta")


@lowers("BiasAdd", "Add")
def bias_add(ops: Ops, node: Node, x: Tensor, bias: Tensor) -> Tensor:
    if node.get("data_format") == "NCHW":
        bias = ops.view(bias, -1, *[1] * (len(x.shape) - 2))
    return ops.binary("Add", x, bias)


@lowers("AddN")
def add_n(ops: Ops, node: Node, *tensors: Tensor) -> Tensor:
    return ops("AddN", *tensors)


@lowers("DivNoNan", "RealDiv ZerosLike Equal Select")
def div_no_nan(ops: Ops, node: Node, a: Tensor, b: Tensor) -> Tensor:
    quotient = ops.binary("RealDiv", a, b)
    zeros = ops("ZerosLike", quotient)
    return ops.where(ops.binary("Equal", b, zeros), zeros, quotient)


@lowers("Select SelectV2")
def select(ops: Ops, node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    if node.op == "Select" and len(condition.shape) == 1:  # it picks whole rows
        condition = ops.view(condition, *condition.shape, *[1] * (len(a.shape) - 1))
    return ops.where(condition, a, b)


@lowers("MatMul BatchMatMul BatchMatMulV2", "BatchMatMul")
def matmul(ops: Ops, node: Node, a: Tensor, b: Tensor) -> Tensor:
    names = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    first, second = (node.get(name, False) for name in names)
    return ops("BatchMatMul", *ops.matched(a, b), transposeA=first, transposeB=second)


def fusion(node: Node, extra: tuple[Tensor, ...]) -> tuple[list[Tensor | None], dict[str, Any]]:
    """The bias and the slopes of a fused op, and the attributes of its activation."""
    fused = [name.lower() for name in node.get("fused_ops", [])]
    require("fusedbatchnorm" not in fused, "TensorFlow.js cannot fuse a batch normalisation")
    activation = (fused[1:] or ["linear"])[0]
    operands: list[Tensor | None] = [*extra] if "biasadd" in fused else [None, *extra]
    attrs: dict[str, Any] = {"activation": activation}
    if activation == "leakyrelu":
        attrs["leakyreluAlpha"] = node.get("leakyrelu_alpha", 0.2)
    return [*operands, None, None][:2], attrs


@lowers("_FusedMatMul")
def fused_matmul(ops: Ops, node: Node, a: Tensor, b: Tensor, *extra: Tensor) -> Tensor:
    (bias, slopes), attrs = fusion(node, extra)
    attrs |= {"transposeA": node.get("transpose_a", False)}
    attrs |= {"transposeB": node.get("transpose_b", False)}
    return ops.fused_matmul(a, b, bias, slopes, **attrs)


@lowers("Einsum")
def einsum(ops: Ops, node: Node, *tensors: Tensor) -> Tensor:
    return ops("Einsum", *tensors, equation=node["equation"])


@lowers("MatrixBandPart", "Select")
def band_part(ops: Ops, node: Node, x: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    rows, columns = np.indices(x.shape[-2:])
    below, above = ops.scalar(lower), ops.scalar(upper)
    band = ((below < 0) | (rows - columns <= below)) & ((above < 0) | (columns - rows <= above))
    return ops.where(band, x, constant(0, dtype_name(x)))


@lowers("Softmax")
def softmax(ops: Ops, node: Node, x: Tensor) -> Tensor:
    return ops.softmax(x)


@lowers("LogSoftmax", "Max Sub Exp Sum Log")
def log_softmax(ops: Ops, node: Node, x: Tensor) -> Tensor:
    return ops.log_softmax(x)


@lowers("EuclideanNorm", "Square Sum Sqrt")
def euclidean_norm(ops: Ops, node: Node, x: Tensor, axes: Tensor) -> Tensor:
    keep = node.get("keep_dims", False)
    return ops("Sqrt", ops("Sum", ops("Square", x), axis=ops.vector(axes), keepDims=keep))


@lowers("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(
    ops: Ops, node: Node, x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor
) -> Tensor:
    return ops.batch_norm(x, mean, variance, offset, scale, epsilon=node.get("epsilon", 0.001))
