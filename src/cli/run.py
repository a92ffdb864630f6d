"""`kernelproof run`."""

import argparse
import gc
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Exit, HarnessError, UsageError
from ..core.settings.options import SUITE_OPTIONS, Settings, positive
from .common import conclude, declare_backend_options, declare_update, settings_from

if TYPE_CHECKING:
    from ..core.results import Run


def _workers(text: str) -> str:
    return text if text in ("auto", "0") else str(positive(int)(text))


def declare(parser: argparse.ArgumentParser) -> None:
    declare_backend_options(parser)
    for option in SUITE_OPTIONS:
        option.declare(parser.add_argument)
    parser.add_argument(
        "-n", dest="workers", type=_workers, default="1", metavar="WORKERS", help="a count, or auto"
    )
    declare_update(parser)
    parser.add_argument(
        "--deep", action="store_true", help="with --update-baseline, search other seeds too"
    )


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.allocator import keep_freed_memory
    from ..harness.search.baseline_search import BaselineUpdate
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.terminal import render_run
    from ..suites.engine import Engine, run_suites

    keep_freed_memory()
    gc.set_threshold(20_000)  # new objects between looks for cycles, of which a run makes few
    engines: list[Engine] = []

    def run_once(settings: Settings) -> "Run":
        engines.append(engine := run_suites(settings, arguments.workers, sys.stdout))
        if engine.usage_errors:
            raise UsageError(engine.usage_errors[0])
        return engine.run(complete=not engine.interrupted)

    settings = settings_from(arguments)
    if arguments.deep and not arguments.update_baseline:
        raise UsageError("--deep is a part of an update; add --update-baseline")
    update = BaselineUpdate(settings, deep=arguments.deep) if arguments.update_baseline else None
    # Bad settings are refused here, in our words, before pytest starts.
    Session(update.settings if update else settings, of_suites=True)
    check_writable(out := Path(settings.out))
    run = write_report(update.search(run_once) if update else run_once(settings), out)
    print(render_run(run, out))
    if update:
        print(update.summary())
    if engines[-1].interrupted:
        raise KeyboardInterrupt
    if engines[-1].harness_errors:
        raise HarnessError(f"a fault of kernelproof: {engines[-1].harness_errors[0]}")
    return conclude(run)
