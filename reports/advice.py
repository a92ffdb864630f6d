"""The answer of `check`: for each backend, whether to use it for the model, and why not."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..core.results import OF_THE_MODEL, WRONG_ANSWERS, BackendInfo, Finding, Result, Run, Status
from ..core.text import first_few, one_line, plural

PASSED, AVOID = "Passed", "Avoid"
_CAUSES = 3


@dataclass(frozen=True)
class Advice:
    word: str
    backend: str
    place: str
    rest: str  # what follows the device, with its punctuation
    rows: Sequence[Result]

    def __str__(self) -> str:
        return f"{self.word}: {self.backend}{self.place and f' on {self.place}'}{self.rest}"


def details_of(results: Sequence[Result]) -> dict[str, Any]:
    return {key: value for result in results for key, value in result.details.items()}


def advice_of(run: Run) -> list[Advice]:
    """Return the advice on each backend that has rows, those that passed first."""
    rows = run.by_backend()
    passed_first = sorted(rows, key=lambda name: any(r.status != "pass" for r in rows[name]))
    return [_advice(name, run.backends[name], rows[name]) for name in passed_first]


def _advice(name: str, info: BackendInfo, rows: Sequence[Result]) -> Advice:
    undecided = next((row for row in rows if row.status is not Status.PASS), None)
    findings = [finding for row in rows for finding in row.faults]
    if findings and all(finding.symptom == OF_THE_MODEL for finding in findings):
        rest = f": on any backend, a step differs from one pass, from the node {findings[0].node}"
        return Advice("Faulty model", name, info.place, one_line(rest), rows)
    if findings:
        causes = first_few(list(dict.fromkeys(map(cause_of, findings))), _CAUSES, "; ")
        known = " (known)" if all(finding.known for finding in findings) else ""
        return Advice(AVOID, name, info.place, f": {causes}{known}", rows)
    if undecided is None:
        return Advice(PASSED, name, info.place, _covered(details_of(rows)), rows)
    if word := {Status.INCONCLUSIVE: "Inconclusive", Status.BLOCKED: AVOID}.get(undecided.status):
        return Advice(word, name, info.place, f": {undecided.message}", rows)
    return Advice("No verdict", name, "", f": {undecided.message or undecided.status}", rows)


def _covered(details: Mapping[str, Any]) -> str:
    """Return what a pass covers, and what it leaves out."""
    counts, opinions = details.get("node_counts", {}), details.get("second_opinions", {})
    if not counts:  # as from the device page
        return ": judged its outputs" if "end_to_end" in details else ""
    shapes = plural(1 + len(details.get("other_shapes", ())), "shape")
    parts = [f"judged {plural(counts.get('judged', 0), 'node')} and the outputs, at {shapes}"]
    parts += [f"on {details['samples']} samples"] if "samples" in details else []
    parts += [f"{plural(details['steps'], 'step')} on its own cache"] if "steps" in details else []
    if sampled := details.get("sampled_outputs"):
        parts += [f"{first_few(sampled, 2)} by sampled rows and sums of the rest"]
    parts += [f"{plural(len(cut), 'node')} in pieces"] if (cut := details.get("in_pieces")) else []
    parts += [f"{n} by {opinion}" for opinion, n in Counter(opinions.values()).items()]
    rest = {
        "unjudged": counts.get("unjudged"),
        "on the CPU": len(details.get("host_nodes", ())),
        "on branches not taken": counts.get("not_taken"),
    }
    parts += [f"{plural(count, 'node')} {words}" for words, count in rest.items() if count]
    return f": {'; '.join(parts)}"


def cause_of(finding: Finding) -> str:
    if finding.kind == "missing" and finding.op:
        return f"no {finding.op} kernel"
    wrong = "wrong " if finding.kind in WRONG_ANSWERS else ""
    if not finding.op and finding.node:
        passes = f", by {', '.join(finding.optimizers)}" if finding.optimizers else ""
        return f"{wrong}{finding.kind} from the node {one_line(finding.node, 200)}{passes}"
    if not finding.op:
        return one_line(finding.message, 90)
    return f"{wrong}{finding.kind} in {finding.op}"
