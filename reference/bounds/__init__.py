"""Values that carry their error, and the arithmetic on them. References are written with these."""

from .arithmetic import ULP as ULP, Arithmetic as Arithmetic, Operand as Operand
from .bounded import Bounded as Bounded, choose as choose, integer_result as integer_result
from .functions import function as function, power as power, root as root
