"""The dtypes in which idioms are drawn."""

from ..dtypes import FLOATS

REALS = (*FLOATS, "int32", "int64")
NUMBERS = (*REALS, "int8", "uint8")
QUANTISED = ("float32", "float16")  # of the scales
