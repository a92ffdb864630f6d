"""Calls of RNN, GRU and LSTM: how they are drawn, named and shrunk."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core import Array, Case, Shape
from ..drawing import Call, Draw, Filler, Palette, Tensor, Theme, Values, below
from .recurrent_steps import ACTIVATIONS

_STATES = ("initial_h", "initial_c")


def _weights(terms: int) -> Values:
    """Return values that mostly keep a sum of so many terms near 1, since gates saturate."""

    def fill(filler: Filler, dtype: str, shape: Shape) -> Array:
        if filler.palette in (Palette.SPECIAL, Palette.INTEGERS, Palette.TIES):
            return filler.fill(dtype, shape) / 2.0 ** (terms.bit_length() // 2 + 2)
        return filler.rng.normal(0, terms**-0.5, shape)

    return fill


def _sizes(draw: Draw) -> Shape:
    """Return the steps, the batch, the inputs and the hidden units."""
    if draw.theme is Theme.MODEL:
        widths = draw.pick(40, 64, 129), draw.pick(64, 128, 65)
        return draw.pick(20, 50, 100), draw.pick(1, 1, 3), *widths
    if draw.theme is Theme.LONG:
        return draw.pick(17, 33, 64), *draw.sizes(3, limit=16)
    steps, batch = draw.sizes(2, limit=36)
    return steps, batch, *draw.sizes(2, limit=66, empty=False)


def _activations(draw: Draw, count: int) -> dict[str, Any]:
    among = draw.pick(("Sigmoid", "Tanh", "Relu"), tuple(ACTIVATIONS))
    names = [draw.pick(*among) for _ in range(count)]
    attrs: dict[str, Any] = {"activations": names}
    for place, field in enumerate(("activation_alpha", "activation_beta")):
        defaults = [d for name in names for d in ACTIVATIONS[name].defaults[place : place + 1]]
        if None in defaults or (defaults and draw.flag()):
            attrs[field] = [draw.pick(0.25, 0.5, 0.3, 1.5) for _ in defaults]
    return attrs


def recurrent_calls(gates: int, functions: int, *flags: str) -> Callable[[Draw], Call]:
    """Return the strategy of an op with so many gates, and activations in each direction."""

    def strategy(draw: Draw) -> Call:
        steps, batch, width, hidden = _sizes(draw)
        direction = draw.pick("forward", "forward", "reverse", "bidirectional")
        ways, layout = 1 + (direction == "bidirectional"), int(draw.one_in(8))
        has_cell, weights = gates == 4, _weights(width + hidden)
        inputs = {
            "X": draw.tensor((batch, steps, width) if layout else (steps, batch, width)),
            "W": draw.tensor((ways, gates * hidden, width), weights),
            "R": draw.tensor((ways, gates * hidden, hidden), weights),
        }
        if not draw.one_in(4):
            inputs["B"] = draw.tensor((ways, 2 * gates * hidden), _weights(4))
        if draw.one_in(3):
            shortest = 0 if draw.one_in(4) else min(steps, 1)
            inputs["sequence_lens"] = Tensor("int32", (batch,), below(steps + 1, shortest))
        for name in _STATES[: 1 + has_cell]:
            if draw.flag():
                shape = (batch, ways, hidden) if layout else (ways, batch, hidden)
                inputs[name] = draw.tensor(shape, _weights(2))
        if has_cell and draw.one_in(3):
            inputs["P"] = draw.tensor((ways, 3 * hidden), _weights(4))
        attrs: dict[str, Any] = {"direction": direction, "layout": layout}
        attrs |= {flag: int(draw.one_in(3)) for flag in flags}
        attrs["outputs"] = draw.pick(1, 2, 2 + has_cell, 2 + has_cell)
        if not draw.one_in(24):
            attrs["hidden_size"] = hidden
        if draw.one_in(5):
            attrs["clip"] = draw.pick(0.5, 1.0, 3.0)
        if draw.theme is not Theme.MODEL and draw.one_in(3):
            attrs |= _activations(draw, ways * functions)
        return Call(inputs, attrs)

    return strategy


def recurrent_traits(case: Case) -> Iterator[str]:
    yield from (f"with-{name}" for name in ("clip", "activation_alpha") if case.attrs[name])
    yield from {name.lower() for name in case.attrs["activations"] or ()} - {"sigmoid", "tanh"}
    if case.attrs["hidden_size"] is None:
        yield "no-hidden_size"


def recurrent_shrinks(case: Case) -> Iterator[Case]:
    """Yield the case with plainer activations, one direction, or fewer hidden units."""
    names, hidden = case.attrs["activations"] or [], case.inputs["R"].shape[-1]
    for kept in (None, *dict.fromkeys(names)) if set(names) - {"Tanh"} else ():
        plain = case.with_attrs({"activations": [n if n == kept else "Tanh" for n in names]})
        yield plain.with_attrs({"activation_alpha": None, "activation_beta": None})
        yield plain
    learned = {name: x for name, x in case.inputs.items() if name not in ("X", "sequence_lens")}
    if case.attrs["direction"] == "bidirectional":
        for way, direction in enumerate(("forward", "reverse")):
            own = np.array_split(names, 2)[way].tolist() or None
            axes = {name: case.attrs["layout"] if name in _STATES else 0 for name in learned}
            one = case.with_inputs({n: x.take([way], axes[n]) for n, x in learned.items()})
            yield one.with_attrs({"direction": direction, "activations": own})
    for units in dict.fromkeys((1, hidden // 2, hidden - 1)) if hidden > 1 else ():
        cut = {}
        for name, x in learned.items():
            for axis in {"W": (1,), "R": (1, 2)}.get(name, (-1,)):
                x = x.compress(np.arange(x.shape[axis]) % hidden < units, axis)
            cut[name] = x
        yield case.with_inputs(cut).with_attrs({"hidden_size": case.attrs["hidden_size"] and units})
