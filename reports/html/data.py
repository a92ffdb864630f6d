"""What the HTML report shows when a cell is opened, as compact JSON for its script."""

import math
import os
import shlex
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from ...core import Array, distance, dtype_name, dtype_of
from ...core.results import Finding, Result, Run
from ..faults import urgency
from ..replaying import replay_flags
from ..summary import declined_share
from ..text.graphs import node_lines
from .addresses import address_of, finding_key

_SHOWN = 48  # elements of a tensor; the case file has them all
_SHOWN_IN_NOTES = 12
_PICTURE = (24, 64)  # rows and columns, at most
_MAX_TEXT = 2000


def report_data(run: Run, out: Path) -> dict[str, Any]:
    """Return the rows, without empty values, and with each trait as an index into one list."""
    traits = sorted({trait for result in run.results for trait in result.traits})
    indices = {trait: index for index, trait in enumerate(traits)}

    def row(result: Result) -> dict[str, Any]:
        findings = sorted(result.findings, key=partial(urgency, result))
        shown = {
            "address": address_of(result),
            "declined": result.refusals,
            "share": round(declined_share(result), 3),
            "traits": [indices[trait] for trait in result.traits],
            "findings": [_finding(result, finding, False) for finding in findings],
            "notes": [_finding(result, note, True) for note in result.notes],
            "fixed": [{"kind": f.kind, "traits": f.traits} for f in result.fixed],
        }
        return _lean(result.to_json() | dict.fromkeys(("record", "caveat", "least_rank")) | shown)

    return {
        "traits": traits,
        "folder": os.path.abspath(out),
        "flags": {name: shlex.join(replay_flags(run, name)) for name in run.backends},
        "results": [row(result) for result in run.results],
    }


def _lean(data: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value}


def _finding(result: Result, finding: Finding, note: bool) -> dict[str, Any]:
    data: dict[str, Any] = finding.to_json() | {"message": finding.message[:_MAX_TEXT]}
    del data["symptom"]
    data["op"] = finding.op if finding.op != result.subject else None
    data |= {key: data[key] and "./" + quote(data[key]) for key in ("case", "script", "model")}
    data["key"] = None if note else finding_key(result, finding)
    if witness := finding.witness:
        shown = _SHOWN_IN_NOTES if note else _SHOWN
        case = witness.case
        leaves = {**case.inputs, **(case.graph.constants if case.graph else {})}
        data["inputs"] = [[name, _tensor(x, 0, shown)] for name, x in leaves.items()]
        if graph := case.graph:
            data["graph"] = "\n".join(node_lines(graph))[: 4 * _MAX_TEXT]
        attrs = (f"{name}={value}" for name, value in case.attrs.items() if value is not None)
        data["attrs"] = "  ".join(attrs)[:_MAX_TEXT]
        data["before"] = len(witness.before)
        allowed = () if note else witness.allowed_errors()
        outputs = zip_longest(witness.expected or (), witness.got or (), allowed)
        data["outputs"] = [
            _output(want, have, error, shown) for want, have, error in islice(outputs, 8)
        ]
    return _lean(data)


def _output(
    expected: Array | None, got: Array | None, allowed: Array | None, shown: int
) -> dict[str, Any]:
    """Describe one output. With no `allowed`, as in a note, any difference is marked."""
    wrong = None
    if expected is not None and got is not None and _comparable(expected, got):
        wrong = distance(expected, got) > (0 if allowed is None else allowed)
    places = np.flatnonzero(wrong) if wrong is not None else np.array([], int)
    start = int(places[0]) - shown // 4 if places.size and places[0] >= shown else 0
    data: dict[str, Any] = {
        "expected": expected is not None and _tensor(expected, start, shown),
        "got": got is not None and _tensor(got, start, shown),
        "start": start,
        "marked": [int(place) - start for place in places[:shown] if place < start + shown],
        "wrong": int(places.size),
    }
    if allowed is not None and wrong is not None and wrong.size > 1 and places.size:
        data["picture"] = _picture(wrong)
    return _lean(data)


def _comparable(a: Array, b: Array) -> bool:
    return a.shape == b.shape and dtype_of(a).is_string == dtype_of(b).is_string


def _tensor(array: Array, start: int, shown: int) -> list[Any]:
    show = repr if array.dtype == object else str
    values = [show(item)[:60] for item in array.ravel()[start : start + shown]]
    return [dtype_name(array), list(array.shape), values]


def _picture(wrong: Array) -> dict[str, Any]:
    """Return a grid of the wrong elements, with the last axis across. A large one is in blocks."""
    shape = [size for size in wrong.shape if size > 1]
    grid = wrong.reshape(-1, shape[-1])
    block = [math.ceil(size / limit) for size, limit in zip(grid.shape, _PICTURE, strict=True)]
    for axis, step in enumerate(block):
        grid = np.logical_or.reduceat(grid, np.arange(0, grid.shape[axis], step), axis=axis)
    return {"rows": ["".join("01"[int(cell)] for cell in row) for row in grid], "block": block}
