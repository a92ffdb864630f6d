"""The core ops, one file per family, under TensorFlow.js's kernel names."""
