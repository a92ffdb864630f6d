"""The version that LiteRT's converter gives a call. A delegate refuses one newer than it knows."""

from collections.abc import Iterator, Mapping

from ...core import Shape
from ...core.graph import Node

# For some ops, features and the version that they need. The first that a call has decides, and
# otherwise it is 1. The facts are those of the converter's op_version.cc.
_VERSIONS = {
    "ABS": "int32=5 int16=3 int8=2 uint8=2",
    "ADD": "int64=4 int16=3 int8=2",
    "ARG_MAX ARG_MIN DEPTH_TO_SPACE GREATER LESS_EQUAL SPACE_TO_DEPTH SPLIT_V": "int8=2",
    "AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION GREATER_EQUAL LESS LOGISTIC": "int16=3 int8=2",
    "BROADCAST_TO": "int8=3 int16=3 any=2",
    "CAST": "float16=5 to-float16=5 int8=3 to-int8=3",
    "CONV_2D": "grouped=6 int16=4 int8=3 hybrid+per-channel=5 hybrid=2",
    "DEPTHWISE_CONV_2D": "int16=5 hybrid+per-channel=6 hybrid=4 int8=3 dilated=2",
    "DEQUANTIZE": "int16=3 float16=3 per-channel=5 int8=2",
    "DIV": "broadcast+rank>4=2",
    "DYNAMIC_UPDATE_SLICE": "int16=4",
    "EQUAL NOT_EQUAL SQUARED_DIFFERENCE SUM": "int8=2",
    "EXP": "int8=2 int16=2",
    "FLOOR_DIV": "float32=2",
    "FULLY_CONNECTED": "hybrid+per-channel=12 int16=7 keep_num_dims=5 int8=4 "
    "hybrid+asymmetric_quantize_inputs=9 hybrid=3",
    "GATHER": "batch_dims=5 int16=4 bool=3 int8=2",
    "GATHER_ND": "bool=5 int16=3",
    "GELU": "int8=2 uint8=2",
    "LEAKY_RELU": "int16=2",
    "MAXIMUM MINIMUM": "int16=4 broadcast+rank>4=3 int8=2",
    "MAX_POOL_2D MEAN MIRROR_PAD PACK REDUCE_MAX REDUCE_MIN RELU6 TANH": "int16=3 int8=2",
    "MUL": "int64=5 int16=4 int8=2",
    "PAD PADV2": "rank>4=4 int16=3 int8=2",
    "QUANTIZE": "per-channel=3 to-int16=2",
    "RELU": "int16=3 int8=2 uint8=2",
    "RESIZE_BILINEAR": "int16=4 half_pixel_centers=3 int8=2",
    "RESIZE_NEAREST_NEIGHBOR": "int16=4 half_pixel_centers=3 align_corners=3 int8=2",
    "REVERSE_V2": "int8=3 bool=2",
    "SIGN": "int32=2",
    "SLICE": "rank>4=5 int16=4 int8=2",
    "SOFTMAX TOPK_V2": "int16=3 int8=2",
    "SPLIT": "int16=4 int32=3 int8=2",
    "STRIDED_SLICE": "ellipsis_mask=6 new_axis_mask=6 rank>4=4 bool=3 int8=2",
    "SUB": "int16=5 int64=4 broadcast+rank>4=3 int8=2",
    "TILE": "int8=3",
    "TRANSPOSE": "rank>5=6 int16=5 rank>4=4 bool=3 int8=2",
    "TRANSPOSE_CONV": "fused_activation_function=4 bias=3 int8=2 int16=2 hybrid=2",
    "UNPACK": "int8=2 uint8=2 bool=3 int16=4",
}
_RULES = {
    f"tflite.{name}": [rule.split("=") for rule in rules.split()]
    for names, rules in _VERSIONS.items()
    for name in names.split()
}


def version_of(node: Node, types: Mapping[str, tuple[str, Shape]]) -> int:
    features = set(_features(node, {port: types[name] for port, name in node.inputs.items()}))
    rules = _RULES.get(node.op, ())
    return next((int(version) for needs, version in rules if {*needs.split("+")} <= features), 1)


def _features(node: Node, inputs: Mapping[str, tuple[str, Shape]]) -> Iterator[str]:
    attrs, (dtype, shape) = node.attrs, next(iter(inputs.values()))
    shapes = {shape for _, shape in inputs.values()}
    yield from ("any", dtype, f"to-{attrs.get('dtype')}", *inputs)
    yield from (name for name, value in attrs.items() if value and value != "NONE")
    yield from (f"rank>{rank}" for rank in range(max(map(len, shapes))))
    if len(shapes) > 1:
        yield "broadcast"
    if any(name.endswith("scale") and isinstance(x, list) and x[1:] for name, x in attrs.items()):
        yield "per-channel"
    if max(attrs.get("dilation_h_factor", 1), attrs.get("dilation_w_factor", 1)) > 1:
        yield "dilated"
    if weights := inputs.get("filter"):
        yield from ["hybrid"] * (dtype == "float32" != weights[0])
        yield from ["grouped"] * (weights[1][-1] != shape[-1])
