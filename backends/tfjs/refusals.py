"""Errors with which TensorFlow.js declines a call on purpose. Any other error is a failure."""

import re

_REFUSALS = (
    # dtypes
    r"\w+ does not support complex64 tensors( in the \w+ backend)?",
    r"this backend does not support complex64",  # from js/kernels.mjs: it has no Complex kernel
    r"GPGPUProgram does not support complex64 input",
    r"(BatchMatMul|_FusedMatMul) for non non-float32 tensors not yet supported",
    r"cum(sum|prod) does not support \w+ tensors in the WASM backend",
    r"Error in MaxPool: only float32 input is supported",
    r"\w+ only supports float32 and int32",
    r"(ones|zeros)Like is not supported (for string tensors|under string dtype)",
    r"unaryKernelFunc does not support string input",
    # ranks
    r"(GPU|Slicing|Tile|Where|Transpose|Packed transpose) for rank \d+ is not yet supported",
    r"Cumulative \S+ for rank \d+ is not yet supported",
    r"WebGL backend: Reverse of rank-\d+ tensor is not yet supported",
    r"\d+-D (input|output) sampling is not yet supported",
    r"(batchToSpace|spaceToBatch)ND for rank > 4 with a \w+ backend not implemented yet",
    r"Unsupported \d+D shape",
    r"\w+ only supports rank-1 bias",
    r"Broadcasting along outer dims is not yet supported",
    # attributes
    r"wasm backend (\w+ )?does not support dataFormat",
    r"Only NHWC dataFormat supported on CPU for depthToSpace",
    r"TODO: NCHW is unimplemented",
    r"was backend only supports average pooling with dilation",
    r"Activation \w+ has not been implemented for the \w+ backend",
    r"\w+ activation not yet supported for \w+ in the wasm backend",
    r"Softmax along a non-last dimension is not yet supported",
    r"Using both ellipsisMask and \w+ is not yet supported",
    r"Unsupported partition type",
)
_REFUSAL = re.compile("|".join(_REFUSALS))


def is_refusal(message: str) -> bool:
    return bool(_REFUSAL.match(message))
