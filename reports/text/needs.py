"""What a model needs of each device, beside that device's limits; and what injections did to it."""

from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from ...core.results import Run
from ...core.text import one_line
from .terminal import table

_NEEDS = ["backend", "largest texture", "largest buffer", "peak memory", "source"]
_INJECTIONS = ["backend", "injection", "call", "during", "node", "outcome"]


def needs_table(run: Run) -> str:
    found = {r.backend: r.details["needs"] for r in run.results if "needs" in r.details}
    rows = [[name, *_cells(needs)] for name, needs in found.items()]
    return table(rows, _NEEDS)


def injections_table(run: Run) -> str:
    rows: list[list[object]] = []
    for result in run.results:
        trials = result.details.get("faults", ())
        for trial in sorted(trials, key=itemgetter("fault", "point")):
            cells = (trial.get(key) or "" for key in ("fault", "point", "phase", "node"))
            rows.append([result.backend, *cells, one_line(trial["outcome"], 100)])
    return table(rows, _INJECTIONS)


def _cells(needs: Mapping[str, Any]) -> Iterator[str]:
    limits, texture = needs["limits"], needs["largest_texture"]
    side = limits.get("max_texture_size")
    if texture and side:
        # A backend lays a tensor out afresh for the limit that it finds, so the area decides.
        over = "OVER the " if texture[0] * texture[1] > side**2 else ""
        yield f"{texture[0]}×{texture[1]} ({over}limit {side}×{side})"
    else:
        yield "×".join(map(str, texture or ()))
    yield _beside(needs["largest_buffer_bytes"], limits.get("max_buffer_bytes"))
    yield _beside(needs["peak_bytes"], limits.get("memory_bytes"))
    yield needs["source"]


def _beside(needed: int, limit: int | None) -> str:
    if limit is None:
        return _size(needed)
    return f"{_size(needed)} ({'OVER the ' if needed > limit else ''}limit {_size(limit)})"


def _size(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return f"{round(count / 1024**power, 1):g} {('B', 'KB', 'MB', 'GB')[power]}"
