"""One step of RNN, GRU or LSTM, with the error that the step itself may add."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...core import Array, all_of, any_of
from ..bounds import Arithmetic, Bounded, Operand, choose, function
from ..bounds.arithmetic import finite_magnitude
from ..bounds.bounded import stacked
from ..op import require
from ..ops.normalization import either

Gate = Callable[[Bounded], Bounded]


def _surely_nan(x: Bounded) -> Array:
    return np.asarray(np.isnan(x.value) & np.isfinite(x.error))


def _settled(x: Bounded, where: Callable[[], Array]) -> Bounded:
    """Return `x` with no error in the elements that `where` selects, none of which is finite.

    `Arithmetic` gives up on a NaN or an infinity that meets a number of doubtful sign, such as a
    state of zero. A backend that drops NaN would then always pass.
    """
    if all_of(np.isfinite(x.value)):
        return x
    return x.with_error(np.where(where(), 0.0, x.error))


def plus(fp: Arithmetic, a: Operand, b: Operand) -> Bounded:
    x, y = fp.of(a), fp.of(b)

    def special() -> Array:
        exact = ~(np.isfinite(x.value) & np.isfinite(y.value)) & np.isfinite(x.error + y.error)
        return np.asarray(exact | _surely_nan(x) | _surely_nan(y))

    return _settled(fp.add(x, y), special)


def _minus(fp: Arithmetic, a: Operand, b: Operand) -> Bounded:
    return plus(fp, a, fp.neg(b))


def _times(fp: Arithmetic, a: Operand, b: Operand) -> Bounded:
    x, y = fp.of(a), fp.of(b)
    return _settled(fp.mul(x, y), lambda: _surely_nan(x) | _surely_nan(y))


@dataclass(frozen=True)
class Activation:
    formula: Callable[..., Bounded]  # of the arithmetic, x, and alpha and beta if it has them
    defaults: tuple[float | None, ...] = ()  # None where no ONNX op is left to give one


def _rectified(fp: Arithmetic, x: Bounded, negative: Callable[[Bounded], Bounded]) -> Bounded:
    """Return x above 0 and `negative` below. As a sum, its bound holds on both sides at once."""
    return fp.add(fp.clip(x, low=0), negative(fp.clip(x, high=0)))


def _thresholded(fp: Arithmetic, x: Bounded, alpha: float) -> Bounded:
    # At alpha itself, the text here keeps x and the op ThresholdedRelu doesn't.
    on_edge = np.abs(x.value - np.float32(alpha)) <= x.error + fp.u * abs(alpha)
    return choose(x.value >= alpha, x, fp.of(0.0)).unjudged(on_edge | np.isnan(x.value))


def _softsign(fp: Arithmetic, x: Bounded) -> Bounded:
    size = choose(x.value < 0, fp.neg(x), x)
    return fp.div(x, fp.add(1.0, size)).unjudged(np.isinf(x.value))


ACTIVATIONS = {
    "Sigmoid": Activation(lambda fp, x: function(fp, "sigmoid", x)),
    "Tanh": Activation(lambda fp, x: function(fp, "tanh", x)),
    "Relu": Activation(lambda fp, x: fp.clip(x, low=0)),
    "Affine": Activation(lambda fp, x, a, b: fp.add(fp.mul(a, x), b), (None, None)),
    "LeakyRelu": Activation(lambda fp, x, a: _rectified(fp, x, partial(fp.mul, a)), (0.01,)),
    "ThresholdedRelu": Activation(_thresholded, (1.0,)),
    "ScaledTanh": Activation(
        lambda fp, x, a, b: fp.mul(a, function(fp, "tanh", fp.mul(b, x))), (None, None)
    ),
    "HardSigmoid": Activation(
        lambda fp, x, a, b: fp.clip(fp.add(fp.mul(a, x), b), 0, 1), (0.2, 0.5)
    ),
    "Elu": Activation(
        lambda fp, x, a: _rectified(fp, x, lambda x: fp.mul(a, function(fp, "expm1", x))), (1.0,)
    ),
    "Softsign": Activation(_softsign),
    "Softplus": Activation(lambda fp, x: function(fp, "softplus", x)),
}


def gates_of(
    fp: Arithmetic,
    names: Sequence[str],
    alphas: Sequence[float] | None,
    betas: Sequence[float] | None,
    clip: float | None,
) -> list[Gate]:
    """Return the named activations. Each that has an alpha or a beta takes the next of its list."""
    require(clip is None or clip > 0, "attrs.clip: must be positive")

    def apply(name: str, parameters: list[float | None], x: Bounded) -> Bounded:
        x = x if clip is None else fp.clip(x, -clip, clip).widened(fp.of(float(clip)).error)
        y = ACTIVATIONS[name].formula(fp, x, *parameters)
        # A sum that may overflow may be NaN, however flat the function is out there.
        lost = np.isinf(x.error)
        for part in y.open:
            lost = lost | part.where
        y = Bounded(y.value, y.dtype, y.error).unjudged(lost)
        return _settled(y, lambda: _surely_nan(x) & np.isnan(y.value))

    gates: list[Gate] = []
    lists = [iter(alphas or ()), iter(betas or ())]
    for name in names:
        require(name in ACTIVATIONS, f"attrs.activations: must be among {', '.join(ACTIVATIONS)}")
        parameters = list(map(next, lists, ACTIVATIONS[name].defaults))
        require(None not in parameters, f"attrs.activation_alpha: {name} needs alpha and beta")
        gates.append(partial(apply, name, parameters))
    require(not [*lists[0], *lists[1]], "attrs.activation_alpha: it or beta has values left over")
    return gates


class Terms:
    """Parts of a gate's sum. Each carries gamma(n) of its own size, for the n of the whole sum.

    So their errors add up to the bound of Higham, section 3.1, however a backend mixes the parts.
    `Arithmetic.sums` gives the same, but would go over all the weights again at each step.
    """

    def __init__(self, fp: Arithmetic, count: int) -> None:
        self._fp = fp
        # The relative error of such a sum, read off one product that is no integer.
        self._relative = float(fp.sums(np.multiply, 0.5, 255.0, terms=count).errors) / 127.5
        self._underflow = count * fp.sum_underflow

    def of(self, term: Bounded) -> Bounded:
        return self._bounded(term.value, np.abs(term.value), term.errors)

    def times(self, weights: Array) -> Callable[[Bounded], Bounded]:
        """Return the function that multiplies rows by the transpose of `weights`."""
        wide = weights.astype(np.float64).T
        sizes = finite_magnitude(wide)
        infinite = np.isinf(wide).any(axis=0)

        def product(x: Bounded) -> Bounded:
            total = self._bounded(
                x.value @ wide, finite_magnitude(x.value) @ sizes, x.errors @ sizes
            )
            # An infinite weight makes much of the sign of a factor.
            unsigned = (x.errors > np.abs(x.value)).any(axis=-1, keepdims=True)
            return total.unjudged(infinite & unsigned)

        return product

    def _bounded(self, value: Array, magnitude: Array, carried: Array) -> Bounded:
        reach = finite_magnitude(magnitude) + carried
        error = carried + self._relative * reach + self._underflow
        # Four parts this small can't overflow in any order.
        error = np.where(np.isfinite(value), error, 0.0)
        return Bounded(value, self._fp.dtype, error).unjudged(~(4 * reach < self._fp.largest))


def _split(x: Bounded, count: int) -> list[Bounded]:
    width = x.shape[-1] // count
    return [_part(x, np.s_[..., at * width : (at + 1) * width]) for at in range(count)]


def _part(x: Bounded, place: Any) -> Bounded:
    return Bounded(x.value[place], x.dtype, x.errors[place])


@dataclass(frozen=True, eq=False)
class Direction:
    """What a step needs of one direction of a layer."""

    fp: Arithmetic
    terms: Terms
    recurrence: Array  # R
    bias: Array  # Rb
    gates: Sequence[Gate]
    peepholes: Array | None

    def recurrent(self, rows: slice = slice(None)) -> Callable[[Bounded], Bounded]:
        """Return the function H·Rᵀ + Rb, for these rows of R."""
        product = self.terms.times(self.recurrence[rows])
        bias = self.terms.of(self.fp.of(self.bias[rows]))
        return lambda hidden: plus(self.fp, product(hidden), bias)


# Takes some steps, along a first axis: X·Wᵀ + Wb, the hidden state before each with the cell state
# before the first, and which steps each sequence has. Gives the states after each.
Step = Callable[[Bounded, Sequence[Bounded], Array], list[Bounded]]


def rnn_step(way: Direction) -> Step:
    recurrent = way.recurrent()
    return lambda fed, states, live: [way.gates[0](plus(way.fp, fed, recurrent(states[0])))]


def gru_step(way: Direction, *, linear_before_reset: bool) -> Step:
    fp, (f, g), gated = way.fp, way.gates, 2 * way.recurrence.shape[1]
    of_gates, of_candidate = way.recurrent(slice(gated)), way.recurrent(slice(gated, None))

    def step(fed: Bounded, states: Sequence[Bounded], live: Array) -> list[Bounded]:
        (hidden,) = states
        update, reset = _split(f(plus(fp, _part(fed, np.s_[..., :gated]), of_gates(hidden))), 2)
        if linear_before_reset:
            recalled = way.terms.of(_times(fp, reset, of_candidate(hidden)))
        else:
            recalled = of_candidate(_times(fp, reset, hidden))
        candidate = g(plus(fp, _part(fed, np.s_[..., gated:]), recalled))
        mixed = plus(fp, _times(fp, _minus(fp, 1.0, update), candidate), _times(fp, update, hidden))
        # The same as h + z·(H − h), which rounds other numbers.
        moved = plus(fp, candidate, _times(fp, update, _minus(fp, hidden, candidate)))
        # A backend may skip a state of zeros, which an infinite gate would turn into NaN.
        skipped = ~np.isfinite(reset.value).all(-1, keepdims=True) | np.isinf(update.value)
        skipped &= ~np.isnan(update.value)
        is_open = skipped | np.isinf(candidate.value) | np.isinf(hidden.value)
        return [either(mixed, moved).unjudged(is_open)]

    return step


def lstm_step(way: Direction, *, input_forget: bool, clip: float | None) -> Step:
    fp, (f, g, h), recurrent = way.fp, way.gates, way.recurrent()

    def gate(total: Bounded, which: int, cell: Bounded) -> Bounded:
        if way.peepholes is None:  # a backend may still multiply the cell by zeros
            return f(total).unjudged(np.isinf(cell.value))
        return f(
            plus(fp, total, way.terms.of(_times(fp, way.peepholes.reshape(3, -1)[which], cell)))
        )

    def shares(totals: Sequence[Bounded], cell: Bounded) -> list[Bounded]:
        """Return the share of the cell state that is kept, and what is added to that."""
        to_input, to_forget, candidate = totals
        admitted = gate(to_input, 0, cell)
        kept = _minus(fp, 1.0, admitted) if input_forget else gate(to_forget, 2, cell)
        return [kept, _times(fp, admitted, candidate)]

    def cells(totals: Sequence[Bounded], cell: Bounded, live: Array) -> Bounded:
        """Return the cell state after each step, which alone needs a loop."""
        blind = shares(totals, fp.of(0.0)) if way.peepholes is None else None
        made = []
        for time, goes_on in enumerate(live):
            if blind and not any_of(np.isinf(cell.value)):
                kept, added = (_part(x, time) for x in blind)
            else:
                kept, added = shares([_part(x, time) for x in totals], cell)
            made.append(new := plus(fp, _times(fp, kept, cell), added))
            cell = new if all_of(goes_on) else choose(goes_on, new, cell)
        return stacked(made, cell.shape, fp.dtype)

    def step(fed: Bounded, states: Sequence[Bounded], live: Array) -> list[Bounded]:
        hidden, first = states
        to_input, to_output, to_forget, to_cell = _split(plus(fp, fed, recurrent(hidden)), 4)
        cell = cells([to_input, to_forget, g(to_cell)], first, live)
        hidden = _times(fp, gate(to_output, 1, cell), h(cell))
        # The text clips "the input of activations", which runtimes take to mean the gates'.
        clipped = clip is not None and np.abs(cell.value) + cell.error > clip
        return [hidden.leave_open("whether clip applies to the cell state", clipped), cell]

    return step
