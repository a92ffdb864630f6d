"""The core ops, under TensorFlow.js's kernel names, with related ones in one file."""
