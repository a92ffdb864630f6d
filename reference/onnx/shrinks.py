"""Shrinking calls whose axes and sizes are inputs, which the generic moves can't keep in step."""

from collections.abc import Callable, Iterator

import numpy as np

from ...core import Array, Case


def without_unit_axes(*per_axis: str) -> Callable[[Case], Iterator[Case]]:
    """Moves that drop an axis of size 1 from the first input, and from the inputs that name it.

    Each input in `per_axis` has an entry for every axis, or for each of `axes`; or, as `pads`
    does, all the first entries and then all the second ones.
    """

    def moves(case: Case) -> Iterator[Case]:
        name, x = next(iter(case.inputs.items()))
        naming = next((key for key in ("axes", "axis") if key in case.inputs), None)
        axes = case.inputs[naming] % max(x.ndim, 1) if naming else np.arange(x.ndim)
        entries = {key: case.inputs[key] for key in per_axis if key in case.inputs}

        def keeping(kept: Array) -> dict[str, Array]:
            fitting = {key: v for key, v in entries.items() if v.size and not v.size % len(kept)}
            return {key: v.reshape(-1, len(kept))[:, kept].ravel() for key, v in fitting.items()}

        for gone in np.flatnonzero(np.array(x.shape) == 1):
            changed = {name: x.squeeze(gone)}
            if axes.ndim and axes.size:
                changed |= keeping(axes != gone)
            if naming:
                rest = axes[axes != gone] if axes.ndim else axes
                changed[naming] = np.asarray(rest - (rest > gone), axes.dtype)
            yield case.with_inputs(changed)
        if naming and axes.ndim:
            yield case.with_inputs({naming: axes})
            for axis in axes if len(axes) > 1 else ():
                yield case.with_inputs({naming: axes[axes != axis], **keeping(axes != axis)})

    return moves
