"""Is this quantised, optimised or converted model still the original?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from ....backends.catalog import select_backends
from ....core import Array, Tensors, dtype_of
from ....core.errors import UsageError
from ....core.numerics import LIBRARY, NumericModel
from ....core.results import BackendInfo, Finding, Result, Run, Status, status_of
from ....core.settings.options import Settings, Suite
from ....core.text import first_few, joined
from ....models.reading import read_model
from ....reference.machine import NeedsBackend
from ...own_ops import declare_own_ops
from ...session import Session, run_of
from ...workers.runner import Runner
from ..guard import guarded
from ..models.preflight import ask_support
from ..models.runs.phases import exercise
from ..models.trace.case import ModelCase, Reference
from ..models.trace.inputs import on_backend, settled
from ..models.trace.observer import Observed
from ..models.trace.opinions import OpaqueFailed, OpaqueMissing
from . import drift
from .agreement import Agreement, Sample
from .samples import DEFAULT_SAMPLES, Samples, paired
from .verdicts import Ruling, differ_in_precision, same_function, to_rounding, within_limit

REFERENCE = "reference"  # in place of a backend's name
_AT_ONCE = 16  # samples for one load of a model


@dataclass(frozen=True)
class Request:
    first: str
    second: str
    shapes: Mapping[str, Sequence[int]]
    inputs: Mapping[str, Any]
    samples: int | None = None
    max_error: float | None = None


class _Stopped(Exception):
    """A backend could not run one of the models. The argument is the finding."""


def compare_models(request: Request, settings: Settings) -> Run:
    """Compare on the named backends; with none, on the models' usual runtime, or the reference."""
    if settings.backends:  # a model format may be declared beside one
        declare_own_ops(select_backends(settings), strict=False)
    comparison = _Comparison(request, settings.seed)
    backends = settings.backends or comparison.usual_runtime
    with Session(replace(settings, backends=backends)) as session:
        if settings.backends or (backends and session.runners[0].info.available):
            return session.run_in_turn(
                lambda family: True, lambda runner: [comparison.guarded_row(session, runner)]
            )
    info = BackendInfo(True, "NumPy, in double precision within each op")
    return run_of(replace(settings, shard=None), {REFERENCE: info}, [comparison.row(None)], True)


