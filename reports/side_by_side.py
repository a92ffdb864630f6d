"""Runs from different devices in one table: a column for each device, and a row for each model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from ..core.results import BackendInfo, Result, Run
from ..core.settings.options import Suite
from ..core.text import one_line

_LONGEST_LABEL = 40


@dataclass
class _Column:
    source: str
    info: BackendInfo
    rows: dict[tuple[str, str], Result]

    def takes(self, other: "_Column") -> bool:
        """Say whether another column is the same backend and device, with no other answers."""
        if self.info.available != other.info.available:
            return False
        if not (self.rows and other.rows) and self.info.available:
            return True
        alike = (self.info.device, self.info.versions) == (other.info.device, other.info.versions)
        return alike and all(self.rows.get(key, row) == row for key, row in other.rows.items())


def columns_of(runs: Mapping[str, Run]) -> tuple[dict[str, BackendInfo], list[Result]]:
    """Return the backends and rows. A backend that differs between runs gets a name for each."""
    columns: dict[str, list[_Column]] = {}
    for source, run in runs.items():
        for name, info in run.backends.items():
            own = {(row.suite, row.subject): row for row in run.results if row.backend == name}
            new = _Column(source, replace(info, argument=info.argument or name), own)
            if same := next((c for c in columns.setdefault(name, []) if c.takes(new)), None):
                same.info, same.rows = new.info if own else same.info, same.rows | own
            else:
                columns[name].append(new)
    named = {
        f"{name} ({label})" if each[1:] else name: column
        for name, each in columns.items()
        for label, column in zip(_labels(each), each, strict=True)
    }
    rows = [replace(row, backend=name) for name, c in named.items() for row in c.rows.values()]
    return {name: column.info for name, column in named.items()}, rows


def _labels(columns: Sequence[_Column]) -> list[str]:
    """Return column labels: the devices if they are short and differ, or else the files' names."""
    devices = [one_line(c.info.device) if c.info.available else "" for c in columns]
    if len(set(devices)) == len(devices) and all(0 < len(d) <= _LONGEST_LABEL for d in devices):
        return devices
    paths = [PurePath(column.source).parts for column in columns]
    paths = [path[:-1] if path[1:] and path[-1] == "results.json" else path for path in paths]
    ends = (["/".join(path[-n:]) for path in paths] for n in range(1, max(map(len, paths)) + 1))
    return next((own for own in ends if len(set(own)) == len(own)), [c.source for c in columns])


def digests_of(run: Run) -> dict[str, str]:
    """Return the digest of each model, by its path. It is empty if no row records one."""
    digests: dict[str, str] = {}
    for row in filter(_is_of_a_model, run.results):
        digests[row.subject] = digests.get(row.subject) or str(row.details.get("digest", ""))
    return digests


def _is_of_a_model(row: Result) -> bool:
    return row.suite in (Suite.MODELS, Suite.WARMUP, Suite.COMPARE)


def with_one_name_each(runs: Mapping[str, Run]) -> dict[str, Run]:
    """Return the runs with each model under the first path that it had, and no two under one."""
    named: dict[str, str] = {}  # the digest of each
    renamed = {}
    for source, run in runs.items():
        names = _names_among(named, own := digests_of(run))
        named |= {name: named.get(name) or own[path] for path, name in names.items()}
        results = (
            replace(row, subject=names[row.subject]) if _is_of_a_model(row) else row
            for row in run.results
        )
        renamed[source] = replace(run, results=tuple(results))
    return renamed


def _names_among(named: Mapping[str, str], own: Mapping[str, str]) -> dict[str, str]:
    """Return a name for each of one run's models: that of its twin in `named`, or a free one."""
    twins = {
        path: [other for other, its in named.items() if _is_same(path, digest, other, its)]
        for path, digest in own.items()
    }
    names = {path: path for path in own if path in twins[path]}
    for path in (path for path in own if path not in names):
        if len(twins[path]) == 1 and twins[path][0] not in names.values():
            names[path] = twins[path][0]
        else:
            names[path] = path
            others = {*named, *(name for other, name in names.items() if other != path)}
            while names[path] in others:
                names[path] += f" ({own[path]})"
    return names


def _is_same(path: str, digest: str, other_path: str, other_digest: str) -> bool:
    if digest and other_digest:
        return digest == other_digest
    short, long = sorted((PurePath(path).parts, PurePath(other_path).parts), key=len)
    return bool(short) and long[-len(short) :] == short
