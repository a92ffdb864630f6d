"""The family of the core ops. TensorFlow.js models call them."""

import codecs
from pathlib import Path

from ...core import Case
from ...core.formats.files import read_bytes
from ..family import CORE, ModelFormat, family
from ..op import require

_MODELS = "kernelproof.models.tfjs"
_COMMON = """Add Sub Multiply RealDiv Pow Sqrt Rsqrt Exp Erf Tanh Sigmoid Relu Relu6 ClipByValue
Softmax BatchMatMul _FusedMatMul Conv2D FusedConv2D DepthwiseConv2dNative FusedDepthwiseConv2D
MaxPool AvgPool FusedBatchNorm Mean Sum ArgMax Cast Reshape Transpose Concat Slice StridedSlice
GatherV2 PadV2 Select ResizeBilinear"""
# Gradients, volumes, sparse and ragged data and augmentation belong to training or its input.
# A converter writes no padding as a number or a rounding mode, and no stride on a shrunk axis.
_RARE = """*Grad *Backprop* *3D Dilation2D MaxPoolWithArgmax Ragged* Sparse* *Bincount Transform
RotateWithOffset FlipLeftRight UnsortedSegmentSum Cumprod *:no-window-fits *:rounded-up
*:pad=explicit *:not-per-channel *:preluActivationWeights-broadcast *:no-overlap-allowed
StridedSlice:shrinkAxisMask StridedSlice:shrinkAxisMask>1 Einsum:one-sided-sum Mod:zero
Reverse:input=bool ScatterNd:input=bool"""


def _is_model(path: Path) -> bool:
    if path.name.startswith("."):
        return False
    # Without its zero bytes, UTF-16 reads as ASCII here. The JSON parser takes either.
    return path.name == "model.json" or b'"modelTopology"' in read_bytes(path).replace(b"\0", b"")


def _require_public(call: Case) -> None:
    """Refuse the kernel calls that no public op of TensorFlow.js makes."""
    require(call.op != "Transpose" or call.inputs["x"].ndim > 1, "inputs.x: must have two axes")
    require(call.op != "Softmax" or call.attrs["dim"] >= 0, "attrs.dim: must not be negative")


family(
    CORE,
    model_format=ModelFormat(
        "a TensorFlow.js model.json",
        ".json",
        f"{_MODELS}.reading:read",
        magic=rb"(%b)?\s*\{" % codecs.BOM_UTF8,
        is_model=_is_model,
    ),
    built_in_models=dict.fromkeys(
        ("mobilenet", "detector", "attention"), f"{_MODELS}.builtin:built_in"
    ),
    builder=f"{__package__}.idioms:CoreBuilder",
    graph_rule=_require_public,
    common_ops=frozenset(_COMMON.split()),
    rarities=_RARE.split(),
    addition="Add",
    views={"Identity": {}, "Reshape": {"shape": [3, 2]}},
)
