"""The ops of the domain com.microsoft, which ONNX Runtime defines and its tools write."""
