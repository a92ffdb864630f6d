"""How each op becomes kernel launches, a file to a family. Importing a file declares its ops."""

from . import elementwise, reduction
from .plan import PLANS

__all__ = ["PLANS", "elementwise", "reduction"]
