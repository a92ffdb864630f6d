"""Writes docs/ops.md from the registry and docs/findings.md from the regression corpus."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from kernelproof.core.results import Finding, Result, Status
from kernelproof.harness.checks.replay import load_case
from kernelproof.harness.severity import severity_of
from kernelproof.reference.cases.generation import small_cases
from kernelproof.reference.cases.traits import DTYPE
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.op import Op
from kernelproof.reference.registry import all_ops
from kernelproof.reference.signature import REQUIRED, Parameter
from kernelproof.reports.faults import urgency

DOCS = Path(__file__).parent
CORPUS = DOCS.parent / "suites" / "corpus"
_WORST = 2  # of each runtime, at the top of the page

OPS_INTRODUCTION = """\
# Op reference

`make docs` generates this page from the registry.

Core ops have the kernel, input and attribute names of TensorFlow.js 4.22 and the meaning that
TensorFlow gives them; `tox -e tensorflow` compares each with `tf.raw_ops`. `onnx.*` ops follow
the ONNX specification. In a call, `?` marks an optional input and `…` a list of inputs named
`"0"`, `"1"` and so on; attributes follow the semicolon. The dtypes are those of the first input
that holds data. [Error bounds](bounds.md) explains the last column.
"""

IDIOMS_INTRODUCTION = "The subjects of the [graphs suite](graphs.md), which each family declares.\n"

FINDINGS_INTRODUCTION = """\
# Faults found in released runtimes

`make docs` generates this page from the regression corpus in `suites/corpus/`. Each row links to a
case file, which `kernelproof replay FILE --backend BACKEND` runs. The descriptions are
model-labelled. Each table has the [worst](backends.md#severity) first, rated by the values in its
case file.

`tox -e tensorflow` checks each TensorFlow.js fault from both sides: TensorFlow, where it has the
op, gives the expected answer, and the public call in the last column shows the fault. ONNX faults
were examined against the specification. The GPU backends ran on SwiftShader. In a fault of a
[graph](graphs.md), each node is right alone; the table then names the pass, if it has a name.
`ortweb-wasm` also has the faults of onnxruntime 1.31.1, which `baselines/ortweb-wasm.toml` lists.
"""


def table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    escaped = ([" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def _attribute(attr: Parameter) -> str:
    return attr.name if attr.default is REQUIRED else f"{attr.name}={attr.default!r}"


def _call(op: Op) -> str:
    signature = op.signature
    inputs = [p.name if p.default is REQUIRED else f"{p.name}?" for p in signature.inputs]
    parts = (
        [*inputs, "…"] if signature.variadic else inputs,
        map(_attribute, signature.attrs.values()),
    )
    return "; ".join(", ".join(part) for part in parts).removesuffix("; ")


def ops_page() -> str:
    parts = [OPS_INTRODUCTION]
    for family, title in (("core", "Core ops"), ("onnx", "ONNX ops")):
        ops = [op for op in all_ops().values() if op.family == family]
        rows = ([f"`{op.name}`", f"`{_call(op)}`", ", ".join(op.dtypes), op.bound] for op in ops)
        parts += [f"## {title} ({len(ops)})\n", table(["Op", "Call", "Dtypes", "Bound"], rows)]
        by_reason = defaultdict(list)
        for op in filter(lambda op: op.differs, ops):
            by_reason[op.differs].append(f"`{op.name}`")
        if by_reason:
            rows = ([", ".join(names), reason] for reason, names in by_reason.items())
            parts += ["### Deliberate differences\n", table(["Op", "Difference"], rows)]
    idioms = ([f"`{name}`", ", ".join(each.dtypes)] for name, each in all_idioms().items())
    parts += ["## Idioms\n", IDIOMS_INTRODUCTION, table(["Idiom", "Dtypes"], idioms)]
    return "\n".join(parts)


@dataclass(frozen=True)
class Listed:
    runtime: str
    order: tuple[float, ...]
    cells: list[str]  # severity, op or pass, fault, and any public call
    is_fixed: bool


def _listed(path: Path) -> Listed:
    case, subject = json.loads(path.read_text(encoding="utf-8")), load_case(path).subject
    where, is_graph = case["fails_on"], "graph" in case
    fault = f"[{case['fault']}](../suites/corpus/{path.relative_to(CORPUS).as_posix()})"
    if others := case.get("also_fails_on"):
        fault += f"; also on {', '.join(others)}"
    if where.get("passes_in"):
        fault += f"; fixed by {where['passes_in']}"
    least_rank = 0 if is_graph else _least_rank(case["op"])
    row = Result("ops", where["backend"], case["op"], Status.FAIL, least_rank=least_rank)
    finding = Finding(
        where["kind"], case["op"], "", traits=tuple(subject.complications | _dtype(subject.traits))
    )
    finding = replace(finding, severity=severity_of(row, finding))
    call = [f"`{case['public_call']}`"] if "public_call" in case else []
    cells = [finding.severity, f"`{case.get('optimizer', case['op'])}`", fault, *call]
    runtime = f"{where['backend']} {where['version']}" + ", in graphs" * is_graph
    return Listed(runtime, urgency(row, finding), cells, bool(where.get("passes_in")))


def _dtype(traits: Iterable[str]) -> set[str]:
    return {trait for trait in traits if trait.startswith(f"{DTYPE}=")}


@cache
def _least_rank(op: str) -> int:
    cases = small_cases(all_ops()[op], 40)
    return min(max((x.ndim for x in case.inputs.values()), default=0) for case in cases)


def findings_page() -> str:
    faults = sorted(map(_listed, sorted(CORPUS.rglob("*.json"))), key=lambda each: each.order)
    sections = defaultdict(list)
    for each in faults:
        sections[each.runtime].append(each)
    worst = [
        [runtime, *each.cells[1:3]]
        for runtime, own in sorted(sections.items())
        for each in own[:_WORST]
        if each.cells[0] == "high" and not each.is_fixed
    ]
    parts = [FINDINGS_INTRODUCTION, "## The worst of each runtime\n"]
    parts.append(table(["Runtime", "Op or pass", "Fault"], worst))
    for label in sorted(sections, key=lambda label: ("4.22.0" not in label, label)):
        rows, first = (
            [each.cells for each in sections[label]],
            "Pass or idiom" if "graphs" in label else "Op",
        )
        headers = ["Severity", first, "Fault", "Public call"][: max(map(len, rows))]
        parts += [f"## {label} ({len(rows)})\n", table(headers, rows)]
    return "\n".join(parts)


PAGES = {"ops.md": ops_page, "findings.md": findings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
