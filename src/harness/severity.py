"""How much a finding matters to someone who runs models. docs/backends.md states the rule."""

from collections.abc import Iterable
from dataclasses import replace

from ..core.baseline.entries import with_implied
from ..core.mismatch import FATAL, OCCASIONAL
from ..core.results import WRONG_ANSWERS, Finding, Result, Run
from ..core.settings.options import Suite
from ..reference.cases.traits import DTYPE, value_traits
from ..reference.family import family_of

HIGH, MEDIUM, LOW = SEVERITIES = ("high", "medium", "low")

# What an ordinary model doesn't produce. A shrunk case keeps only the traits that its fault needs.
_RARE_DTYPES = ("float64", "complex64", "string", "int16", "uint16", "uint32", "uint64")
_EDGES = frozenset(
    {"nan", "inf", "huge", "tiny", "large-int", "empty", *(f"{DTYPE}={d}" for d in _RARE_DTYPES)}
)
_USUAL_RANK = 4
_SILENT = (*WRONG_ANSWERS, "memory")
_CLEAR_RULES = ("installed-versions", "ops-run", "error-recovery")


def rated(run: Run) -> Run:
    """Return the run with a severity on each finding, and the models that reach it."""
    in_models: dict[tuple[str, str | None, str], list[tuple[str, frozenset[str]]]] = {}
    for row in filter(_is_of_a_model, run.results):
        for found in (found for found in row.faults if found.op):
            met = (row.subject, frozenset(with_implied(found.traits)))
            in_models.setdefault((row.backend, found.op, found.kind), []).append(met)

    def rate(row: Result, finding: Finding) -> Finding:
        if finding.harmless:
            return finding
        met = in_models.get((row.backend, finding.op, finding.kind), ())
        models = [name for name, traits in met if traits.issuperset(finding.traits)]
        models = [row.subject] if _is_of_a_model(row) else list(dict.fromkeys(models))
        severity = HIGH if models else severity_of(row, finding)
        return replace(finding, severity=severity, models=tuple(models))

    rows = (replace(r, findings=tuple(rate(r, f) for f in r.findings)) for r in run.results)
    return replace(run, results=tuple(rows))


def _is_of_a_model(row: Result) -> bool:
    return row.suite in (Suite.MODELS, Suite.COMPARE) or (
        row.suite == Suite.WARMUP and "inputs" in row.details
    )


def severity_of(row: Result, finding: Finding) -> str:
    """Return the severity of a finding that no checked model reaches."""
    kind = _shows_as(row, finding)
    is_silent = kind in _SILENT or bool(finding.symptom and finding.symptom.silent)
    if _needs_edge_values(row, finding):
        severity = MEDIUM if is_silent else LOW
    elif is_silent or kind in FATAL:
        severity = HIGH
    else:
        severity = MEDIUM if kind in ("error", "missing") else LOW
    if finding.op and family_of(finding.op).is_rare(finding.op, finding.traits):
        return MEDIUM if severity == HIGH else LOW
    return severity


def _shows_as(row: Result, finding: Finding) -> str:
    """Return the kind of failure that a user would see."""
    if finding.kind == "contract" and row.subject in _CLEAR_RULES:
        return "error"
    if finding.kind in (*OCCASIONAL, "contract"):  # its symptom starts with the kind
        return (finding.symptom.message if finding.symptom else "").partition(" ")[0] or "value"
    return finding.kind


def _needs_edge_values(row: Result, finding: Finding) -> bool:
    traits: Iterable[str] = finding.traits
    if finding.kind in OCCASIONAL and finding.witness:  # which isn't shrunk, and has no traits
        inputs = finding.witness.case.inputs.values()
        traits = [trait for x in inputs for trait in (value_traits(x) if x.size else ["empty"])]
    high_rank = f"rank>={max(_USUAL_RANK, row.least_rank) + 1}"
    return not (_EDGES | {high_rank}).isdisjoint(with_implied(traits))