class _Comparison:
    def __init__(self, request: Request, seed: int) -> None:
        self._request, self._seed = request, seed
        self._models = first, second = read_model(request.first), read_model(request.second)
        self._subject = f"{request.second} against {request.first}"
        self._samples = Samples(
            first, second, seed, request.shapes, request.inputs, request.samples
        )
        self._plan = self._samples.plan()
        self._outputs = paired(first.source.outputs, second.source.outputs)
        if not self._outputs:
            raise UsageError(
                f"{second.label}: none of its outputs has the name of one of {first.label}, and "
                "they aren't as many; rename them to match"
            )

    @property
    def usual_runtime(self) -> tuple[str, ...]:
        first, second = (model.usual_runtime for model in self._models)
        return (first,) if first and first == second else ()

    def guarded_row(self, session: Session, runner: Runner) -> Result | None:
        return guarded(session, runner, Suite.COMPARE, self._subject, lambda: self.row(runner))

    def row(self, runner: Runner | None) -> Result:
        row = Result(
            Suite.COMPARE, runner.name if runner else REFERENCE, self._subject, Status.PASS
        )
        try:
            return self._measured(row, runner)
        except _Stopped as stopped:
            return replace(row, status=Status.FAIL, findings=stopped.args)
        except OpaqueFailed as error:
            return replace(row, status=Status.INCONCLUSIVE, message=str(error))
        except (NeedsBackend, OpaqueMissing) as error:
            node = error.args[0] if isinstance(error, NeedsBackend) else error
            raise UsageError(
                f"the node {node.node!r} ({node.op}) has no reference, and {row.backend} can't run "
                "it; name a --backend that can"
            ) from None

    def _cases(self, runner: Runner | None) -> list[ModelCase]:
        """Return both models on the first sample, at sizes that the first of them takes."""

        def traced(case: ModelCase) -> ModelCase:
            return on_backend(case, runner) if runner else settled(case)

        (first, second), plan = self._models, self._plan
        case = traced(ModelCase(self._request.first, first, plan.feeds(), self._seed, plan=plan))
        _, feeds = next(self._samples.made_by(case.recipe))
        return [case, traced(ModelCase(self._request.second, second, feeds, self._seed))]

    def _measured(self, row: Result, runner: Runner | None) -> Result:
        cases = self._cases(runner)
        agreements = {name: Agreement() for name in self._outputs}
        along, findings, count = drift.Drift(*self._models), dict[str, Finding](), 0
        samples = self._samples.made_by(cases[0].recipe)
        while batch := list(islice(samples, _AT_ONCE)):
            for feeds in batch[: max(DEFAULT_SAMPLES - count, 0)]:
                first, second = map(_sketched, cases, feeds)
                if first and second:
                    along.add(first, second)
            answers = (
                _answers(runner, *each)
                for each in zip(cases, zip(*batch, strict=True), strict=True)
            )
            for (feeds, _), ours, theirs in zip(batch, *answers, strict=True):
                count += 1
                for name, other in self._outputs.items():
                    if misfit := _misfit(other, theirs[other], ours[name]):
                        findings.setdefault(name, misfit)
                    else:
                        agreements[name].add_sample(Sample(count, feeds, ours[name], theirs[other]))
        judged = {name: each for name, each in agreements.items() if each.elements}
        points = along.points({self._outputs[name]: each.error for name, each in judged.items()})
        enters = drift.entry(points)
        numerics = runner.model_numerics if runner else LIBRARY
        rulings = list(self._rulings(cases, judged, numerics))
        faults = [ruling.fault for ruling in rulings if ruling.fault]
        wrong = [
            Finding("value", None, fault, enters.node if enters else None) for fault in faults[:1]
        ]
        found = (*self._lost(), *findings.values(), *wrong)
        details = {
            "inputs": {name: list(x.shape) for name, x in cases[0].feeds.items()},
            "outputs": [{"name": name, **each.figures()} for name, each in judged.items()],
            "drift": [asdict(point) for point in points],
            "enters": enters and enters.node,
            "digest": "/".join(model.digest() for model in self._models),
            "max_error": self._request.max_error,
        }
        unjudged = [ruling.unjudged for ruling in rulings if ruling.unjudged][:1]
        blank = [n for n, x in agreements.items() if n not in (*judged, *findings)]
        if blank := [name for name in blank if agreements[name].furthest.first.size or not judged]:
            unjudged.append(f"outputs with no finite values to compare: {first_few(blank, 5)}")
        status = status_of(found)
        if not found and (unjudged or any(ruling.is_measured for ruling in rulings)):
            status = Status.INCONCLUSIVE if unjudged else Status.MEASURED
        message = joined(*unjudged, *self._remarks())
        return replace(
            row, status=status, cases=count, findings=found, message=message, details=details
        )

    def _rulings(
        self,
        cases: Sequence[ModelCase],
        agreements: Mapping[str, Agreement],
        numerics: NumericModel,
    ) -> Iterator[Ruling]:
        """Yield a ruling on each output, the most different first, until one fails."""
        limit, other_precision = self._request.max_error, differ_in_precision(*cases)
        on_samples = {1: cases[0]}
        for name, each in sorted(agreements.items(), key=lambda item: -item[1].worst):
            if each.gap == np.inf:
                ruling = Ruling(
                    f"the output {name} has NaN or infinity where the original is finite"
                )
            elif each.lost_specials:
                ruling = Ruling(f"the output {name} lacks an infinity that the original has")
            elif limit is not None:
                ruling = within_limit(name, each, limit)
            elif other_precision:
                ruling = same_function(name, each)
            else:
                number, feeds = each.furthest[:2]
                case = on_samples.setdefault(number, replace(cases[0], feeds=feeds))
                ruling = to_rounding(name, each, case, numerics)
            yield ruling
            if ruling.fault:
                return

    def _lost(self) -> Iterator[Finding]:
        first, second = self._models
        if lost := [name for name in first.source.outputs if name not in self._outputs]:
            yield Finding("shape", None, f"{second.label} lacks the output {first_few(lost, 5)}")

    def _remarks(self) -> Iterator[str]:
        added = [
            name for name in self._models[1].source.outputs if name not in self._outputs.values()
        ]
        for what, names in (
            ("zeros went to the inputs that only one model has", self._samples.unshared),
            ("outputs that only the second model has", added),
        ):
            if names:
                yield f"{what}: {first_few(names, 5)}"


def _sketched(case: ModelCase, feeds: Tensors) -> Observed | None:
    machine = Reference()
    machine.buckets = drift.BUCKETS
    return case.observed(machine, feeds)


def _answers(runner: Runner | None, case: ModelCase, samples: Sequence[Tensors]) -> list[Tensors]:
    """Return a model's outputs for each sample."""
    if runner is None:
        return [replace(case, feeds=feeds).trace.outputs for feeds in samples]
    if not (spoken := case.for_families(runner.families)):
        raise UsageError(f"{case.subject}: {runner.name} doesn't run models of this format")
    runs = {f"sample {index + 1}": feeds for index, feeds in enumerate(samples)}
    with suppress(NeedsBackend):
        ran = exercise(runner, spoken, ask_support(runner, spoken).source, runs)
        if not ran.failure:
            return [outputs for phase in runs if (outputs := ran.outputs(phase))]
        if ran.place.phase in runs:  # a sample that the model itself refuses is no backend's fault
            _ = replace(case, feeds=runs[ran.place.phase]).trace
        raise _Stopped(replace(ran.failure, message=f"{case.subject}: {ran.failure.message}"))
    raise UsageError(f"{case.subject}: {runner.name} can't run its nodes that have no reference")


def _misfit(name: str, have: Array, want: Array) -> Finding | None:
    """Return the fault of an output that can't be compared element by element."""
    if have.shape == want.shape and dtype_of(have).is_string == dtype_of(want).is_string:
        return None
    told = (f"{x.dtype} {list(x.shape)}" for x in (have, want))
    return Finding("shape", None, "the output {} is {}, and the original's {}".format(name, *told))
