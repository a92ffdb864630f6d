"""The family of ONNX's ops, with those that ONNX Runtime adds under com.microsoft."""

from importlib.util import find_spec

from ...core import Case
from ..family import ModelFormat, family
from ..op import require
from .dtypes import CODES

_MODELS = "kernelproof.models.onnx"
_SCALARS = {"min", "max", "constant_value", "ratio", "start", "limit", "delta"}
_COMMON = """Add Sub Mul Div Pow Sqrt Exp Erf Tanh Sigmoid Relu Gelu Clip Softmax MatMul Gemm Conv
MaxPool AveragePool GlobalAveragePool BatchNormalization LayerNormalization Mean ReduceMean Sum
ReduceSum ArgMax Cast Reshape Transpose Concat Slice Gather Pad Where Resize QuantizeLinear
DequantizeLinear"""
# Exporters seldom write these ops, or these forms of the others. 17 to 20 are float8.
_RARE = """Bit* Col2Im Det LpPool GlobalLpPool MaxRoiPool MaxUnpool RNN Hardmax Shrink *Loss
CastLike MeanVarianceNormalization ReverseSequence LRN Sinh Cosh Asinh Acosh Atanh
*Pool:dilations>1 Cast:to=17 Cast:to=18 Cast:to=19 Cast:to=20
*:noop_with_empty_axes=1 *:keep_aspect_ratio_policy=not_larger *:exclude_outside=1
*:keep_aspect_ratio_policy=not_smaller *:coordinate_transformation_mode=tf_crop_and_resize
Pow:input=int32 Pow:input=int64 NonZero:scalar *:with-g_idx *:with-cache_indirection"""


def _require_standard(call: Case) -> None:
    """Refuse the forms that runtimes and the references take, but that ONNX forbids."""
    both = call.attrs.get("auto_pad", "NOTSET") != "NOTSET" and call.attrs["pads"] is not None
    require(not both, "attrs.pads: can't go with auto_pad")
    for name in _SCALARS.intersection(call.inputs):
        require(not call.inputs[name].ndim, f"inputs.{name}: must be a scalar")


family(
    "onnx",
    prefixes=("com.microsoft",),
    model_format=ModelFormat(
        "a .onnx file",
        ".onnx",
        f"{_MODELS}.reading:read",
        "kernelproof.backends.onnx.graph_model:graph_file",
        magic=rb"\x08[\x03-\x20][\x12-\x3a]",  # it has none, but starts with its version
    ),
    built_in_models={"onnx-classifier": f"{_MODELS}.builtin:built_in"} if find_spec("onnx") else {},
    builder=f"{__package__}.idioms.builder:OnnxBuilder",
    graph_rule=_require_standard,
    script="kernelproof.reports.scripts.onnx:onnx_script",
    dtype_codes=CODES,
    common_ops=frozenset(f"onnx.{name}" for name in _COMMON.split()),
    rarities=_RARE.split(),
    views={"onnx.Identity": {}},
)
