"""The patterns that people write in PyTorch, and that its compilers rewrite."""
