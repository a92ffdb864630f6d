"""Parts of the messages with which each runtime says that it doesn't implement a call."""

ONNXRUNTIME = (
    "Could not find an implementation",
    "fallback to CPU EP has been explicitly disabled",
)

OPENVINO = ("No conversion rule found",)
