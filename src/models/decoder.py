"""A language model with a cache: which outputs feed back, and the inputs of each step."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..core import Array, Tensors
from .inputs import InputPlan
from .model import Axis, Content, InputSpec, Model
from .sizes import Recipe, axes_of

_TENSES = {"past", "present", "new", "next", "in", "out", "input", "output", "cache", ""}
_MASKS = (Content.MASK, Content.FULL_MASK)


def caches_of(model: Model) -> dict[str, str]:
    """Map each input that is a cache of earlier tokens to the output that extends it."""
    caches = [spec.name for spec in model.inputs if Axis.PAST in spec.axes]
    by_stem = {_stem(name): name for name in model.source.outputs}
    pairs = {name: by_stem[_stem(name)] for name in caches if _stem(name) in by_stem}
    left = set(caches) - pairs.keys()
    # An exporter that was given no names for the outputs calls them after their nodes.
    for wire in model.wiring() if left else ():
        if wire.name in model.source.outputs and len(read := left.intersection(wire.sources)) == 1:
            pairs.setdefault(read.pop(), wire.name)
    return pairs


def _stem(name: str) -> tuple[str, ...]:
    words = re.split(r"[^a-z0-9]+", name.lower().replace("key_values", ""))
    return tuple(word for word in words if word not in _TENSES)


@dataclass(frozen=True)
class Decoding:
    """One sequence of tokens, which a decoder may take in any number of steps."""

    specs: Mapping[str, InputSpec]
    whole: Tensors  # the inputs of one pass, on an empty cache
    caches: Mapping[str, str]

    @classmethod
    def of(cls, plan: InputPlan, length: int) -> Self | None:
        """Return a seeded sequence; None if the model is no decoder of a free length."""
        model = plan.model
        caches, specs = caches_of(model), {spec.name: spec for spec in model.inputs}
        unpaired = (s for s in model.inputs if Axis.PAST in s.axes and s.name not in caches)
        if not caches or any(unpaired) or not any(map(_holds_tokens, model.inputs)):
            return None
        whole = plan.feeds(Recipe(length=length, past=0))
        masks = {n: np.ones_like(x) for n, x in whole.items() if specs[n].content in _MASKS}
        return cls(specs, whole | masks, caches)

    @property
    def is_understood(self) -> bool:
        """Whether each input has a known meaning, so that steps must give what one pass does."""

        def is_known(spec: InputSpec) -> bool:
            if spec.content in _MASKS:
                return len(spec.shape or ()) == 2
            return spec.name in self.caches or spec.content in (
                Content.POSITIONS,
                Content.USES_CACHE,
            )

        others = [spec for spec in self.specs.values() if not is_known(spec)]
        return len(others) == 1 and _holds_tokens(others[0])

    def feeds(self, start: int, stop: int) -> dict[str, Array]:
        """Return the inputs for these tokens. Past the first, the caches are still to be put in."""
        return {name: self._part(self.specs[name], start, stop) for name in self.whole}

    def _part(self, spec: InputSpec, start: int, stop: int) -> Array:
        x = self.whole[spec.name]
        if spec.content is Content.USES_CACHE:
            return np.full_like(x, start > 0)
        if (axis := _token_axis(spec)) is None:
            return x
        return x.take(range(0 if spec.content in _MASKS else start, stop), axis)


def _holds_tokens(spec: InputSpec) -> bool:
    is_named = bool(spec.categories) or bool(re.search("ids|embeds|tokens", spec.name.lower()))
    return is_named and not spec.content and _token_axis(spec) is not None


def _token_axis(spec: InputSpec) -> int | None:
    """Return the free axis along which an input has an entry for each of the decoder's tokens."""
    if Axis.PAST in spec.axes or re.search("encoder|cross", spec.name.lower()):
        return None
    axes, shape = axes_of(spec), spec.shape or ()
    if spec.content is Content.POSITIONS:  # `cache_position` has no axis for the batch
        axes[-1:] = [Axis.LENGTH]
    free = (place for place, size in enumerate(shape) if size is None)
    return max((place for place in free if axes[place] in (Axis.LENGTH, Axis.TOTAL)), default=None)
