"""Bounds for a device that stores float32 tensors as float16, and may compute in that too.

Inputs are rounded on upload, so the reference starts from the rounded ones. An op may take several
passes, each of which stores its result, so any step may lose one float16 rounding.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from ...core import DTYPES, Array, Case, dtype_of
from ...core.numerics import NumericModel
from .arithmetic import ULP, Arithmetic, Operand
from .bounded import Bounded

LARGEST = 65504.0
TINY = 2.0**-14  # the smallest normal number; a device may flush what is below it
ROUNDOFF = 2.0**-10  # a store may truncate
WHOLE = 2048  # every integer up to this is a float16

OVERFLOW = "beyond 65504, the range of float16"
_INPUT_OVERFLOW = f"an input {OVERFLOW}"
OVERFLOW_REASONS = (OVERFLOW, _INPUT_OVERFLOW)
_LARGE_INTEGER = "an integer above 2048, which a float16 texture rounds"

ArithmeticOf = Callable[[NumericModel, str], Arithmetic]


class HalfArithmetic(Arithmetic):
    def __init__(self, numerics: NumericModel, dtype: str) -> None:
        super().__init__(numerics, "float32")  # what a shader computes in, whatever `dtype` is
        self._shader_u = self.u
        self.u = ROUNDOFF + self._shader_u * (1 + ROUNDOFF)
        self._computes_in_half = numerics.precision == "float16"
        self.tiny, self.largest = TINY, LARGEST
        self.underflow = self.sum_underflow = TINY
        self.accumulator = DTYPES["float16"]  # partial sums are stored too
        self.accumulator_u = self.u
        self.eps = self.accumulator.eps if self._computes_in_half else ULP  # of its functions

    def of(self, operand: Operand) -> Bounded:
        """Return a bounded value. A constant is rounded, as it may arrive in a texture."""
        if isinstance(operand, float | int) and not _is_half(np.float64(operand)):
            return self.result(np.float64(operand), 0.0)
        return super().of(operand)

    def gamma(self, roundings: Any) -> Any:
        """Return the error of n float32 roundings, and a store for each pass.

        A pass at least halves the terms that are left, and one more may scale or add a bias.
        """
        if self._computes_in_half:
            return super().gamma(roundings)
        count = np.asarray(roundings)
        stores = np.minimum(count, np.ceil(np.log2(np.maximum(count, 1))) + 1)
        total = count * self._shader_u + stores * ROUNDOFF
        return np.where(total < 1, total / np.maximum(1 - total, 1e-300), np.inf)


@lru_cache(256)
def arithmetic_of(numerics: NumericModel, dtype: str) -> Arithmetic:
    """Return the arithmetic in which a numeric model computes tensors of this dtype."""
    return (HalfArithmetic if numerics.storage else Arithmetic)(numerics, dtype)


def uploaded(case: Case, numerics: NumericModel) -> Case:
    """Return the case as the device stores it. Values out of range stay, to be judged as such."""
    if numerics.precision == "bfloat16":
        floats = {name: x for name, x in case.inputs.items() if x.dtype == np.float32}
        return case.with_inputs({name: _in_bfloat16(x) for name, x in floats.items()})
    if not numerics.storage:
        return case
    floats = {name: x for name, x in case.inputs.items() if dtype_of(x).is_inexact}
    return case.with_inputs({name: _rounded(x) for name, x in floats.items()})


def _in_bfloat16(array: Array) -> Array:
    """Return float32 values cut to their first 16 bits, which takes none out of range."""
    return np.asarray(array.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32)


def _rounded(array: Array) -> Array:
    if dtype_of(array).is_complex:
        result = np.empty_like(array)
        result.real, result.imag = _rounded(array.real), _rounded(array.imag)
        return result
    with np.errstate(all="ignore"):
        size, nearest = np.abs(array), array.astype(np.float16).astype(array.dtype)
        return np.where(size > LARGEST, array, np.where(size < TINY, array * 0, nearest))


def _is_half(value: Any) -> Any:
    with np.errstate(all="ignore"):
        return (value.astype(np.float16) == value) & ((np.abs(value) >= TINY) | (value == 0))


def exceeds_range(array: Array) -> bool:
    if not dtype_of(array).is_inexact:
        return False
    return bool((np.isfinite(array) & (np.abs(array) > LARGEST)).any())


def _large_integers(array: Array) -> Array:
    return np.abs(array.astype(np.float64)) > WHOLE


def _stored(output: Bounded, in_textures: bool) -> Bounded:
    if dtype_of(output.value).is_integer and in_textures:
        return output.leave_open(_LARGE_INTEGER, _large_integers(output.value))
    if not dtype_of(output.value).is_inexact:
        return output
    reach = np.abs(output.value) + output.error
    finite = np.isfinite(output.value)
    exact = (output.errors == 0) & _is_half(output.value.real) & _is_half(output.value.imag)
    lost = ROUNDOFF * reach + np.where(np.abs(output.value) - output.error < TINY, TINY, 0.0)
    output = output.widened(np.where(exact | ~finite, 0.0, lost))
    if output.dtype == "bfloat16":  # which is then rounded again, to fewer bits
        is_held = exact & (output.rounded() == output.value)
        output = output.widened(np.where(is_held | ~finite, 0.0, DTYPES["bfloat16"].eps * reach))
    # A device may saturate where IEEE 754 gives infinity, and so may store infinity as 65504.
    return output.leave_open(OVERFLOW, reach > LARGEST)


def in_reduced_precision(
    case: Case, numerics: NumericModel, compute: Callable[[Case, ArithmeticOf], list[Bounded]]
) -> list[Bounded]:
    """Return an op's outputs on a device that rounds its inputs. `compute` runs its reference."""
    try:
        outputs = compute(uploaded(case, numerics), arithmetic_of)
    except ValueError:  # rounding has made the call invalid, if it was valid before
        reason = "a call that rounding on upload makes invalid"
        return [_all_open(output.unjudged(), reason) for output in compute(case, Arithmetic)]
    if not numerics.storage:
        return outputs
    in_textures = not numerics.precision  # a runtime that computes in float16 keeps its integers
    with np.errstate(all="ignore"):
        outputs = [_stored(output, in_textures) for output in outputs]
    arrays = case.inputs.values()
    if any(exceeds_range(x) or np.isinf(x).any() for x in arrays if dtype_of(x).is_inexact):
        return [_all_open(output, _INPUT_OVERFLOW) for output in outputs]
    if in_textures and any(_large_integers(x).any() for x in arrays if dtype_of(x).is_integer):
        return [_all_open(output, _LARGE_INTEGER) for output in outputs]
    return outputs


def _all_open(output: Bounded, reason: str) -> Bounded:
    return replace(output.leave_open(reason, True, may_raise=True), any_shape=True)
