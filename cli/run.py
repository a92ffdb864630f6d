"""`kernelproof run`."""

import argparse
import sys
from pathlib import Path

from ..core.errors import Exit, HarnessError, UsageError
from ..core.settings import SUITE_OPTIONS, positive
from .common import conclude, declare_backend_options, settings_from


def _workers(text: str) -> str:
    return text if text in ("auto", "0") else str(positive(int)(text))


def declare(parser: argparse.ArgumentParser) -> None:
    declare_backend_options(parser)
    for option in SUITE_OPTIONS:
        option.declare(parser.add_argument)
    parser.add_argument(
        "-n", dest="workers", type=_workers, default="1", metavar="WORKERS", help="a count, or auto"
    )


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.terminal import render_run
    from ..suites.engine import run_suites

    settings = settings_from(arguments)
    Session(settings)  # bad settings are refused here, in our words, before pytest starts
    check_writable(out := Path(settings.out))
    engine = run_suites(settings, arguments.workers, sys.stdout)
    if engine.usage_errors:
        raise UsageError(engine.usage_errors[0])
    run = write_report(engine.run(complete=not engine.interrupted), out)
    print(render_run(run, out, settings))
    if engine.interrupted:
        raise KeyboardInterrupt
    if engine.faults:
        raise HarnessError(f"a fault of kernelproof: {engine.faults[0]}")
    return conclude(run)
