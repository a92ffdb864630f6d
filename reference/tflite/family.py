"""The family of LiteRT's builtin ops, and of `.tflite` files."""

from ..family import ModelFormat, family

_MODELS = "kernelproof.models.tflite"
_COMMON = """ADD SUB MUL DIV RSQRT EXP TANH LOGISTIC RELU RELU6 PRELU GELU HARD_SWISH SOFTMAX
FULLY_CONNECTED BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV MAX_POOL_2D AVERAGE_POOL_2D
MEAN SUM ARG_MAX CAST RESHAPE TRANSPOSE CONCATENATION SLICE STRIDED_SLICE GATHER PAD SELECT_V2
RESIZE_BILINEAR QUANTIZE DEQUANTIZE"""
# The converter seldom writes these ops, or these forms of the others.
_RARE = "BITCAST BITWISE_XOR RIGHT_SHIFT ATAN2 REDUCE_PROD *:input=uint8 *:input=int16"

family(
    "tflite",
    title="LiteRT",
    model_format=ModelFormat(
        "a .tflite file",
        ".tflite",
        f"{_MODELS}.opening:read",
        f"{_MODELS}.writing:graph_file",
        magic=rb".{4}TFL3",
        write_call=f"{_MODELS}.from_case:call_file",
    ),
    builder=f"{__package__}.idioms.builder:TfliteBuilder",
    script="kernelproof.reports.scripts.litert:litert_script",
    common_ops=frozenset(f"tflite.{name}" for name in _COMMON.split()),
    rarities=_RARE.split(),
)
