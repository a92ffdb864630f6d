"""What an op's strategy is written with: shapes, choices and values."""

from .draw import Call as Call, Draw as Draw, Tensor as Tensor, Theme as Theme
from .values import (
    Filler as Filler,
    Palette as Palette,
    Values as Values,
    below as below,
    between as between,
    mapped as mapped,
    mostly as mostly,
)
