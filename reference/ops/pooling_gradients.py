"""The gradients of pooling, and the rule for a gradient that follows a tied maximum."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Filler, Tensor
from ..op import op, require
from ..shared.window_bounds import (
    ONLY_PADDING,
    averaging_error,
    only_padding,
    window_counts,
    window_maxima,
)
from ..shared.windows import (
    Patches,
    Piece,
    Windows,
    correlate_transposed,
    output_sizes,
    overlap_add,
    tap_counts,
)
from .pooling import AVERAGE_BOUND, pool_traits, pool_windows, windows_in
from .window_attributes import OWN_PADDING, Pad, Pad3D, Rounding, Sizes, open_if_cropped
from .window_calls import EVERY_PAD, NUMBERS, draw_geometry
from .window_shrinks import window_shrinks, with_derived

ROUTED_BOUND = "a sum of n terms; any of a window's tied maxima may receive its gradient"


def require_gradient(dy: Array, x: Array, windows: Windows) -> None:
    shape = (len(x), *output_sizes(windows), x.shape[-1])
    require(dy.shape == shape, f"inputs.dy: must have the result's shape, {list(shape)}")
    require(dy.dtype == x.dtype, "inputs: must all have the same dtype")


def routed(
    fp: Arithmetic,
    dy: Array,
    scores: Patches,
    slack: Callable[[Array], Array | float],
    windows: Windows,
    collect: Callable[[Array, Piece], Array],
    terms: int,
) -> Bounded:
    """Each window's `dy`, sent to a tap whose score is within `slack(best)` of the best.

    `collect` adds up an array shaped like a piece of `scores`, [batch, *outputs, taps, channels].
    """
    best = scores.over_taps(np.maximum, lambda piece: piece.seen)
    enough, taps = best - slack(best), np.arange(math.prod(tap_counts(windows)))[:, None]

    def best_taps(piece: Piece) -> Array:
        return np.where((piece.seen == best) | np.isnan(piece.seen), taps[piece.taps], len(taps))

    def able(piece: Piece) -> Array:
        return np.asarray((piece.seen >= enough) & (piece.cells >= 0))

    def sent(shares: Array, to: Callable[[Piece], Array] = able) -> Array:
        return np.asarray(sum(collect(np.where(to(piece), shares, 0), piece) for piece in scores))

    first = scores.over_taps(np.minimum, best_taps)
    result = fp.sums(
        lambda dy: sent(dy[..., None, :], lambda piece: taps[piece.taps] == first), dy, terms=terms
    )
    tied, shares = scores.over_taps(np.add, able) > 1, dy[..., None, :].astype(np.float64)
    lost = ~(best > -fp.largest)  # no tap beats the starting value, so dy may go anywhere
    # A kernel may multiply dy by a mask of zeros and ones.
    unclear = lost | ~np.isfinite(shares) | ((best > fp.largest) & tied)

    def some_tie_rule(got: Sequence[Array]) -> Array:
        """Each element is within what ties could bring it, and no gradient is lost or doubled."""
        sure = np.where(unclear, 0, shares)
        low, high = (sent(np.where(tied, f(sure, 0), sure)) for f in (np.minimum, np.maximum))
        reach = sent(np.abs(sure))
        error = np.where(
            2 * reach < fp.largest, fp.gamma(terms) * reach + terms * fp.underflow, np.inf
        )
        within = ~((got[0] < low - error) | (got[0] > high + error) | np.isnan(got[0]))
        places = tuple(range(got[0].ndim - 1))
        drift = np.abs((got[0] - result.value).sum(places)) - error.sum(places)
        kept = ~(drift > 0) | unclear.any(tuple(range(unclear.ndim - 1)))
        # TensorFlow's 3-D kernel for the CPU gives the whole gradient to each tied maximum.
        if len(windows) == 3:
            kept = kept | (np.abs(got[0] - sent(sure)) <= error).all(places)
        return np.asarray((within | np.isinf(error)) & kept & (sent(tied) > 0))

    if tied.any():
        result = result.accepting(some_tie_rule)
    if unclear.any():
        touched = sent(unclear, lambda piece: np.ones(piece.cells.shape, bool)) > 0
        touched = touched | lost.any(tuple(range(lost.ndim - 1)))
        result = result.leave_open(ONLY_PADDING, only_padding(windows).any(), may_raise=True)
        return result.leave_open("the gradient of a window that isn't finite", touched)
    return result


def onto_input(windows: Windows) -> Callable[[Array, Piece], Array]:
    """Return the `collect` of a gradient for the input."""
    return lambda parts, piece: overlap_add(parts, piece.cells, windows)


def forward_pair(
    dtype: str, shape: Shape, result: Shape, forward: Callable[[Array], Array]
) -> tuple[Tensor, Tensor]:
    """An input, and the forward pass's result for it. A call must list them in that order."""
    latest: list[Array] = []

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        latest[:] = [filler.fill(dtype, shape)]
        return latest[0]

    return Tensor(dtype, shape, fill), Tensor(dtype, result, lambda *_: forward(latest[0]))


