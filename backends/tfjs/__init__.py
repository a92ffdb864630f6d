"""The TensorFlow.js backends."""
