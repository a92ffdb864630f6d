"""kernelproof: does this backend compute what it should? docs/python.md describes each name.

`__init__.pyi` lists the public names. Each is imported on first use, so that `--help` and the
pytest plugin don't pay for NumPy.
"""

import lazy_loader

from .backends import oclgrind

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

oclgrind.prepare()
