"""What became of each node of a model on one backend."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kernelproof.core.results import Finding, Result
from kernelproof.harness.checks.evidence import Parts
from kernelproof.harness.search.attempt import Outcome

from ..trace.case import ModelCase
from ..trace.observer import Observed


class Call(NamedTuple):
    """One call of an op by a node. A node may make several, and each must be judged."""

    node: str
    op: str


@dataclass
class NodeReport:
    stepwise: Observed | None = None  # the run node by node, if it reached the end
    findings: dict[str, Finding] = field(default_factory=dict)  # by node
    near_misses: dict[str, str] = field(default_factory=dict)  # by node: how it only just misses
    parts: Parts[Call] = field(default_factory=Parts[Call])
    opinions: dict[Call, str] = field(default_factory=dict)  # the second opinion that judged it
    on_device: set[str] = field(default_factory=set)  # nodes run alone, on values from the inputs
    in_pieces: set[str] = field(default_factory=set)  # nodes too large to run alone in one call
    declined: dict[str, Finding] = field(default_factory=dict)
    refused: dict[tuple[str | None, str], Outcome] = field(default_factory=dict)  # by op and reason
    notes: dict[tuple[str, str], Finding] = field(default_factory=dict)
    reached: set[str] = field(default_factory=set)
    rows: dict[str, dict[str, Any]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)  # by the names of a result's fields
    worst: float = 0.0

    def add_judged(self, call: Call, *, ok: bool, worst: float = 0.0) -> None:
        """Write the node's row: that of its last call, or of a bad one."""
        self.parts.add(call)
        if (row := self.rows.get(call.node, {"ok": True}))["ok"]:
            self.rows[call.node] = {"name": call.node, "op": call.op, "ok": ok}
            if ok:
                self.rows[call.node]["worst"] = max(worst, row.get("worst", 0.0))
                self.worst = max(self.worst, worst)

    def findings_if(self, *, outputs_agree: bool) -> list[Finding]:
        """Return the findings. A near miss is harmless if the model's outputs are right."""
        found = dict(self.findings)
        for node, how in self.near_misses.items() if outputs_agree else ():
            message = f"{how}, and the outputs agree: {found[node].message}"
            found[node] = replace(found[node], message=message, severity="low", harmless=True)
        return list(found.values())

    def added_to(self, row: Result, case: ModelCase, **details: Any) -> Result:
        """Return the model's row with what was counted node by node."""
        counts: dict[str, Any] = {**self.counts, "cases": row.cases + self.counts["cases"]}
        declined = dict(Counter(f.message for f in self.declined.values()).most_common(8))
        details = {**row.details, **self._coverage(case), **details}
        return replace(row, **counts, declined=declined, worst=self.worst, details=details)

    def add_unreached(self, case: ModelCase, reason: str, no_kernel: frozenset[str]) -> None:
        """Count as unjudged the calls that the reference made and the backend never reached."""
        trace = case.trace
        calls = [Call(node, op) for op, nodes in trace.nodes_by_op.items() for node in nodes]
        for call in (*calls, *(Call(node, op) for node, (op, _) in trace.run.opaque.items())):
            if call.node in trace.run.reached and call.op not in no_kernel:
                self.parts.miss(call, reason)

    def _coverage(self, case: ModelCase) -> dict[str, Any]:
        """Return what became of each node."""
        taken = self.reached if self.stepwise else case.trace.run.reached
        unjudged = {
            call.node: {"name": call.node, "op": call.op, "reason": reason}
            for call, reason in self.parts.unjudged.items()
        }
        rows = [row for node, row in self.rows.items() if node not in unjudged or not row["ok"]]
        counts = {
            "judged": len(rows),
            "unjudged": len(unjudged),
            "not_taken": len(set(case.model.node_names()) - taken),
            "no_kernel": len(taken - self.rows.keys() - unjudged.keys()),
        }
        opinions = {call.node: name for call, name in self.opinions.items()}
        details = {"nodes": rows, "node_counts": counts, "unjudged_nodes": list(unjudged.values())}
        rare = {"second_opinions": opinions, "in_pieces": sorted(self.in_pieces)}
        return details | {key: value for key, value in rare.items() if value}
