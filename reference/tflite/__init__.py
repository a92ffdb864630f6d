"""The builtin ops of LiteRT, which `.tflite` files call."""
