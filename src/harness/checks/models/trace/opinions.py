"""Nodes that have no reference. A backend computes each alone, against a second opinion."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelproof.core import Array, Tensors, dtype_of
from kernelproof.core.errors import Unavailable
from kernelproof.core.mismatch import Mismatch
from kernelproof.core.text import one_line
from kernelproof.harness.workers.model_tasks import Failed, imported, run_once
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import WorkerLost
from kernelproof.models.model import Model, OpaqueCall
from kernelproof.models.source import ModelSource, flattened
from kernelproof.reference.bounds.storage import arithmetic_of
from kernelproof.reference.oracle.envelope import Comparison, Envelope, Spread

DEFINITION = "its definition in NumPy"
# Two runtimes share no bound, so each may be off by what the `library` model allows a chain of 64
# functions, or by a few roundings of a narrower dtype.
_LEAST_ERROR, _ROUNDINGS = 2.0**-14, 8
_MULTIPLE = 4  # of how far the opinion itself moves, when its inputs are off by that much
_PEAKS = 4  # the largest error, beside the root mean square

_Opinion = Callable[[OpaqueCall], Sequence[Any] | None]


class OpaqueFailed(Exception):
    """The backend loads the model, but not this node alone, or not on these inputs."""


class OpaqueMissing(Exception):
    """The backend loads neither this node nor the model."""

    def __init__(self, call: OpaqueCall, failed: Failed) -> None:
        super().__init__(failed.mismatch.message)
        self.node, self.op, self.failed = call.node, call.op, failed


@dataclass(frozen=True)
class Review:
    """What the second opinions make of the backend's answer for one node."""

    outputs: Sequence[Any]  # those of the opinion; with none, the backend's own
    answer: Sequence[Any]  # the backend's
    opinion: str = ""
    agrees: bool = False
    mismatch: Mismatch | None = None  # it disagrees with every opinion, and so with this one


