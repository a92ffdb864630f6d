"""The numeric model of a runtime that has no float16 arithmetic of its own."""

from dataclasses import replace

from ...core.numerics import LIBRARY

# It converts float16 inputs to float32, which is exact, computes there and rounds the result once.
# So a sum of n terms is within gamma(n) at float32's roundoff, plus one rounding to float16.
WIDENING = replace(LIBRARY, name="library, float32 sums", accumulator="float32")
