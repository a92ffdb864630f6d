"""`kernelproof gpu`."""

import argparse
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Exit, HarnessError, Unavailable, UsageError
from ..core.settings.options import BACKEND_OPTIONS, SUITES, Settings, Suite, positive
from ..core.text import one_line
from .common import conclude

if TYPE_CHECKING:
    from ..suites.engine import Engine

_MINUTES = 10
_FOR_TESTS = 0.8  # of the time. The rest is for the tests under way, and for the report
_AT_THE_LATEST = 0.95  # then the tests under way are interrupted
_EXAMPLES = 100  # or a backend's default, if that is fewer
_MOST_WORKERS = 8
_WORKER_BYTES = 3 * 2**30  # with a browser or CUDA


def declare(parser: argparse.ArgumentParser) -> None:
    for option in BACKEND_OPTIONS:
        if option.flag in ("backend", "out", "tfjs", "ortweb"):
            option.declare(parser.add_argument)
    parser.add_argument(
        "--within",
        type=positive(float),
        default=_MINUTES,
        metavar="MINUTES",
        help=f"end within this time (default: {_MINUTES})",
    )


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.results import in_order
    from ..harness.gpus import find_gpu_backends
    from ..harness.session import run_of
    from ..reports.folder import ARCHIVE, check_writable, write_report
    from ..reports.text.terminal import render_run

    start, seconds = time.time(), 60 * arguments.within
    # A project's settings are for its own suites; this report is about the machine.
    suites = tuple(suite for suite in SUITES if suite != Suite.REGRESSIONS)
    settings = replace(Settings.from_options(vars(arguments)), suites=suites)
    check_writable(out := Path(settings.out))
    found, absent = find_gpu_backends(settings)
    for name, info in absent.items():
        print(one_line(f"{name}: not tested: {info.reason}", 1000))
    if not found:
        raise Unavailable("no backend has a GPU here; `kernelproof run` tests software devices too")
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, max(start + _AT_THE_LATEST * seconds - time.time(), 1))
    try:
        engines = list(_in_turn(settings, found, start + _FOR_TESTS * seconds))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    runs = [engine.run(complete=not engine.interrupted) for engine in engines]
    backends = {name: info for run in runs for name, info in run.backends.items()}
    rows = in_order(row for run in runs for row in run.results)
    whole = run_of(settings, absent | backends, rows, all(run.complete for run in runs))
    run = write_report(whole, out, archive=True)
    print(f"{render_run(run, out)}\nTo attach to an issue: {out / ARCHIVE}")
    for error in (error for engine in engines for error in engine.harness_errors):
        raise HarnessError(f"a fault of kernelproof: {error}")
    return conclude(run)


def _in_turn(settings: Settings, examples: dict[str, int], end: float) -> Iterator["Engine"]:
    """Run the suites on each backend, with an equal share of the time that is left."""
    from ..core.processes import workers_that_fit
    from ..suites.engine import run_suites

    workers = min(workers_that_fit(_WORKER_BYTES), _MOST_WORKERS)
    # Those that ask for many cases are quick, and leave their time to the others.
    for done, backend in enumerate(sorted(examples, key=examples.__getitem__, reverse=True)):
        deadline = time.time() + (end - time.time()) / (len(examples) - done)
        count = min(examples[backend], _EXAMPLES)
        own = replace(settings, backends=(backend,), examples=count, deadline=deadline)
        engine = run_suites(own, str(workers), sys.stdout)
        if engine.usage_errors:
            raise UsageError(engine.usage_errors[0])
        yield engine
        if engine.interrupted:
            return
