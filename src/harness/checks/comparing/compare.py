"""Is this quantised, optimised or converted model still the original?"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from ....backends.catalog import select_backends
from ....core import Array, dtype_of
from ....core.errors import UsageError
from ....core.numerics import LIBRARY, NumericModel
from ....core.results import BackendInfo, Finding, Result, Run, Status, status_of
from ....core.settings.options import Settings, Suite
from ....core.text import first_few, joined
from ....models.decoder import caches_of
from ....models.reading import read_model
from ....reference.machine import NeedsBackend
from ...own_ops import declare_own_ops
from ...session import Session, run_of
from ...workers.runner import Runner
from ..guard import guarded
from ..models.preflight import ask_support
from ..models.runs.phases import exercise
from ..models.trace.case import ModelCase
from ..models.trace.inputs import on_backend, settled
from ..models.trace.opinions import OpaqueFailed, OpaqueMissing
from .agreement import Agreement, Answers
from .limits import EVERY_OUTPUT, Limits
from .placing import Placement, place
from .samples import DEFAULT_SAMPLES, Sample, Samples, paired
from .saved import SavedOutputs, is_saved
from .verdicts import Ruling, differ_in_precision, is_narrow, same_function, to_rounding

REFERENCE = "reference"  # in place of a backend's name
_AT_ONCE = 16  # samples for one load of a model


@dataclass(frozen=True)
class Request:
    first: str
    second: str
    shapes: Mapping[str, Sequence[int]]
    inputs: Mapping[str, Any]
    samples: int | None = None
    limits: Limits = field(default_factory=Limits)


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
    """Two models. Against saved outputs, the second also stands for the first wherever it can."""

    def __init__(self, request: Request, seed: int) -> None:
        self._request, self._seed, self._limits = request, seed, request.limits
        self._subject = f"{request.second} against {request.first}"
        original = None if is_saved(request.first) else read_model(request.first)
        second = read_model(request.second)
        self._models = first, _ = original or second, second
        self._saved = None if original else SavedOutputs(request.first, second, request.inputs)
        given = self._saved.samples if self._saved else request.inputs
        self._samples = Samples(first, second, seed, request.shapes, given, request.samples)
        self._plan = self._samples.plan()
        if self._saved:
            self._saved.require_given(self._plan.given)
        self._pair_outputs()

    def _pair_outputs(self) -> None:
        (first, second), saved = self._models, self._saved
        names = saved.names if saved else first.source.outputs
        if not (every := paired(names, second.source.outputs)):
            raise UsageError(
                f"{second.label}: none of its outputs has the name of one of "
                f"{self._request.first}, and they aren't as many; rename them to match"
            )
        asked = self._limits.outputs or names
        self._lost = [name for name in asked if name in names and name not in every]
        self._added = [name for name in second.source.outputs if name not in every.values()]
        every = {own or other: other for own, other in every.items()}  # an .npy has no name
        chosen = self._limits.chosen(every | dict.fromkeys(self._lost, ""))
        self._outputs = {name: other for name, other in chosen.items() if other}
        fed_back = set(caches_of(second).values())
        self._caches = {name for name, other in self._outputs.items() if other in fed_back}
        if self._limits.outputs or self._caches == self._outputs.keys():
            self._caches = set()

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

        (first, second), plan, request = self._models, self._plan, self._request
        label = request.second if self._saved else request.first
        case = traced(ModelCase(label, first, plan.feeds(), self._seed, plan=plan))
        if self._saved:
            return [case, case]
        _, feeds = next(self._samples.made_by(case.recipe)).feeds
        return [case, traced(ModelCase(request.second, second, feeds, self._seed))]

    def _answers(self, runner: Runner | None, cases: Sequence[ModelCase]) -> Iterator[Answers]:
        samples = self._samples.made_by(cases[0].recipe)
        while batch := list(islice(samples, _AT_ONCE)):
            ours: Sequence[Mapping[str, Array]]
            if saved := self._saved:
                for sample in batch:
                    saved.require_given(self._samples.plan(sample.index).given)
                ours = [saved.outputs(sample.index) for sample in batch]
            else:
                ours = _outputs_of(runner, cases[0], batch, 0)
            yield from map(Answers, batch, ours, _outputs_of(runner, cases[1], batch, 1))

    def _measured(self, row: Result, runner: Runner | None) -> Result:
        cases, vocabulary = self._cases(runner), [s.categories for s in self._models[0].inputs]
        agreements = {
            name: Agreement(is_logits="logit" in f"{name} {other}".lower(), vocabulary=vocabulary)
            for name, other in self._outputs.items()
        }
        findings, count, first_samples = dict[str, Finding](), 0, list[Sample]()
        for count, (sample, ours, theirs) in enumerate(self._answers(runner, cases), 1):
            first_samples += [sample] if count <= DEFAULT_SAMPLES else []
            for name, other in self._outputs.items():
                want = ours[name if name in ours else ""]
                if misfit := _misfit(other, theirs[other], want, sample):
                    findings.setdefault(name, misfit)
                else:
                    agreements[name].add_sample(sample, want, theirs[other])
        judged = {name: each for name, each in agreements.items() if each.elements}
        rulings = list(self._rulings(cases, judged, runner.model_numerics if runner else LIBRARY))
        placed = self._placement(cases, first_samples, judged, rulings)
        wrong = [placed.finding(ruling.fault) for ruling in rulings if ruling.fault]
        lacks = f"{self._models[1].label} lacks the output {first_few(self._lost, 5)}"
        lost = [Finding("shape", None, lacks)] if self._lost else []
        found = (*lost, *findings.values(), *wrong)
        unjudged = [ruling.unjudged for ruling in rulings if ruling.unjudged][:1]
        blank = [n for n in agreements if n not in (*judged, *findings)]
        if blank := [name for name in blank if agreements[name].first.size or not judged]:
            unjudged.append(f"outputs with no finite values to compare: {first_few(blank, 5)}")
        status = status_of(found)
        if not found and (unjudged or any(ruling.is_measured for ruling in rulings)):
            status = Status.INCONCLUSIVE if unjudged else Status.MEASURED
        details = self._details(cases[0], judged) | placed.details()
        message = joined(*unjudged, *self._remarks(), placed.remark)
        return replace(
            row, status=status, cases=count, findings=found, message=message, details=details
        )

    def _placement(
        self,
        cases: Sequence[ModelCase],
        samples: Sequence[Sample],
        judged: Mapping[str, Agreement],
        rulings: Sequence[Ruling],
    ) -> Placement:
        if self._saved:
            return Placement()
        errors = {(name, self._outputs[name]): each.error for name, each in judged.items()}
        failed = [ruling.output for ruling in rulings if ruling.fault]
        main = failed or [name for name in judged if name not in self._caches]
        return place(cases, samples, errors, {name: judged[name] for name in main})

    def _details(self, case: ModelCase, judged: Mapping[str, Agreement]) -> dict[str, Any]:
        def figures(name: str) -> dict[str, Any]:
            more = {"cache": name in self._caches or None, "limit": self._limits.error_for(name)}
            given = {key: value for key, value in more.items() if value is not None}
            return {"name": name, **judged[name].figures(), **given}

        return {
            "inputs": {name: list(x.shape) for name, x in case.feeds.items()},
            "outputs": list(map(figures, judged)),
            "digest": "/".join(model.digest() for model in self._models[bool(self._saved) :]),
            "max_error": self._limits.max_error.get(EVERY_OUTPUT),
            "min_top1": self._limits.min_top1,
        }

    def _rulings(
        self,
        cases: Sequence[ModelCase],
        agreements: Mapping[str, Agreement],
        numerics: NumericModel,
    ) -> Iterator[Ruling]:
        """Yield a ruling on each output until one fails: caches last, the most different first."""
        limits, saved, on_samples = self._limits, self._saved, {0: cases[0]}
        ranked = {n for n, each in agreements.items() if each.shared and n not in self._caches}
        if agreements:
            limits.require_ranked(ranked)
        narrowed = saved.is_narrow or is_narrow(cases[1]) if saved else differ_in_precision(*cases)
        has_limits = bool(limits.max_error) or limits.min_top1 is not None
        for name in sorted(agreements, key=lambda n: (n in self._caches, -agreements[n].worst)):
            each, index = agreements[name], agreements[name].furthest.index
            if each.gap == np.inf:
                where = f"where the original is finite, in {each.furthest.name}"
                ruling = Ruling(f"the output {name} has NaN or infinity {where}")
            elif each.lost_specials:
                ruling = Ruling(f"the output {name} lacks an infinity that the original has")
            elif breach := limits.breach(name, each, is_ranked=name in ranked):
                ruling = breach
            elif limits.error_for(name) is not None:
                ruling = Ruling()
            elif (name in ranked and limits.min_top1 is not None) or (
                name in self._caches and has_limits
            ):
                ruling = replace(same_function(name, each), is_measured=False)
            elif narrowed:
                ruling = same_function(name, each)
            else:
                case = on_samples.setdefault(index, replace(cases[0], feeds=each.furthest.feeds[0]))
                ruling = to_rounding(self._outputs[name] if saved else name, each, case, numerics)
            yield replace(ruling, output=name)
            if ruling.fault:
                return

    def _remarks(self) -> Iterator[str]:
        for what, names in (
            ("zeros went to the inputs that only one model has", self._samples.unshared),
            ("outputs that only the second model has", () if self._limits.outputs else self._added),
        ):
            if names:
                yield f"{what}: {first_few(names, 5)}"


def _outputs_of(
    runner: Runner | None, case: ModelCase, samples: Sequence[Sample], model: int
) -> Sequence[Mapping[str, Array]]:
    """Return the first model's or the second's outputs for each sample."""
    runs = {sample.name: sample.feeds[model] for sample in samples}
    if runner is None:
        return [replace(case, feeds=feeds).trace.outputs for feeds in runs.values()]
    if not (spoken := case.for_families(runner.families)):
        raise UsageError(f"{case.subject}: {runner.name} doesn't run models of this format")
    with suppress(NeedsBackend):
        ran = exercise(runner, spoken, ask_support(runner, spoken).source, runs)
        if not ran.failure:
            return [outputs for phase in runs if (outputs := ran.outputs(phase))]
        if ran.place.phase in runs:  # a sample that the model itself refuses is no backend's fault
            _ = replace(case, feeds=runs[ran.place.phase]).trace
        raise _Stopped(replace(ran.failure, message=f"{case.subject}: {ran.failure.message}"))
    raise UsageError(f"{case.subject}: {runner.name} can't run its nodes that have no reference")


def _misfit(name: str, have: Array, want: Array, sample: Sample) -> Finding | None:
    """Return the fault of an output that can't be compared element by element."""
    if have.shape == want.shape and dtype_of(have).is_string == dtype_of(want).is_string:
        return None
    got, due = (f"{x.dtype} {list(x.shape)}" for x in (have, want))
    message = f"the output {name} is {got}, and the original's {due}, in {sample.name}"
    return Finding("shape", None, message)
