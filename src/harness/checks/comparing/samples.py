"""The inputs that two models are compared on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ....core import Array, Shape, Tensors, all_identical
from ....core.errors import UsageError
from ....models.input_files import Given, by_sample
from ....models.inputs import InputPlan, fits
from ....models.model import InputSpec, Model
from ....models.sizes import Recipe

DEFAULT_SAMPLES = 4
_LAYOUTS = ((0, 2, 3, 1), (0, 3, 1, 2))  # a converter may move a picture's channels


def paired(first: Sequence[str], second: Sequence[str]) -> dict[str, str]:
    """Pair two models' inputs or outputs by name; the rest in order, if they are as many."""
    pairs = {name: name for name in first if name in second}
    left, right = ([name for name in names if name not in pairs] for names in (first, second))
    pairs |= dict(zip(left, right, strict=True)) if len(left) == len(right) else {}
    return {name: pairs[name] for name in first if name in pairs}


@dataclass(frozen=True)
class Sample:
    index: int
    name: str  # as in "sample 3" or "the sample cat.png"
    feeds: tuple[Tensors, Tensors]  # of each model


class Samples:
    """The inputs for both models. `given` has arrays, files or folders, by the first's names."""

    def __init__(
        self,
        first: Model,
        second: Model,
        seed: int,
        shapes: Mapping[str, Sequence[int]],
        given: Mapping[str, Any] | Sequence[Given],
        count: int | None,
    ) -> None:
        self._first, self._second, self._seed = first, second, seed
        self._pairs = paired(*([spec.name for spec in m.inputs] for m in (first, second)))
        if (first.inputs or second.inputs) and not self._pairs:
            raise UsageError(
                f"{second.label}: none of its inputs has the name of one of {first.label}, and "
                "they aren't as many; rename them to match"
            )
        self._shapes = shapes or ({} if given else self._fixed_by_second())
        self._given = by_sample(given) if isinstance(given, Mapping) else given
        self._count = min(count or len(self._given), len(self._given)) if self._given[1:] else None
        self._count = self._count or count or DEFAULT_SAMPLES

    @property
    def unshared(self) -> list[str]:
        """The inputs that only one model has. They get zeros, as a missing input stands for."""
        shared = {*self._pairs, *self._pairs.values()}
        inputs = (*self._first.inputs, *self._second.inputs)
        return [spec.name for spec in inputs if spec.name not in shared]

    def plan(self, index: int = 0) -> InputPlan:
        given = self._given[index % len(self._given)].inputs
        return InputPlan.of(self._first, self._seed + index, self._shapes, given)

    def made_by(self, recipe: Recipe) -> Iterator[Sample]:
        """Yield the inputs of both models for each sample. With all inputs given there is one."""
        earlier: Tensors | None = None
        for index in range(self._count or 1):
            plan = self.plan(index)
            feeds = self._blanked(plan.feeds(recipe), plan.given)
            if earlier is not None and not self._given[1:] and all_identical(feeds, earlier):
                return
            earlier = feeds
            file = self._given[index % len(self._given)].name
            others = self._for_second(feeds, replace(plan, model=self._second), recipe)
            name = f"the sample {file}" if file else f"sample {index + 1}"
            yield Sample(index, name, (feeds, others))

    def _fixed_by_second(self) -> dict[str, Shape]:
        specs = {spec.name: spec for spec in self._second.inputs}
        shapes: dict[str, Any] = {own: specs[other].shape for own, other in self._pairs.items()}
        return {
            spec.name: shape
            for spec in self._first.inputs
            if (shape := shapes.get(spec.name)) and None not in shape and fits(spec, shape)
        }

    def _blanked(self, feeds: Tensors, given: Tensors) -> Tensors:
        unshared = set(self.unshared) - given.keys()
        return {name: np.zeros_like(x) if name in unshared else x for name, x in feeds.items()}

    def _for_second(self, feeds: Tensors, plan: InputPlan, recipe: Recipe) -> Tensors:
        specs = {spec.name: spec for spec in self._second.inputs}
        given = {other: _fitted(feeds[own], specs[other]) for own, other in self._pairs.items()}
        return self._blanked(InputPlan.of(plan.model, plan.seed, {}, given).feeds(recipe), given)


def _fitted(tensor: Array, spec: InputSpec) -> Array:
    """Return the tensor, or the picture in its other layout, whichever the input takes."""
    forms = [tensor, *(tensor.transpose(order) for order in _LAYOUTS if tensor.ndim == 4)]
    return next((form for form in forms if fits(spec, form.shape)), tensor)  # or the plan objects
