"""Reading TensorFlow.js models."""
