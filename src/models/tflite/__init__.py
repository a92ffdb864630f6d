"""Reading, running and writing `.tflite` files."""
