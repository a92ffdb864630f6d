"""Joining the runs of shards, of CI jobs or of devices into one."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..core.errors import UsageError
from ..core.results import BackendInfo, Run, in_order
from ..core.settings.options import parse_shard
from ..harness.severity import rated
from .replaying import with_replay_flags
from .side_by_side import columns_of, digests_of, with_one_name_each

_LOCAL = ("shard", "tfjs", "ortweb")  # settings in which the shards of one run may differ


def merge(runs: Mapping[str, Run]) -> Run:
    """Join runs, keyed by where each was read. Raises UsageError unless each is whole."""
    wholes: dict[str, Run] = {}
    sharded: dict[str, dict[str, Run]] = {}
    for source, run in runs.items():
        if not run.complete:
            what = f"shard {shard}" if (shard := run.settings.get("shard")) else "the run"
            raise UsageError(f"{source}: {what} did not finish; run it again")
        if run.settings.get("shard"):
            shared = sorted((k, v) for k, v in run.settings.items() if k not in _LOCAL)
            key = repr((run.seed, _shard(source, run)[1], shared))
            sharded.setdefault(key, {})[source] = run
        else:
            wholes[source] = run
    groups = [group for shards in sharded.values() for group in _by_backends(shards)]
    joined = {next(iter(shards)): _whole(shards, len(sharded) > 1) for shards in groups}
    located = {source: with_replay_flags(run) for source, run in (joined | wholes).items()}
    return rated(_union(with_one_name_each(located)))


def _by_backends(shards: dict[str, Run]) -> list[dict[str, Run]]:
    """Group shards by backend, since jobs that choose one with `-k` have the same settings."""
    if len({str(run.settings["shard"]) for run in shards.values()}) == len(shards):
        return [shards]
    groups: dict[frozenset[str], dict[str, Run]] = {}
    for source, run in shards.items():
        groups.setdefault(frozenset(run.backends), {})[source] = run
    return list(groups.values())


def _shard(source: str, run: Run) -> tuple[int, int]:
    try:
        return parse_shard(str(run.settings["shard"]))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{source}: damaged results file (its shard {error})") from None


def _whole(shards: Mapping[str, Run], others_differ: bool) -> Run:
    sources: dict[int, str] = {}
    backends: dict[str, BackendInfo] = {}
    digests: dict[str, str] = {}
    for source, run in shards.items():
        index, total = _shard(source, run)
        if index in sources:
            raise UsageError(f"{sources[index]} and {source} are both shard {index}/{total}")
        sources[index] = source
        for name, info in run.backends.items():
            earlier = backends.setdefault(name, info)
            if (earlier.available, earlier.versions) != (info.available, info.versions):
                raise UsageError(
                    f"{source}: its {name} differs from another shard's, in its versions or in "
                    "being available; run all shards with the same install"
                )
        for path, digest in digests_of(run).items():
            if digest and digests.setdefault(path, digest) != digest:
                raise UsageError(
                    f"{source}: its {path} differs from another shard's; "
                    "run all shards with the same model"
                )
    if absent := [f"{i}/{total}" for i in range(1, total + 1) if i not in sources]:
        hint = " (shards must share their seed and selection)" if others_differ else ""
        raise UsageError(
            f"missing shard {', '.join(absent[:20])} of the run in {source}{hint}; "
            "pass the reports of all its shards"
        )
    first = shards[sources[1]]
    return replace(
        first,
        backends=backends,
        results=tuple(result for run in shards.values() for result in run.results),
        settings={key: value for key, value in first.settings.items() if key != "shard"},
    )


def _union(by_source: Mapping[str, Run]) -> Run:
    runs, (backends, rows) = list(by_source.values()), columns_of(by_source)
    return Run(
        runs[0].seed,
        True,
        dict(sorted(backends.items())),
        in_order(rows),
        _agreed([run.versions for run in runs]),
        _agreed([run.settings for run in runs]) | _seeds(runs),
    )


def _agreed(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The entries that no table contradicts."""
    joined = {key: value for table in tables for key, value in table.items()}
    return {k: v for k, v in joined.items() if all(table.get(k, v) == v for table in tables)}


def _seeds(runs: Sequence[Run]) -> dict[str, Any]:
    seeds = sorted({run.seed for run in runs})
    return {"seeds": seeds} if len(seeds) > 1 else {}
