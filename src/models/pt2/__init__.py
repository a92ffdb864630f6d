"""Programs that `torch.export` saves. Nothing here imports PyTorch, or unpickles a file."""
