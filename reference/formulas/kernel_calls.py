"""The cases of a kernel's own test: values that a network gives, in sizes that it can afford."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product, takewhile

import numpy as np

from ...core import DTYPES, EXTRA_DTYPES, MAX_ELEMENTS, Array, Case, Shape, any_of, dtype_of
from ...core.errors import InvalidCall
from ..cases.filling import fills_of, seed_for
from ..cases.generation import generate
from ..cases.sampling import DTypeChoice
from ..drawing import Call, Filler, Palette
from ..drawing.values import between
from .calls import Calls
from .expressions import Sizes
from .kernel_reference import KernelReference
from .shapes import NamedShapes, halved
from .values import MEANS, edges_between, is_odd, network_values, unit_normal

HUGE = 2**22  # elements of one input, from which no size is tried out before it is used
_MOST_CHOICES = 6  # that are sure to be tried
_BESIDE_CHOICES = (1, 3, 19, 67, 133)  # lengths for one free axis
_INDEXED, _EDGES = (133, 1_031, 4_099, 8_209, 66_001), 17  # lengths of the axis, and of its index
_WHOLE_TILES = (256, 128, 64)  # where tuned kernels leave out their masks
_FEWEST_SMALL = 24  # cases, which reach every layout and most kinds of value
_CROWDED = 4  # with work for fewer than these, a check has its large cases alone


class KernelCalls(Calls):
    _data = staticmethod(network_values)

    def __init__(self, reference: KernelReference, shapes: NamedShapes) -> None:
        self._reference, self._works = reference, dict[object, int]()
        super().__init__(reference.op, shapes)

    def cases(self, dtype: str, examples: int | None, seed: int) -> tuple[list[Case], list[Case]]:
        """Return the small cases, and the large ones from the smallest."""
        reference = self._reference
        op = replace(self.op, dtypes=(dtype,), large_calls=None)
        affordable = reference.small_work // max(self._usual_work, 1)
        is_crowded = examples is None and affordable < _CROWDED
        # With few small cases or none, those of the chosen sizes have to bring large means too.
        data = _rows_of_every_kind if affordable < _FEWEST_SMALL else unit_normal
        calls = [self._call(dtype, sizes, data) for sizes in self._at_choices()]
        calls += [*self._at_edges(dtype), *self._large(dtype)]
        calls += self._at_means(dtype) if affordable >= _FEWEST_SMALL else []
        if is_crowded:
            count = 0
        elif examples is None:
            count = min(max(self._usual_examples - len(calls), _FEWEST_SMALL), affordable)
        else:
            calls = calls[: (examples + 1) // 2]
            count = examples - len(calls)
        if reference.large_work or count < reference.examples // 2:
            op = replace(op, model_sized=0)
        dtypes = DTypeChoice((dtype,), EXTRA_DTYPES.intersection(self._op.dtypes))
        filler = Filler(np.random.default_rng(seed_for(op, "large", seed)), Palette.NORMAL)
        large = (case for call in calls for case in fills_of(op, call, [filler]))
        small = list(generate(op, count, seed, dtypes)) if count else []
        return small, sorted(large, key=lambda case: case.size)

    def oddness(self, case: Case) -> tuple[bool, bool]:
        """Return whether a case holds odd values that nobody asked for, and whether any at all."""
        odd = {name for name, x in case.inputs.items() if any_of(is_odd(x))}
        return bool(odd - self._shapes.values.keys()), bool(odd)

    def halved(self, case: Case) -> Case | None:
        """Return the case with its longest axis at half of its length, if that is allowed."""
        shorter = self._shapes.fitted(halved(self.sizes_in(case)))
        is_shorter = shorter != self.sizes_in(case) and self._shapes.allows(shorter)
        return self._shapes.cut(case, shorter) if is_shorter else None

    def widened(self, case: Case, dtype: str) -> Iterator[Case]:
        """Yield new cases with one of its shortest axes longer, since there much may cancel."""
        sizes, filler = self.sizes_in(case), Filler(np.random.default_rng(0), Palette.NORMAL)
        for name in [name for name in self._free_axes[::-1] if sizes[name] <= 2][:2]:
            wider = self._shapes.fitted({**sizes, name: 2 * sizes[name] + 1})
            if self._shapes.largest(wider) < HUGE and self._work(wider) is not None:
                yield from fills_of(self._op, self._call(dtype, wider, unit_normal), [filler])

    def sizes_in(self, case: Case) -> Sizes:
        return self._shapes.sizes_in(case)

    @property
    def _usual_examples(self) -> int:
        return self._reference.examples_like(self._plain_case(self._known, {}))

    @property
    def _usual_work(self) -> int:
        """The work of a small case, on average over the ends of the chosen sizes."""
        ends = [self._sizes((), 0, 2, choice) for choice in (0, -1)]
        return sum(self._work(sizes) or 0 for sizes in ends) // 2

    def _at_choices(self) -> Iterator[Sizes]:
        """Yield sizes that reach each chosen one, with the last free axis as long as is cheap."""
        choices, free = self._shapes.choices, self._free_axes
        count = min(max(map(len, choices.values()), default=1), _MOST_CHOICES)
        for step in range(count):
            places = {n: step * (len(own) - 1) // max(count - 1, 1) for n, own in choices.items()}
            chosen = {name: choices[name][place] for name, place in places.items()}
            ladder = [
                self._shapes.fitted(dict.fromkeys(free, 1) | dict.fromkeys(free[-1:], n) | chosen)
                for n in _BESIDE_CHOICES
            ]
            limit = max(2 * (self._work(ladder[0]) or 0), self._share(2 * count))
            if (sizes := self._last_within(ladder, limit)) is not None:
                yield sizes

    def _at_means(self, dtype: str) -> Iterator[Call]:
        """Yield a call for each large mean of the first input, which chance alone may miss."""
        first = next((name for name in self._shapes.axes if name not in self._shapes.dtypes), None)
        sizes = self._sizes((), 0, 5, 0)
        if first and first not in self._shapes.values and self._takes(sizes):
            call = self._call(dtype, sizes, unit_normal)
            for mean in MEANS:
                shifted = replace(call.inputs[first], values=partial(_around, mean))
                yield Call({**call.inputs, first: shifted})

    def _at_edges(self, dtype: str) -> Iterator[Call]:
        """Yield for each index a call with its axis long, and with room for the edges of chunks."""
        shapes = self._shapes
        for name, values in shapes.values.items():
            own = [each for axis in shapes.axes[name] for each in axis.names]
            own = [each for each in own if each in self._free_axes and each not in values.names]
            if not DTYPES[kind := shapes.dtypes.get(name, dtype)].is_integer:
                continue
            ladder = [
                shapes.fitted(
                    {**self._sizes(values.names, n, 1, -1), **dict.fromkeys(own[:1], _EDGES)}
                )
                for n in _INDEXED
            ]
            if sizes := self._last_within(ladder, self._share(6)):
                call = self._call(dtype, sizes, unit_normal)
                edges = np.resize(edges_between(*values.ends(kind, sizes)), call.inputs[name].shape)
                yield Call({**call.inputs, name: replace(call.inputs[name], values=edges)})

    def _share(self, cases: int) -> int:
        return (self._reference.large_work or self._reference.small_work // 10) // cases

    def _large(self, dtype: str) -> Iterator[Call]:
        if not self._reference.large_work:
            yield from super()._large(dtype)
            return
        groups, seen = self._groups(dtype), []
        groups += [(self._free_axes[-3:], _WHOLE_TILES)] if self._free_axes[1:] else []
        limit = self._share(len(groups) or 1)
        for group, lengths in groups:
            if (sizes := self._longest(group, lengths, limit)) and sizes not in seen:
                seen.append(sizes)
                yield self._call(dtype, sizes, unit_normal)
                # A 16-bit total over the rows stalls on terms of one sign.
                is_total = [*group] == self._free_axes[:1] and self._is_shared_along(group[0])
                if is_total and DTYPES[dtype].numpy.itemsize == 2:
                    yield self._call(dtype, sizes, between(0.5, 1))

    def _is_shared_along(self, name: str) -> bool:
        """Say whether some input lacks this axis, so that its gradient is a sum along it."""
        return any(all(name not in axis.names for axis in x) for x in self._shapes.axes.values())

    def _longest(self, group: Sequence[str], lengths: Sequence[int], limit: int) -> Sizes | None:
        """Return affordable sizes with the group's axes as long as can be.

        The last three axes have 2 if they can, since a softmax over one element has no gradient.
        """
        leading = dict.fromkeys(set(self._free_axes[:-3]) - set(group), 1)
        for rest, choice in product((2, 1), (-1, 0)):
            # From the shortest up, since the work of a size is known only once it has run.
            ladder = [
                self._shapes.fitted({**self._sizes(group, length, rest, choice), **leading})
                for length in reversed(lengths)
            ]
            if sizes := self._last_within(ladder, limit):
                return sizes
        return None

    def _last_within(self, ladder: Sequence[Sizes], limit: int) -> Sizes | None:
        """Return the last sizes that the reference takes, before any that are too much work."""

        def is_cheap(sizes: Sizes) -> bool:
            return self._shapes.largest(sizes) <= limit and (self._work(sizes) or 0) <= limit

        taken = [sizes for sizes in takewhile(is_cheap, ladder) if self._work(sizes) is not None]
        return taken[-1] if taken else None

    def _work(self, sizes: Sizes) -> int | None:
        """Return the work of a case of these sizes; None if the reference refuses them."""
        if (key := tuple(sorted(sizes.items()))) not in self._works:
            with suppress(InvalidCall):
                self._run(sizes, {})
        return self._works.get(key)

    def _takes(self, sizes: Sizes, name: str = "", value: int = 0) -> bool:
        if name or not self._reference.large_work:
            return super()._takes(sizes, name, value)
        if not all(sizes.values()):  # to trace each of these would take longer than their cases
            like = {name: size and self._known[name] for name, size in sizes.items()}
            return self._work(like if self._shapes.allows(like) else sizes) is not None
        # An axis of a few thousand counts as small, but not if the work goes with its square.
        usual = self._usual_work
        limit = max(self._share(64), usual, min(8 * usual, self._share(8)))
        ladder = [{n: min(size, most) for n, size in sizes.items()} for most in (259, 1031)]
        ladder = [step for step in ladder if step != sizes and self._shapes.allows(step)]
        return self._last_within([*ladder, sizes], limit) == sizes

    def _run(self, sizes: Sizes, fills: Mapping[str, int], limit: int = MAX_ELEMENTS) -> None:
        case, reference = self._plain_case(sizes, fills), self._reference
        is_huge = self._shapes.largest(sizes) >= HUGE and not fills
        work = reference.least_work(case) if is_huge else reference.work(case, limit)
        self._works[tuple(sorted(sizes.items()))] = work


def _around(mean: float, filler: Filler, dtype: str, shape: Shape) -> Array:
    largest = DTYPES[dtype].largest
    return np.asarray(np.clip(unit_normal(filler, dtype, shape) + mean, -largest, largest))


def _rows_of_every_kind(filler: Filler, dtype: str, shape: Shape) -> Array:
    """Return normal values, of which a few rows have a large mean, a large scale or a small one."""
    values = unit_normal(filler, dtype, shape)
    if dtype_of(values).is_float and math.prod(shape[:-1]) >= 16:
        rows = values.reshape(math.prod(shape[:-1]), -1)
        rows[1] += 100
        rows[2] -= 120
        rows[3] *= 16
        rows[5] *= 2.0**-11
    return values
