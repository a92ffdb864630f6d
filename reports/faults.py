"""A run's findings as faults: each said once, and the worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..core.baseline.causes import by_cause
from ..core.baseline.entries import with_implied
from ..core.mismatch import OCCASIONAL
from ..core.results import Finding, Result, Run
from ..core.settings.options import Suite
from ..core.symptom import GARBAGE
from ..core.text import plural
from ..harness.severity import SEVERITIES
from ..reference.family import family_of

_EVERYWHERE = frozenset({"input=float32", "fraction", "negative", "zero"})


def findings_of(run: Run, *, known: bool) -> Iterator[tuple[Result, Finding]]:
    for result in sorted(run.results, key=lambda result: result.backend):
        yield from ((result, finding) for finding in result.faults if finding.known == known)


@dataclass(frozen=True)
class Fault:
    """One finding, or several of a backend that fail alike. The first stands for them all."""

    members: tuple[tuple[Result, Finding], ...]
    cause: str = ""  # what the members share
    saved_cases: tuple[str, ...] = ()  # case files that fail in the same way

    @property
    def severity(self) -> str:
        return self.members[0][1].severity

    @property
    def subjects(self) -> list[str]:
        return sorted({result.subject for result, _ in self.members})

    @property
    def extent(self) -> str:
        is_graph = self.members[0][0].suite == Suite.GRAPHS
        return plural(len(self.subjects), "idiom" if is_graph else "op")


def faults(run: Run, *, known: bool) -> list[Fault]:
    """Return the new or known faults, the worst first."""
    pairs = list(findings_of(run, known=known))
    generated: dict[tuple[str, str | None, str], list[Finding]] = {}
    for result, finding in pairs:
        if result.is_generated:
            generated.setdefault((result.backend, finding.op, finding.kind), []).append(finding)
    echoes: dict[int, list[str]] = {}
    own: list[tuple[Result, Finding]] = []
    for result, finding in pairs:
        candidates = generated.get((result.backend, finding.op, finding.kind), [])
        is_saved = result.suite == Suite.REGRESSIONS
        is_warm_up = (result.suite, result.subject) == (Suite.WARMUP, finding.op)
        if (is_saved or is_warm_up) and (same := _covering(candidates, finding)):
            echoes.setdefault(id(same), []).append(result.subject if is_saved else "its warm-up")
        else:
            own.append((result, finding))

    def fault(members: list[tuple[Result, Finding]], cause: str = "") -> Fault:
        members.sort(key=lambda m: (_rank(m[1]), m[1].witness.case.size if m[1].witness else 0))
        saved = [name for _, finding in members for name in echoes.get(id(finding), ())]
        return Fault(tuple(members), cause, tuple(saved))

    found = [fault(members, cause) for cause, members in by_cause(own)]
    return sorted(found, key=lambda each: urgency(*each.members[0]))


def _rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity) if finding.severity in SEVERITIES else len(SEVERITIES)


def urgency(result: Result, finding: Finding) -> tuple[float, ...]:
    """Return a key that puts first what the most users will meet.

    After severity: what a model reaches, a broken contract, a large error in a common op, and then
    the fewer conditions that it needs.
    """
    size = finding.symptom
    is_slight = finding.kind == "value" and bool(size and size.error < GARBAGE)
    is_common = finding.op in family_of(finding.op or "").common_ops
    needs = set(finding.traits) - _EVERYWHERE
    sizes = sum(trait.startswith(("rank>=", "length>=")) for trait in needs)
    return (
        _rank(finding),
        not finding.models,
        result.suite != Suite.CONTRACT or bool(finding.op),
        is_slight + (not is_common) + (finding.kind in OCCASIONAL),
        len(needs) - sizes + sizes / 4,  # a size is seldom what keeps a model away
        "input=float32" not in finding.traits,
        -finding.count / max(result.cases, 1),
    )


def _covering(candidates: list[Finding], finding: Finding) -> Finding | None:
    traits = with_implied(finding.traits)
    return next((other for other in candidates if traits.issuperset(other.traits)), None)


def by_severity(found: Sequence[Fault]) -> str:
    """Return the counts of faults, as in "2 high, 5 low"."""
    counts = Counter(fault.severity for fault in found)
    return ", ".join(f"{counts[each]} {each}" for each in SEVERITIES if counts[each])
