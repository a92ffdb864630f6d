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
    "does not support past_key provided and present_key being null",
    "attn_mask must be 2D or 3D or 4D tensor",
    "Attention cannot have both past and attention_bias",
    "head_size must be a multiple of",
    "head_size shall be a multiple of",
    "Updating cos_cache and sin_cache in RotaryEmbedding is not currently supported",
    "cos_cache dimension 1 must be <= head_size / 2 and a multiple of 8",
    "batch_size must be 1 when sequence_length > 1 and past context is given",
    "does not support 8-bit weights with floating-point zero points",
    "Only 2b and 4b quantization is supported",
    "is not currently registered or supported",  # a dtype that is newer than the runtime
    "Unrecognized attribute",  # the same for an attribute, and for an input
    "not in range [min=",
    "(data) of operator (GatherBlockQuantized) in node",  # a dtype that 1.23's schema lacks
    "bits_ == 4 || bits_ == 8 was false",  # and it has no 2 bits
    "g_idx (reorder index) is not supported",
    "2-bit MatMulNBits block_size must not exceed",
    "Batchwise recurrent operations (layout == 1) are not supported",
    "operator does not support double yet",
    "Only 4-D or 5-D tensor is supported",
    "Only support GridSample Cubic mode in 4-D cases",
)

ONNXRUNTIME_WEB = (
    *ONNXRUNTIME,
    "Reading data from non-tensor typed value is not supported",
    "node_provider_type.empty() was false",  # no provider has a kernel for it
    "are supported for MatMulNBits op",  # its sizes of blocks
    "Softcap is not supported",
    "Smooth softmax is not supported",
    "causal=0 is not implemented",
    "Rotary interleaved is not supported",
    "Mask not supported",
    "Only default value (0) for Antialias attribute is supported",
    "Input f16 is not supported with reduction",
    "currently not supported vecX of uint64",
    "has zero-sized tensor(s) in inputs or outputs. This is not supported",
    "Pooling with kernelShape.length > 2 is not supported",
    "currently only support 2-dimensional conv",
    "Dilation not supported for SAME_UPPER or SAME_LOWER",
    "AddBiasReshape is not implemented",
    "trainingMode is not supported yet",
    "sliding_window_cache=1 is not implemented",
)

OPENVINO = (
    "No conversion rule found",
    "Training mode is not supported",
    "Unsupported padding mode",
    "this type of coordinate transformation mode is not supported",
    "Batch size is zero",
    "Cannot use both 'past' and 'extra_add' inputs",
    "Unknown activation function",
    "'data' must be a constant",
    "`fmod` attribute must be set to 1",
    "GridSample is only supported for 4D input tensors",
)
