"""What the ops of com.microsoft share. Their specification is ONNX Runtime's schemas."""

from ....core import Array, Shape
from ...op import require
from ..common import require_broadcasts

FLOAT_OR_HALF = ("float32", "float16")


def require_vectors(size: int, **vectors: Array | None) -> None:
    for name, vector in vectors.items():
        require(
            vector is None or vector.shape == (size,), f"inputs.{name}: must have shape [{size}]"
        )


def require_attention_bias(bias: Array | None, scores: Shape) -> None:
    require_broadcasts("attention_bias", bias, scores)
    fits = bias is None or bias.shape[2:] == scores[2:]
    require(fits, "inputs.attention_bias: may broadcast only over the batch and the heads")
