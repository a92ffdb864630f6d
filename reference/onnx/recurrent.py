"""RNN, GRU and LSTM.

A worst-case bound that is carried through a recurrence says nothing after a few steps. But Y holds
every hidden state, so each step is held to a bound that starts from the backend's own last one.
Only LSTM's cell state, which Y lacks, carries its error on, and the forget gate damps that.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from operator import itemgetter
from typing import Any, Literal, TypeAlias

import numpy as np

from ...core import Array, Shape
from ..bounds import Arithmetic, Bounded, choose
from ..bounds.bounded import Deferred, stacked
from ..op import op, require, require_shape
from ..signature import Indices
from .common import OUTPUTS, Flag, require_dtype, require_like
from .dtypes import FLOATS
from .recurrent_calls import recurrent_calls, recurrent_shrinks, recurrent_traits
from .recurrent_steps import (
    Direction,
    Gate,
    Step,
    Terms,
    gates_of,
    gru_step,
    lstm_step,
    plus,
    rnn_step,
)

Heading: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Numbers: TypeAlias = list[float] | None


@dataclass(frozen=True, eq=False)
class _Pass:
    """One direction over the whole sequence. Its tensors have their steps in running order."""

    fp: Arithmetic
    step: Step
    fed: Bounded  # X·Wᵀ + Wb, [steps, batch, gates·hidden]
    initial: Sequence[Bounded]
    live: Array  # [steps, batch, 1]: whether the sequence has this step
    order: slice  # of the steps, from that of X to the running one and back

    def run(self, seen: Array | None) -> list[Bounded]:
        """Return Y and the last states. Each step starts from `seen`, a backend's Y, or our own."""
        states = self._own() if seen is None else self._following(seen[self.order])
        steps, batch, _ = self.live.shape
        y = choose(self.live, states[0], self.fp.of(0.0)).moved(lambda x: x[self.order])
        y = y.leave_open("Y past the end of a sequence", ~self.live[self.order])
        ran, last = self.live.any(0), self.initial
        if steps:
            end = steps - 1 - self.live[::-1, :, 0].argmax(0), np.arange(batch)
            ends = (state.moved(lambda x: x[end]) for state in states)
            last = [choose(ran, *pair) for pair in zip(ends, self.initial, strict=True)]
        return [y, *(x.leave_open("the last state of an empty sequence", ~ran) for x in last)]

    def _as_hidden(self, stored: Bounded) -> Bounded:
        # A backend may go on from a wider state than it stores, which may be finite, too.
        return self.fp.result(stored.value, stored.error).unjudged(np.isinf(stored.value))

    def _following(self, seen: Array) -> list[Bounded]:
        """Return the states after each step. No step waits for another, so all run as one."""
        stored, goes_on = self._as_hidden(self.fp.of(np.roll(seen, 1, 0))), np.roll(self.live, 1, 0)
        goes_on[:1] = False
        hidden = choose(goes_on, stored, self.initial[0])
        return self.step(self.fed, [hidden, *self.initial[1:]], self.live)

    def _own(self) -> list[Bounded]:
        states, made = self.initial, []
        for time, live in enumerate(self.live):
            fed = Bounded(self.fed.value[time, None], self.fp.dtype, self.fed.errors[time, None])
            new = [x.moved(lambda y: y[0]) for x in self.step(fed, states, live[None])]
            made.append(new)
            new = [self._as_hidden(self.fp.result(new[0].value, 0.0)), *new[1:]]
            states = [choose(live, *pair) for pair in zip(new, states, strict=True)]
        return [
            stacked([new[index] for new in made], state.shape, self.fp.dtype)
            for index, state in enumerate(self.initial)
        ]


