"""PyTorch in eager mode, as a backend of `onnx.*` ops."""
