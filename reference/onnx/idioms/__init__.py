"""The ONNX idioms: patterns that exporters write, from which graphs are grown."""