class SecondOpinions:
    """Asks other implementations in turn, until one agrees with the backend."""

    def __init__(self, runner: Runner, model: Model) -> None:
        self._runner, self._model = runner, model
        self._loads = False
        self._chosen: dict[str, str] = {}  # by node: the opinion of its last review

    @property
    def lacking(self) -> list[str]:
        """The nodes that have no reference and no second opinion."""
        return [node for node, opinion in self._chosen.items() if not opinion]

    def outputs(self, call: OpaqueCall) -> Sequence[Any]:
        """Return the outputs by the opinion that its review chose, without asking the backend."""
        opinion = self._opinions.get(self._chosen.get(call.node, ""))
        return (opinion and opinion(call)) or self.review(call).outputs

    def review(self, call: OpaqueCall) -> Review:
        own = self._own(call)
        review = Review(own, own)
        for name in sorted(self._opinions, key=self._chosen.get(call.node, "").__ne__):
            if (theirs := self._opinions[name](call)) is None:
                continue
            comparison = self._compared(call, own, theirs, name)
            agrees = not comparison.mismatch and not comparison.inconclusive
            if not comparison.mismatch or not review.opinion:
                review = Review(theirs, own, name, agrees, comparison.mismatch)
            if agrees:
                break
        self._chosen[call.node] = review.opinion
        return review

    @cached_property
    def _opinions(self) -> dict[str, _Opinion]:
        """The second opinions that don't depend on the backend's runtime, which has loaded."""
        others = self._model.second_opinions
        (modules,) = self._runner.stream(imported, list(others))
        own = (*modules, *self._runner.description.device.versions)
        return {DEFINITION: _defined} | {
            module: partial(self._by_backend, argument)
            for module, argument in others.items()
            if not any(name.startswith(module) for name in own)
            if argument != self._runner.description.name
        }

    def _by_backend(self, argument: str, call: OpaqueCall) -> Sequence[Any] | None:
        with suppress(Unavailable):
            answer = ask(self._runner.companion(argument), call.source, call.inputs)
            return None if isinstance(answer, Failed) else answer
        return None

    def _own(self, call: OpaqueCall) -> Sequence[Any]:
        if not isinstance(answer := ask(self._runner, call.source, call.inputs), Failed):
            return answer
        if not self._loads and isinstance(whole := ask(self._runner, self._model.source), Failed):
            raise OpaqueMissing(call, whole)
        self._loads = True
        advice = "" if answer.declined else "; if it needs other inputs, give --shape or --input"
        raise OpaqueFailed(
            f"the node {call.node!r} has no reference ({call.op}), and alone on the backend it "
            f"gives {one_line(answer.mismatch.message, 240)}{advice}"
        )

    def _compared(
        self, call: OpaqueCall, own: Sequence[Any], theirs: Sequence[Any], name: str
    ) -> Comparison:
        want, got = _by_name(call, theirs), _by_name(call, own)
        # An evaluator in NumPy may widen a result, which is no fault of the backend.
        want = {n: _in_dtype_of(got[n], x) for n, x in want.items()}
        least = {
            n: Spread.size_of(x).times(self._share(x), _PEAKS * self._share(x))
            for n, x in want.items()
        }
        basis = f"against {name}"
        if not (comparison := Envelope(want, least, basis, (), want).compare(got)).mismatch:
            return comparison
        runs = (self._opinions[name](nudged) for nudged in self._nudged(call))
        others = [_by_name(call, run) for run in runs if run]
        tolerances = {n: _widened(least[n], x, [run[n] for run in others]) for n, x in want.items()}
        return Envelope(want, tolerances, basis, others, want).compare(got)

    def _share(self, x: Array) -> float:
        if not dtype_of(x).is_inexact:
            return 0.0
        u = arithmetic_of(self._runner.model_numerics, dtype_of(x).name).u
        return max(_LEAST_ERROR, _ROUNDINGS * u)

    def _nudged(self, call: OpaqueCall) -> Iterator[OpaqueCall]:
        """Yield the call with noise on its floats, which flips the ties that rounding may flip."""
        for sign in (1, -1):
            rng, inputs = np.random.default_rng(0), dict(call.inputs)
            for name, x in call.inputs.items():
                if isinstance(x, np.ndarray) and dtype_of(x).is_float:
                    noise = sign * self._share(x) / _MULTIPLE * rng.uniform(-1, 1, x.shape)
                    inputs[name] = np.asarray(x * (1 + noise)).astype(x.dtype)
            yield replace(call, inputs=inputs, alternative=sign < 0)


def ask(
    runner: Runner, source: ModelSource, inputs: Mapping[str, Any] | None = None
) -> list[Any] | Failed:
    """Return what a backend's own loader gives for a model. With no inputs it is only loaded."""
    try:
        (answer,) = runner.stream(run_once, source, inputs)
    except WorkerLost as lost:
        return Failed(lost.mismatch)
    return answer


def _defined(call: OpaqueCall) -> Sequence[Any] | None:
    with suppress(ValueError), np.errstate(all="ignore"):
        return call.definition(call) if call.definition else None
    return None


def _by_name(call: OpaqueCall, outputs: Sequence[Any]) -> Tensors:
    pairs = zip(call.source.outputs, outputs, strict=True)
    return {name: x if isinstance(x, np.ndarray) else flattened(x) for name, x in pairs}


def _in_dtype_of(like: Array, x: Array) -> Array:
    alike = dtype_of(like).is_float and dtype_of(x).is_float
    return x.astype(like.dtype) if alike else x


def _widened(least: Spread, want: Array, others: Sequence[Array]) -> Spread | None:
    if any(other.shape != want.shape for other in others):
        return None
    moves = (Spread.between(want, x).times(_MULTIPLE, _PEAKS * _MULTIPLE) for x in others)
    return Spread.widest([least, *moves])
