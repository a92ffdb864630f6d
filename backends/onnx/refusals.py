"""Parts of the messages with which each runtime says that it doesn't implement a call.

Only deliberate refusals belong here. Any other error on a valid call is a finding.
"""

ONNXRUNTIME = (
    "Could not find an implementation",
    "Failed to find kernel for",
    "fallback to CPU EP has been explicitly disabled",
    "Dilation not supported for AutoPadType::SAME_UPPER or AutoPadType::SAME_LOWER",
    "Non per-tensor quantization is not supported",
    "MLFloat16 data type is not supported",
    "BFloat16 data type is not supported",
    "is not defined for empty set with bool type",
    "'Linear' mode only supports",
    "'Cubic' mode only supports",
    "size_ % 2 == 1 was false",  # LRN takes odd sizes only
    "X_shape.NumDimensions() == 4 was false",  # and rank 4 only
)

OPENVINO = (
    "No conversion rule found",
    "Training mode is not supported",
    "Unsupported padding mode",
    "this type of coordinate transformation mode is not supported",
    "Batch size is zero",
)
