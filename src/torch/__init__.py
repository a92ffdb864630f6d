"""Testing a kernel against a PyTorch reference, forward and backward. docs/torch.md has a guide."""

try:
    import torch as _  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "kernelproof.torch needs PyTorch: pip install 'kernelproof[torch]'"
    ) from error

from .checks import assert_close, check_call, check_kernel

__all__ = ["assert_close", "check_call", "check_kernel"]
