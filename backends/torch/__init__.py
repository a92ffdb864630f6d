"""PyTorch in eager mode, speaking `onnx.*` ops."""
