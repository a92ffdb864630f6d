"""PyTorch's ATen ops on the arithmetic that carries its error. Nothing here imports PyTorch."""
