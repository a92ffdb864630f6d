"""The shared types. Those of tensors, dtypes and cases, which most modules need, are named here.

They are imported on first use, so that `--help` doesn't pay for NumPy.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