def _calls(rank: int, *, with_output: bool) -> Callable[[Draw], Call]:
    def strategy(draw: Draw) -> Call:
        # The gradients of the two-dimensional ops don't pass dimRoundingMode on.
        pads = EVERY_PAD if rank == 2 else NUMBERS
        geometry = draw_geometry(draw, rank, pads, rounding=rank == 3, pooling=True)
        result = geometry.result(geometry.channels)
        inputs = {"dy": draw.tensor(result), "input": draw.tensor(geometry.image)}
        if with_output:
            inputs["input"], inputs["output"] = forward_pair(
                draw.dtype, geometry.image, result, lambda x: window_maxima(x, geometry.windows)
            )
        rounding = ("dimRoundingMode",) if rank == 3 else ()
        return Call(inputs, geometry.pick("filterSize", "strides", "pad", *rounding))

    return strategy


def _max_gradient(fp: Arithmetic, dy: Array, x: Array, output: Array, windows: Windows) -> Bounded:
    require_gradient(dy, x, windows)
    maxima = window_maxima(x, windows)
    agrees = output.shape == dy.shape and ((output == maxima) | ~(maxima > -np.inf)).all()
    require(agrees and output.dtype == x.dtype, "inputs.output: must be the pooled input")
    scores, terms = Patches(x, windows, -np.inf), math.prod(tap_counts(windows))
    return routed(fp, dy, scores, lambda best: 0.0, windows, onto_input(windows), terms)


def _average_gradient(fp: Arithmetic, dy: Array, x: Array, windows: Windows) -> Bounded:
    require_gradient(dy, x, windows)
    counts, terms = np.maximum(window_counts(windows), 1), math.prod(tap_counts(windows))

    def spread(shares: Array) -> Array:
        ones = np.ones((*tap_counts(windows), 1, x.shape[-1]))
        return correlate_transposed(shares, ones, windows, groups=x.shape[-1])

    sizes = np.where(np.isfinite(dy), np.abs(dy), 0.0)
    magnitude = spread(sizes / counts)
    result = Bounded(spread(dy / counts), fp.dtype, averaging_error(fp, terms, magnitude))
    return result.unjudged(magnitude * terms * (1 + fp.gamma(terms)) > fp.largest)


def _with_output(case: Case) -> Case:
    x = case.inputs["input"]
    return case.with_inputs({"output": window_maxima(x, windows_in(x, case.attrs))})


_COMMON: dict[str, Any] = {"fills": 2, "traits": pool_traits, "differs": OWN_PADDING}
_AVERAGE: dict[str, Any] = _COMMON | {
    "bound": AVERAGE_BOUND,
    "summed": True,
    "shrinks": window_shrinks,
}
_MAX: dict[str, Any] = _COMMON | {
    "bound": ROUTED_BOUND,
    "summed": True,
    "shrinks": with_derived(window_shrinks, "input", _with_output),
}


@op("MaxPoolGrad", _calls(2, with_output=True), **_MAX)
def max_pool_gradient(
    fp: Arithmetic,
    dy: Array,
    input: Array,
    output: Array,
    *,
    filterSize: Sizes,
    strides: Sizes,
    pad: Pad,
    dimRoundingMode: str | None = None,
) -> Bounded:
    windows = pool_windows(input, 2, filterSize, strides, pad, dimRoundingMode)
    return _max_gradient(fp, dy, input, output, windows)


@op("MaxPool3DGrad", _calls(3, with_output=True), **_MAX)
def max_pool_3d_gradient(
    fp: Arithmetic,
    dy: Array,
    input: Array,
    output: Array,
    *,
    filterSize: Sizes,
    strides: Sizes,
    pad: Pad3D,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    windows = pool_windows(input, 3, filterSize, strides, pad, dimRoundingMode)
    return open_if_cropped(_max_gradient(fp, dy, input, output, windows), windows, pad)


@op("AvgPoolGrad", _calls(2, with_output=False), **_AVERAGE)
def average_pool_gradient(
    fp: Arithmetic, dy: Array, input: Array, *, filterSize: Sizes, strides: Sizes, pad: Pad
) -> Bounded:
    return _average_gradient(fp, dy, input, pool_windows(input, 2, filterSize, strides, pad))


@op("AvgPool3DGrad", _calls(3, with_output=False), **_AVERAGE)
def average_pool_3d_gradient(
    fp: Arithmetic,
    dy: Array,
    input: Array,
    *,
    filterSize: Sizes,
    strides: Sizes,
    pad: Pad3D,
    dimRoundingMode: Rounding = None,
) -> Bounded:
    windows = pool_windows(input, 3, filterSize, strides, pad, dimRoundingMode)
    return open_if_cropped(_average_gradient(fp, dy, input, windows), windows, pad)
