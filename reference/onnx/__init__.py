"""The ONNX ops, named `onnx.*`, with related ones in one file."""
