"""Judging a node inside the whole model, where the backend would not run it alone."""

from collections.abc import Iterator

from ....core.numerics import NumericModel
from ....core.results import Finding
from .nodes import NodeJudge
from .runs import ModelRuns
from .sketches import Sketch
from .warmup import COLD


def judge_in_place(runs: ModelRuns, nodes: NodeJudge, numerics: NumericModel) -> Iterator[Finding]:
    """Expose the unjudged nodes' outputs in a whole run, and yield the first that is wrong."""
    case, parts = runs.case, nodes.parts
    calls = [call for call in parts.unjudged if not parts.is_doubted(call)]
    named, traced = {call.node for call in calls}, case.trace.sketches
    wires = {w.name: w.node for w in case.model.wiring() if w.node in named and w.name in traced}
    if not wires:
        return
    got = runs.once(case.model.exposing({name: traced[name] for name in wires})).outputs(COLD) or {}
    sketches = {name: Sketch.of(got[name]) for name in wires if name in got}
    # A runtime may hold a tensor in a dtype of its own.
    seen = {n: x.values for n, x in sketches.items() if x and x.dtype == traced[n].dtype}
    comparison = case.wire_envelope(numerics, seen).compare(seen)
    unsure = {node for n, node in wires.items() if n not in seen or n in comparison.inconclusive}
    sure, wrong = set(wires.values()) - unsure, wires.get(comparison.wrong)
    for call in calls:
        if call.node == wrong or (not wrong and call.node in sure):
            nodes.add_judged(call, ok=not wrong)
    if mismatch := comparison.mismatch:
        message = f"inside the model: {mismatch.message}"
        yield Finding(mismatch.kind, None, message, wrong, symptom=mismatch.symptom)
