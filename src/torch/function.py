"""The ways to run a PyTorch reference: traced, in a wider dtype, or only to see what it gives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from ..core import DTYPES, MAX_ELEMENTS, Array, Shape, identical
from ..core.arrays import as_array
from ..core.errors import InvalidCall, KernelproofError, UsageError
from ..core.text import one_line
from ..reference.aten.program import Program
from ..reference.bounds import Bounded
from .passes import Forward, Upstream, is_differentiable, seeded_upstream
from .recording import Recorder
from .tensors import as_torch, name_of_dtype
from .widening import Widening


@dataclass(frozen=True)
class Parts:
    """What a call gives, in the order in which it is judged."""

    returned: Sequence[tuple[Shape, torch.dtype]]
    written: Sequence[int]  # the places of the inputs that it changes
    differentiated: Sequence[int]  # and of those whose gradients are judged

    @classmethod
    def of(cls, forward: Forward, arrays: Sequence[Array]) -> "Parts":
        pairs = enumerate(zip(forward.inputs, arrays, strict=True))
        written = [
            i for i, (now, was) in pairs if now._version or not identical(as_array(now), was)
        ]
        return cls([(tuple(y.shape), y.dtype) for y in forward.outputs], written, [*forward.leaves])

    def names(self, inputs: Sequence[str]) -> list[str]:
        count = len(self.returned)
        return [
            *(["the output"] if count == 1 else (f"output {place}" for place in range(count))),
            *(f"{inputs[place]} after the call" for place in self.written),
            *(f"the gradient of {inputs[place]}" for place in self.differentiated),
        ]


@dataclass
class Traced:
    arrays: Sequence[Array]  # the inputs, and then the upstream gradients
    seed: int
    parts: Parts
    program: Program
    results: Sequence[torch.Tensor]
    work: int
    uncovered: str  # why no bound can be derived, if none can
    measured: list[Bounded] | None = None  # what stands in for the bounds then


@dataclass
class Function:
    function: Callable[..., Any]
    inputs: Sequence[str]
    device: torch.device
    backward: bool
    fixed_upstream: Upstream | None = None  # in place of seeded gradients
    judges_writes: bool = True

    def __post_init__(self) -> None:
        self._last: Traced | None = None  # noisy runs need it again
        self._last_parts: tuple[Sequence[Array], Parts] | None = None

    def _forward(self, arrays: Sequence[Array], dtype: torch.dtype | None = None) -> Forward:
        tensors = [as_torch(x) for x in arrays]
        copies = [x.to(self.device, _at_least(x.dtype, dtype), copy=True) for x in tensors]
        places = [i for i, x in enumerate(arrays) if self.backward and is_differentiable(x)]
        return Forward.of(copies, places)

    def _parts_of(self, forward: Forward, arrays: Sequence[Array]) -> Parts:
        parts = Parts.of(forward, arrays)
        for dtype in {name_of_dtype(dtype) for _, dtype in parts.returned} - DTYPES.keys():
            raise UsageError(f"reference: it returns {dtype}, which can't be judged; cast it")
        if not parts.returned and not parts.written:
            raise InvalidCall("it returns no tensor and changes none; return its result")
        return parts if self.judges_writes else Parts(parts.returned, (), parts.differentiated)

    def parts(self, arrays: Sequence[Array]) -> Parts:
        if not self._last_parts or not _are_same(arrays, self._last_parts[0]):
            forward = self._forward(arrays)
            with _refusing():
                forward.run(self.function, "reference")
            self._last_parts = arrays, self._parts_of(forward, arrays)
        return self._last_parts[1]

    def upstream(self, parts: Parts, seed: int) -> list[torch.Tensor]:
        """Return the upstream gradient of each float output, on the CPU."""
        floats = [each for each in parts.returned if each[1].is_floating_point]
        if not parts.differentiated:
            return []
        arrays = (self.fixed_upstream or seeded_upstream(seed))([shape for shape, _ in floats])
        return [as_torch(x).to(dtype) for x, (_, dtype) in zip(arrays, floats, strict=True)]

    def traced(self, arrays: Sequence[Array], seed: int, limit: int = MAX_ELEMENTS) -> Traced:
        if self._last and self._last.seed == seed and _are_same(arrays, self._last.arrays):
            return self._last
        self._last, recorder, forward = None, Recorder(limit), self._forward(arrays)
        values = list(map(recorder.declare, forward.inputs))
        with _refusing(), recorder.recording():
            forward.run(self.function, "reference")
        parts = self._parts_of(forward, arrays)
        if not all(forward.inputs[place]._version for place in parts.written):
            recorder.uncovered = recorder.uncovered or "a write that autograd doesn't see"
        upstream = [x.to(self.device) for x in self.upstream(parts, seed)]
        given = [*arrays, *(as_array(x).copy() for x in upstream)]
        values += map(recorder.declare, upstream)
        recorder.is_backward = True
        with _refusing(), recorder.recording():
            results = _results(forward, parts, upstream)
        program = recorder.program(values, results)
        self._last_parts = arrays, parts
        self._last = Traced(given, seed, parts, program, results, recorder.work, recorder.uncovered)
        return self._last

    def widely(
        self, arrays: Sequence[Array], seed: int, parts: Parts, dtype: torch.dtype
    ) -> list[Array]:
        """Return the results of a run with every float at least this wide."""
        forward = self._forward(arrays, dtype)
        with _refusing(), Widening(dtype):
            forward.run(self.function, "reference")
        upstream = [
            x.to(self.device, _at_least(x.dtype, dtype)) for x in self.upstream(parts, seed)
        ]
        with _refusing(), Widening(dtype):
            results = _results(forward, parts, upstream)
        return list(map(as_array, results))


def _are_same(arrays: Sequence[Array], others: Sequence[Array]) -> bool:
    return all(x is y for x, y in zip(arrays, others, strict=False))


def _at_least(dtype: torch.dtype, least: torch.dtype | None) -> torch.dtype:
    is_float = least and dtype.is_floating_point and dtype.itemsize > 1
    return torch.promote_types(dtype, least) if is_float else dtype


def _results(
    forward: Forward, parts: Parts, upstream: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    pairs = zip(forward.gradients(upstream), forward.leaves.values(), strict=True)
    gradients = [torch.zeros_like(leaf) if each is None else each for each, leaf in pairs]
    return [*forward.outputs, *(forward.inputs[place] for place in parts.written), *gradients]


@contextmanager
def _refusing() -> Iterator[None]:
    """Turn the reference's own exception into the refusal of a case."""
    try:
        yield
    except KernelproofError:
        raise
    except Exception as error:
        cause = one_line(f"{type(error).__name__}: {error}", 300)
        raise InvalidCall(f"the reference raised {cause}") from error
