"""Writes docs/ops.md from the registry and docs/findings.md from the regression corpus."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from statistics import mode

from kernelproof.backends.catalog import BUILT_IN
from kernelproof.core.results import Finding, Result, Status
from kernelproof.harness.checks.replay import load_case
from kernelproof.harness.severity import SEVERITIES, severity_of
from kernelproof.reference.cases.generation import small_cases
from kernelproof.reference.family import short_name
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.op import Op
from kernelproof.reference.registry import all_ops
from kernelproof.reference.signature import REQUIRED, Parameter
from kernelproof.reports.faults import urgency

DOCS = Path(__file__).parent
CORPUS = DOCS.parent / "suites" / "corpus"

OPS_INTRODUCTION = """\
# Op reference

`make docs` generates this page from the registry.

Core ops have the kernel, input and attribute names of TensorFlow.js 4.22 and the meaning that
TensorFlow gives them; `tox -e tensorflow` compares each with `tf.raw_ops`. `onnx.*` ops follow
the ONNX specification, `aten.*` ops [PyTorch](pytorch.md#ops-and-graphs), and `tflite.*` ops
[LiteRT](litert.md#ops-and-graphs).
In a call, `?` marks an optional input and `…` a list of inputs named
`"0"`, `"1"` and so on; attributes follow the semicolon. The dtypes are those of the first input
that holds data. [Error bounds](bounds.md) explains the last column.
"""

IDIOMS_INTRODUCTION = "The subjects of the [graphs suite](graphs.md), which each family declares.\n"

FINDINGS_INTRODUCTION = """\
# Faults found in released runtimes

Go to your runtime, and search for your op. Each table has the [worst](backends.md#severity) first.
To learn whether a fault hits your model, run `kernelproof check MODEL`. To see one, run
`kernelproof replay FILE --backend BACKEND` on the case file that its row links to. A row with
several ops is a fault of a [graph](graphs.md), in which each node is right alone.
"""

FINDINGS_METHOD = """\
## How this list is made

`make docs` generates this page from the regression corpus in `suites/corpus/`. The descriptions are
model-labelled, and each severity is that of the values in the case file.

`tox -e tensorflow` checks each TensorFlow.js fault from both sides: TensorFlow, where it has the
op, gives the expected answer, and the public call shows the fault. ONNX faults were examined
against the specification, those of PyTorch's compilers against eager PyTorch, and those of LiteRT's
delegates against its reference kernels.
The GPU backends ran on SwiftShader. `ortweb-wasm` also has the faults of
onnxruntime 1.31.1, which `baselines/ortweb-wasm.toml` lists.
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
    for family, title in {
        "core": "Core",
        "onnx": "ONNX",
        "aten": "ATen",
        "tflite": "LiteRT",
    }.items():
        ops = [op for op in all_ops().values() if op.family == family]
        rows = ([f"`{op.name}`", f"`{_call(op)}`", ", ".join(op.dtypes), op.bound] for op in ops)
        parts += [f"## {title} ops ({len(ops)})\n", table(["Op", "Call", "Dtypes", "Bound"], rows)]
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
    """One fault, on one of the backends that have it."""

    backend: str
    order: tuple[float, ...]
    severity: str
    ops: str
    fault: str
    release: str
    public_call: str
    is_fixed: bool


def _listings(path: Path) -> Iterator[Listed]:
    case, subject = json.loads(path.read_text(encoding="utf-8")), load_case(path).subject
    where, graph = case["fails_on"], subject.case.graph
    least_rank = 0 if graph else _least_rank(case["op"])
    row = Result("ops", where["backend"], case["op"], Status.FAIL, least_rank=least_rank)
    finding = Finding(where["kind"], case["op"], "", traits=tuple(subject.traits))
    finding = replace(finding, severity=severity_of(row, finding))
    ops = dict.fromkeys(node.op for node in graph.nodes) if graph else [case["op"]]
    blamed = f" (pass `{case['optimizer']}`)" if "optimizer" in case else ""
    fixed = where.get("passes_in")
    listed = Listed(
        where["backend"],
        urgency(row, replace(finding, traits=tuple(subject.complications))),
        finding.severity,
        ", ".join(f"`{short_name(op)}`" for op in ops),
        f"[{case['fault']}](../suites/corpus/{path.relative_to(CORPUS).as_posix()}){blamed}",
        where["version"] + (f"; fixed by {fixed}" if fixed else ""),
        f"`{case['public_call']}`" if "public_call" in case else "",
        bool(fixed),
    )
    yield listed
    for other in case.get("also_fails_on", ()):
        yield replace(listed, backend=other, release="", is_fixed=False)


@cache
def _least_rank(op: str) -> int:
    cases = small_cases(all_ops()[op], 40)
    return min(max((x.ndim for x in case.inputs.values()), default=0) for case in cases)


def _faults_table(faults: list[Listed], usual_release: str) -> str:
    columns = {
        "Severity": [each.severity for each in faults],
        "Ops": [each.ops for each in faults],
        "Fault": [each.fault for each in faults],
        "Release": [each.release * (each.release != usual_release) for each in faults],
        "Public call": [each.public_call for each in faults],
    }
    used = {name: cells for name, cells in columns.items() if any(cells)}
    return table(list(used), map(list, zip(*used.values(), strict=True)))


def findings_page() -> str:
    every = [each for path in sorted(CORPUS.rglob("*.json")) for each in _listings(path)]
    every.sort(key=lambda each: each.order)
    contents, sections = [], []
    for backend in (name for name in BUILT_IN if any(each.backend == name for each in every)):
        own = [each for each in every if each.backend == backend]
        present, fixed = ([each for each in own if each.is_fixed == was] for was in (False, True))
        release = mode([each.release for each in present if each.release] or [""])
        counts = [str(sum(each.severity == level for each in present)) for level in SEVERITIES]
        worst = f"{present[0].ops}: {present[0].fault}" if present else "All are fixed"
        contents.append([f"[{backend}](#{backend})", release, *counts, worst])
        sections += [f"## {backend}\n", *[_faults_table(present, release)] * bool(present)]
        sections += [f"### Fixed in {backend}\n", _faults_table(fixed, "")] if fixed else []
    headers = ["Runtime", "Release", "High", "Medium", "Low", "Its worst"]
    return "\n".join([FINDINGS_INTRODUCTION, table(headers, contents), *sections, FINDINGS_METHOD])


PAGES = {"ops.md": ops_page, "findings.md": findings_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
