"""One forward and one backward pass through a function of tensors, be it kernel or reference."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..core import FLOAT8, Array, Shape, dtype_of
from ..core.errors import UsageError
from .tensors import with_gradient

# Given the shapes of the float outputs, it returns their upstream gradients.
Upstream = Callable[[Sequence[Shape]], Sequence[Array]]

_POOL = 65_537  # random numbers, which a larger gradient repeats. It is prime, so no row does


def seeded_upstream(seed: int) -> Upstream:
    """Return upstream gradients of normal values, or of ones for the seed 0."""

    def gradient(place: int, shape: Shape) -> Array:
        rng, count = np.random.default_rng([seed, place]), int(np.prod(shape))
        if not seed:
            return np.ones(shape, np.float32)
        if count == 1:  # it scales every gradient, so it must neither hide them nor be 1
            return np.full(shape, rng.choice([-2, -0.5, 0.75, 1.5]), np.float32)
        return np.resize(rng.standard_normal(min(count, _POOL), np.float32), shape)

    return lambda shapes: [gradient(*each) for each in enumerate(shapes)]


def is_differentiable(x: Array) -> bool:
    return dtype_of(x).is_float and dtype_of(x).name not in FLOAT8


def as_tensors(returned: Any, who: str) -> list[torch.Tensor]:
    """Return a function's results in a flat list."""
    if isinstance(returned, torch.Tensor):
        return [returned]
    if not isinstance(returned, list | tuple | Mapping | None):
        kind = type(returned).__name__
        raise UsageError(f"{who}: must give a tensor or a tuple of them, not {kind}; return one")
    items = returned.values() if isinstance(returned, Mapping) else returned or ()
    return [tensor for item in items for tensor in as_tensors(item, who)]


@dataclass
class Forward:
    """A function's inputs and outputs, from which its gradients can be taken."""

    inputs: Sequence[torch.Tensor]
    leaves: Mapping[int, torch.Tensor]  # by the input's place
    outputs: Sequence[torch.Tensor] = ()

    @classmethod
    def of(cls, tensors: Sequence[torch.Tensor], differentiated: Sequence[int]) -> "Forward":
        with torch.enable_grad():
            entered = {place: with_gradient(tensors[place]) for place in differentiated}
        inputs = [entered[i][0] if i in entered else x for i, x in enumerate(tensors)]
        return cls(inputs, {place: leaf for place, (_, leaf) in entered.items()})

    def run(self, function: Callable[..., Any], who: str) -> None:
        with torch.set_grad_enabled(bool(self.leaves)):
            self.outputs = as_tensors(function(*self.inputs), who)

    @property
    def floats(self) -> list[torch.Tensor]:
        return [y for y in self.outputs if y.is_floating_point()]

    def gradients(self, upstream: Sequence[torch.Tensor | None]) -> list[torch.Tensor | None]:
        """Return each leaf's gradient, or None. `upstream` has one for each float output."""
        given = zip(self.floats, upstream, strict=False)
        if not (pairs := [(y, dy) for y, dy in given if y.requires_grad and dy is not None]):
            return [None] * len(self.leaves)
        # `torch.autograd.grad` would import SymPy to compare the shapes, which takes a second.
        outputs, seeds = zip(*pairs, strict=True)
        leaves = tuple(self.leaves.values())
        engine = torch.autograd.Variable._execution_engine
        found = engine.run_backward(outputs, seeds, False, False, leaves, True, False)
        return [each if each is None else _dense(each) for each in found]


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    return torch.zeros_like(gradient) if gradient._is_zerotensor() else gradient.to_dense()
