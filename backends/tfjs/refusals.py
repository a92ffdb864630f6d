"""Errors with which TensorFlow.js declines a call on purpose. Any other error is a failure."""

import re

_REFUSALS = (
    # dtypes
    r"Unknown dtype complex64",  # wasm has no complex tensors
    r"\w+ does not support complex64 tensors( in the \w+ backend)?",
    r"this backend does not support complex64",  # from js/kernels.mjs: it has no Complex kernel
    r"GPGPUProgram does not support complex64 input",
    r"(BatchMatMul|_FusedMatMul) for non non-float32 tensors not yet supported",
    r"cum(sum|prod) does not support \w+ tensors in the WASM backend",
    r"Error in MaxPool: only float32 input is supported",
    r"\w+ only supports float32 and int32",
    r"(ones|zeros)Like is not supported (for string tensors|under string dtype)",
    r"unaryKernelFunc does not support string input",
    r"type string is not supported",
    # ranks
    r"(GPU|Slicing|Tile|Where|Transpose|Packed transpose) for rank \d+ is not yet supported",
    r"Cumulative \S+ for rank \d+ is not yet supported",
    r"WebGL backend: Reverse of rank-\d+ tensor is not yet supported",
    r"\d+-D (input|output) sampling is not yet supported",
    r"(batchToSpace|spaceToBatch)ND for rank > 4 with a \w+ backend not implemented yet",
    r"Unsupported \d+D shape",
    r"\w+ only supports rank-1 bias",
    r"Broadcasting along outer dims is not yet supported",
    r"Error in (fused )?matMul: the input batch dimensions must either be the same",
    r"Fused(Depthwise)?Conv2D bias shape \(\d*\) does not match the number of output channels",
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
    r"its forward op gives another shape",  # from js/gradients.mjs
)
# Before 3.0 a case goes through the public op, which turns away what later releases added.
_OF_PUBLIC_OPS = (
    r"Argument '\S+' passed to '\w+' must be numeric tensor, but got string tensor",
    r"Error in [\w ]+: pad must be an integer when using,? dimRoundingMode",
    r"The output # of \w+ \(\S+\) must be an integer",
    r"Error in (fused )?matMul: (inputs must have the same rank|outer dimensions)",
    r"The sum of sizes must match the size of the axis dimension",  # a size of -1
    r"ellipsis mask is not yet supported",
    r"Un?known (data type|dtype) complex64",
)
_REFUSAL = re.compile("|".join(_REFUSALS))
_PUBLIC_REFUSAL = re.compile("|".join(_OF_PUBLIC_OPS))


def is_refusal(message: str, *, of_public_op: bool = False) -> bool:
    return bool(_REFUSAL.match(message) or (of_public_op and _PUBLIC_REFUSAL.match(message)))