@dataclass(frozen=True, eq=False)
class _Layer:
    """The inputs and attributes that the three ops share."""

    X: Array
    W: Array
    R: Array
    B: Array | None
    sequence_lens: Array | None
    initial: dict[str, Array | None]
    direction: Heading
    hidden_size: int | None
    layout: int
    P: Array | None = None

    @property
    def ways(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def _require_shapes(self, gate_count: int) -> tuple[int, int, int]:
        """Return the steps, the batch and the hidden units."""
        require(self.X.ndim == self.R.ndim == 3, "inputs: X and R must have rank 3")
        steps, batch, width = self.X.swapaxes(0, self.layout).shape
        ways, hidden = self.ways, self.R.shape[2]
        require(width and hidden, "inputs: there must be input features and hidden units")
        require(self.hidden_size in (None, hidden), f"attrs.hidden_size: must be R's, {hidden}")
        rows = gate_count * hidden
        state = (batch, ways, hidden) if self.layout else (ways, batch, hidden)
        shapes = {"W": (ways, rows, width), "R": (ways, rows, hidden), "B": (ways, 2 * rows)}
        shapes |= {"P": (ways, 3 * hidden), "sequence_lens": (batch,)}
        for name, x in ({name: getattr(self, name) for name in shapes} | self.initial).items():
            shape = shapes.get(name, state)
            require(x is None or x.shape == shape, f"inputs.{name}: must have shape {list(shape)}")
        require_like(self.X, W=self.W, R=self.R, B=self.B, P=self.P, **self.initial)
        if (lengths := self.sequence_lens) is not None:
            require_dtype("sequence_lens", lengths, "int32")
            fit = ((lengths >= 0) & (lengths <= steps)).all()
            require(fit, f"inputs.sequence_lens: must be from 0 to {steps}")
        require_shape((steps, ways, batch, hidden))
        return steps, batch, hidden

    def _passes(
        self, fp: Arithmetic, gate_count: int, gates: list[Gate], step: Callable[[Direction], Step]
    ) -> list[_Pass]:
        steps, batch, hidden = self._require_shapes(gate_count)
        x, each = self.X.swapaxes(0, self.layout), len(gates) // self.ways
        terms = Terms(fp, x.shape[2] + hidden + 3)  # with two biases and a peephole
        lengths = np.full(batch, steps) if self.sequence_lens is None else self.sequence_lens
        live = np.arange(steps)[:, None, None] < lengths[:, None]
        biases = np.zeros((self.ways, 2 * self.R.shape[1]), x.dtype) if self.B is None else self.B
        zeros = np.zeros((self.ways, batch, hidden), x.dtype)
        initial = [
            zeros if s is None else s.swapaxes(0, self.layout) for s in self.initial.values()
        ]
        passes = []
        for way in range(self.ways):
            fed_bias, bias = np.split(biases[way], 2)
            fed = plus(fp, terms.times(self.W[way])(fp.of(x)), terms.of(fp.of(fed_bias)))
            own, peepholes = gates[way * each :][:each], None if self.P is None else self.P[way]
            stepper = step(Direction(fp, terms, self.R[way], bias, own, peepholes))
            order = slice(None, None, -1 if way or self.direction == "reverse" else 1)
            fed, first = fed.moved(itemgetter(order)), [fp.of(state[way]) for state in initial]
            passes.append(_Pass(fp, stepper, fed, first, live[order], order))
        return passes

    def outputs(
        self, fp: Arithmetic, gate_count: int, gates: list[Gate], step: Callable[[Direction], Step]
    ) -> list[Bounded]:
        passes = self._passes(fp, gate_count, gates, step)
        # From [directions, steps, batch, hidden] to Y's order.
        order = (2, 1, 0, 3) if self.layout else (1, 0, 2, 3)

        skippable = any(
            state is None and weights is not None and not np.isfinite(weights).all()
            for state, weights in zip(self.initial.values(), (self.R, self.P), strict=False)
        )
        reason = "an absent state times a weight that isn't finite"

        def run(y: Array | None) -> list[Bounded]:
            seen = [None] * self.ways if y is None else y.transpose(order)
            runs = zip(*map(_Pass.run, passes, seen), strict=True)
            rows, *last = (stacked(parts, parts[0].shape, fp.dtype) for parts in runs)
            rows = rows.moved(lambda x: x.transpose(order))
            last = [state.moved(lambda x: x.swapaxes(0, self.layout)) for state in last]
            return [output.leave_open(reason, skippable) for output in (rows, *last)]

        alone = cache(partial(run, None))
        followed: dict[bytes, list[Bounded]] = {}  # the outputs share one run

        def following(index: int, got: Sequence[Array]) -> Bounded:
            if (key := got[0].tobytes()) not in followed:
                followed.clear()
                followed[key] = run(got[0])
            return followed[key][index]

        def output(index: int, shape: Shape) -> Bounded:
            return Deferred.of(lambda: alone()[index], shape, fp.dtype, partial(following, index))

        (steps, batch, _), hidden = passes[0].live.shape, self.R.shape[2]
        state = (batch, self.ways, hidden) if self.layout else (self.ways, batch, hidden)
        rows = (batch, steps, self.ways, hidden) if self.layout else (steps, *state)
        return [output(*each) for each in enumerate([rows, *[state] * len(self.initial)])]

    def activations(self, given: Sequence[str] | None, *defaults: str) -> Sequence[str]:
        names = defaults * self.ways if given is None else given
        count = len(defaults) * self.ways
        require(len(names) == count, f"attrs.activations: must name {count} functions")
        return names


_DETAILS: dict[str, Any] = {
    "stretches": False,
    "bound": "inherited from one step, which starts from the backend's own last hidden state",
    "differs": OUTPUTS,
    "summed": True,
    "traits": recurrent_traits,
    "shrinks": recurrent_shrinks,
    "model_sized": 3,
}


@op("onnx.RNN", recurrent_calls(1, 1), FLOATS, **_DETAILS)
def rnn(
    fp: Arithmetic,
    X: Array,
    W: Array,
    R: Array,
    B: Array | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    activations: Sequence[str] = ("Tanh", "Tanh"),
    clip: float | None = None,
    direction: Heading = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    initial = {"initial_h": initial_h}
    layer = _Layer(X, W, R, B, sequence_lens, initial, direction, hidden_size, layout)
    # The default names two functions, even for one direction.
    names = layer.activations(None if list(activations) == ["Tanh"] * 2 else activations, "Tanh")
    gates = gates_of(fp, names, activation_alpha, activation_beta, clip)
    return layer.outputs(fp, 1, gates, rnn_step)[:outputs]


@op("onnx.GRU", recurrent_calls(3, 2, "linear_before_reset"), FLOATS, **_DETAILS)
def gru(
    fp: Arithmetic,
    X: Array,
    W: Array,
    R: Array,
    B: Array | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Array | None = None,
    *,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Heading = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
    linear_before_reset: Flag = 0,
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    initial = {"initial_h": initial_h}
    layer = _Layer(X, W, R, B, sequence_lens, initial, direction, hidden_size, layout)
    names = layer.activations(activations, "Sigmoid", "Tanh")
    gates = gates_of(fp, names, activation_alpha, activation_beta, clip)
    step = partial(gru_step, linear_before_reset=bool(linear_before_reset))
    return layer.outputs(fp, 3, gates, step)[:outputs]


@op("onnx.LSTM", recurrent_calls(4, 3, "input_forget"), FLOATS, **_DETAILS)
def lstm(
    fp: Arithmetic,
    X: Array,
    W: Array,
    R: Array,
    B: Array | None = None,
    sequence_lens: Indices | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    P: Array | None = None,
    *,
    activation_alpha: Numbers = None,
    activation_beta: Numbers = None,
    activations: list[str] | None = None,
    clip: float | None = None,
    direction: Heading = "forward",
    hidden_size: int | None = None,
    input_forget: Flag = 0,
    layout: Flag = 0,
    outputs: Literal[1, 2, 3] = 1,
) -> list[Bounded]:
    initial = {"initial_h": initial_h, "initial_c": initial_c}
    layer = _Layer(X, W, R, B, sequence_lens, initial, direction, hidden_size, layout, P)
    names = layer.activations(activations, "Sigmoid", "Tanh", "Tanh")
    gates = gates_of(fp, names, activation_alpha, activation_beta, clip)
    step = partial(lstm_step, input_forget=bool(input_forget), clip=clip)
    return layer.outputs(fp, 4, gates, step)[:outputs]
