"""The ONNX ops, one file per family, named `onnx.*`."""
