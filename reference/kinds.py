"""Facts about an op that decide how graphs and models that use it are judged."""

from enum import Flag, auto


class Kind(Flag):
    """What an op does with its operands. Shared code asks these, and never an op's name."""

    OTHER = 0
    EXACT = auto()  # it never rounds, although its reference takes an `Arithmetic`
    MOVES = auto()  # it only rearranges values, so an error in its input shows in its output
    CASTS = auto()
    AVERAGES = auto()
    MEASURES = auto()  # its result depends on shapes alone
    COMBINES = auto()  # its operands may broadcast, or be reduced, to the result's shape
    ORDERED = auto()  # it has two operands, which don't commute
    POLYNOMIAL = auto()  # it only adds and multiplies, so on small integers any order is exact
    JUMPS = auto()  # its result is a float that changes in steps, as a floor does
    SATURATES = auto()  # its output can be right although its input is wrong
    STEERED = auto()  # the operands after the first decide a sign or a size, so they get no noise
    POLE = auto()  # its result is infinite where its last operand is zero
    POWER = auto()  # the same for its first operand, where the second is negative
    CLAMPS = auto()  # a quantisation after it can absorb it
    MATRIX_PRODUCT = auto()  # of data and weights, with an optional bias, in that order
    CONVOLUTION = auto()  # the same
    QUANTIZES = auto()  # its inputs are the values, a scale and a zero point
    CALIBRATES = auto()  # it quantises, with a scale and a zero point that it takes from the values
    DEQUANTIZES = auto()  # its inputs are the integers, a scale and a zero point
    REQUANTIZES = auto()  # it computes on quantised tensors, and gives one
    GIVES_QUANTIZED = QUANTIZES | CALIBRATES | REQUANTIZES
