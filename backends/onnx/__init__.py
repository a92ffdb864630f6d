"""Backends that run ONNX ops and models."""
