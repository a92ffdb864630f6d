"""Which findings of different ops are one fault. Reports and baselines group them alike."""

from collections.abc import Iterable

from ..mismatch import OCCASIONAL
from ..results import Finding, Result
from ..settings.options import Suite

# Traits that point at how a backend stores or indexes tensors, not at any one kernel.
_WIDE_TRAITS = {
    "large-int": "integers above 2^24",
    "nan": "NaN",
    "inf": "infinity",
    "empty": "empty tensors",
    "rank>=5": "rank 5 and above",
    "rank>=6": "rank 6 and above",
}
_WIDE_OPS = 4  # so many ops failing alike make a fault backend-wide
_WIDE_IDIOMS = 2  # idioms overlap, so one fault often shows in several

Found = tuple[Result, Finding]


def by_cause(pairs: Iterable[Found]) -> list[tuple[str, list[Found]]]:
    """Return the findings that share a cause together, with that cause, and each other alone."""
    alike: dict[tuple[str, str, str], list[Found]] = {}
    for row, finding in pairs:
        alike.setdefault((row.backend, finding.kind, _cause(row, finding)), []).append(
            (row, finding)
        )
    groups = []
    for (_, _, cause), members in alike.items():
        least = _WIDE_IDIOMS if members[0][0].suite == Suite.GRAPHS else _WIDE_OPS
        wide = cause and len({finding.op for _, finding in members}) >= least
        groups += [(cause, members)] if wide else [("", [member]) for member in members]
    return groups


def _cause(row: Result, finding: Finding) -> str:
    if row.suite == Suite.GRAPHS:
        return _cause_in_graphs(finding)
    if row.suite != Suite.OPS:  # elsewhere a case isn't shrunk, so its traits needn't matter
        return ""
    needed = set(finding.traits) - {f"rank>={rank}" for rank in range(row.least_rank + 1)}
    if trait := next((trait for trait in _WIDE_TRAITS if trait in needed), None):
        return f"for {_WIDE_TRAITS[trait]} ({trait})"
    return f"with {finding.message}" if finding.kind in ("error", "missing") else ""


def _cause_in_graphs(finding: Finding) -> str:
    """Return the passes, with an error's words or else the ops that are left after shrinking."""
    if not finding.symptom or finding.kind in OCCASIONAL:
        return ""
    graph = finding.witness.case.graph if finding.witness else None
    used = [f".{node.op}" for node in graph.nodes] if graph else []
    ops = ", ".join(t for t in finding.traits if any(op.endswith(f".{t}") for op in used))
    if not ops and finding.kind != "error":
        return ""
    how = f'with "… {finding.symptom.message}"' if finding.kind == "error" else f"on {ops}"
    return f"in {' and '.join(finding.optimizers)} {how}" if finding.optimizers else how
