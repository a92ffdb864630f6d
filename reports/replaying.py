"""The command that runs a finding's case again, from any folder."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from ..backends.catalog import BUILT_IN
from ..core.results import BackendInfo, Run


def replay_flags(run: Run, backend: str) -> tuple[str, ...]:
    info = run.backends.get(backend, BackendInfo(True))
    if info.replay:
        return info.replay
    # Earlier releases and device pages leave them in the run's settings.
    argument = info.argument or backend
    words, entry = ["--backend", argument], BUILT_IN.get(argument.partition(":")[0])
    for name in ("profile", *(entry.settings if entry else ())):
        if value := run.settings.get(name):
            words += [f"--{name.replace('_', '-')}", str(value)]
    return tuple(words)


def with_replay_flags(run: Run) -> Run:
    """Give each backend its own replay flags, since a merge drops settings that differ."""
    backends = {
        name: replace(i, replay=replay_flags(run, name)) for name, i in run.backends.items()
    }
    return replace(run, backends=backends)


def replay_command(run: Run, backend: str, case: Path) -> str:
    return shlex.join(["kernelproof", "replay", os.path.abspath(case), *replay_flags(run, backend)])
