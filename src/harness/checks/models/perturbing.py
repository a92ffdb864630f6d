"""The reference with noise on every float, to see how far rounding can move a model's outputs."""

from collections.abc import Sequence

import numpy as np

from ....core.case import Case
from ....core.dtypes import DTYPES, dtype_of
from ....core.numerics import NumericModel
from ....core.tensors import Array
from ....models.model import Tensor
from ....models.source import QUANTIZABLE
from ....reference.bounds.bounded import Bounded
from ....reference.registry import get_op
from .observing import Observer

# Most of the margin goes into the noise, so that a near tie that a backend may flip does flip.
BOUND_GAIN = 8
ROUNDING_GAIN = 64
_ROUNDOFF = 2.0**-24
_SHAPE_SIZE = 8
_FEW_BITS = 2**10
_SUM_ROUNDINGS = 1  # what a tuned sum loses, in roundings of a typical element


class Perturbed(Observer):
    """Its noise is in proportion to the error that a numeric model allows in each op."""

    def __init__(self, numerics: NumericModel, rng: np.random.Generator) -> None:
        super().__init__()
        self._numerics = numerics
        self._rng = rng

    def compute(self, case: Case) -> Sequence[Tensor]:
        op = get_op(case.op)
        case = _quantized(case) if self._numerics.dynamic_quantization else case
        outputs = op.expect_unvetted(case, self._numerics)
        with np.errstate(all="ignore"):
            return [self._with_noise(output, op.summed) for output in outputs]

    def _with_noise(self, output: Bounded, summed: bool) -> Array:
        result = output.rounded()
        if dtype_of(result).is_inexact and result.size and np.any(output.error):
            noise = self._rng.random(result.shape, np.float32) * (2 * BOUND_GAIN) - BOUND_GAIN
            result = np.asarray(result + _amplitude(output, result, summed) * noise, result.dtype)
        for part in output.open if dtype_of(result).is_real else ():
            result = np.where(part.where, np.abs(result) * 2 + 1, result)  # it may be anything
        return result


def _amplitude(output: Bounded, rounded: Array, summed: bool) -> Array:
    error = output.errors.astype(np.float32)
    largest = np.abs(rounded).max()
    if summed:
        # A sum's bound grows as n and its real error as √n, which this geometric mean does too.
        typical = np.sqrt(np.mean(np.square(np.abs(rounded)), dtype=np.float64))
        error = np.sqrt(error * np.float32(_ROUNDOFF * typical))
    elif rounded.size <= _SHAPE_SIZE and np.all(error <= 8 * _ROUNDOFF * np.abs(rounded)):
        return np.zeros_like(error)  # arithmetic on sizes, which a Cast or Floor is about to cut
    # What is exact in float32, such as the zeros of a ReLU, is exact on a backend too.
    error = np.where(output.value == rounded, 0, error)
    return np.where(np.isfinite(error), error, largest if np.isfinite(largest) else 0)


class Jittered(Observer):
    """Its noise is ROUNDING_GAIN times an ordinary kernel's rounding, in the direction `sign`.

    Two runs with one seed and opposite signs cancel in all that is linear. What is left is each
    tie that either has flipped, and roundings.
    """

    def __init__(self, rng: np.random.Generator, sign: int, quantizes: bool) -> None:
        super().__init__()
        self._quantizes = quantizes
        self._seed, self._sign = int(rng.integers(2**62)), sign
        self._calls = 0

    @np.errstate(all="ignore")
    def compute(self, case: Case) -> Sequence[Tensor]:
        self._calls += 1
        op, rng = get_op(case.op), np.random.default_rng([self._seed, self._calls])
        outputs = op.values_of(_quantized(case) if self._quantizes else case)
        if any(output.accepts and DTYPES[output.dtype].is_integer for output in outputs):
            outputs = op.values_of(nudged(case, rng, self._sign))  # it rounds to levels, or ranks
        if not op.signature.takes_arithmetic:  # it only moves values
            return [output.rounded() for output in outputs]
        return [self._with_noise(output, op.summed, rng) for output in outputs]

    def _with_noise(self, output: Bounded, summed: bool, rng: np.random.Generator) -> Array:
        result, value = output.rounded(), output.value
        if not (row := dtype_of(result)).is_float:
            return result
        # Sizes, masks and zeros are exact anywhere. Whether any other value happens to be exact
        # differs from run to run, and the noise must not.
        rounds = (np.abs(value) < row.largest / 2) & (np.frexp(value)[0] * _FEW_BITS % 1 > 0)
        if not rounds.any():
            return result
        size = np.where(rounds, np.abs(value), 0.0)
        if summed:
            size = size + rounds * _SUM_ROUNDINGS * np.mean(size, where=rounds)
        noisy = value + _noise(result, rng) * self._sign * size
        return np.where(np.abs(noisy) < row.largest, noisy, value).astype(result.dtype)


def quantizable(case: Case) -> str:
    """Return the factor of a product that a runtime may round to 8 bits, if it has one."""
    return next((name for name in case.inputs if QUANTIZABLE + name in case.setup), "")


def _quantized(case: Case) -> Case:
    """Return the case with that factor on levels, whose step follows the largest of each row."""
    if not (name := quantizable(case)) or not dtype_of(x := case.inputs[name]).is_float:
        return case
    wide = x.astype(np.float64)
    is_weight = name != next(iter(case.inputs))  # which has one scale
    peaks = np.abs(wide).max(None if is_weight else -1, keepdims=True, initial=0)
    step = np.where(peaks > 0, peaks / 127, 1)
    return case.with_inputs({name: (np.rint(wide / step) * step).astype(x.dtype)})


def _noise(like: Array, rng: np.random.Generator) -> Array:
    """Return relative noise. A 16-bit float's last place already decides every tie."""
    eps = dtype_of(like).eps
    reach = eps if eps > DTYPES["float32"].eps else ROUNDING_GAIN * eps
    return np.asarray((rng.random(like.shape, np.float32) * 2 - 1) * np.float32(reach))


def nudged(case: Case, rng: np.random.Generator, sign: int) -> Case:
    """Return the case with jitter on its float inputs."""
    floats = {name: x for name, x in case.inputs.items() if dtype_of(x).is_float}
    return case.with_inputs(
        {name: np.asarray(x + sign * _noise(x, rng) * x, x.dtype) for name, x in floats.items()}
    )
