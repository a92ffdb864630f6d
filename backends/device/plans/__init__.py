"""How each op becomes kernel launches, a file to a family. Importing a file declares its ops."""

import importlib
import pkgutil

from .plan import PLANS

__all__ = ["PLANS"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
