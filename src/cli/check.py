"""`kernelproof check`."""

import argparse
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Exit
from ..core.settings.options import Settings, positive
from ..core.text import one_line
from .common import conclude, declare_backend_options, declare_update, settings_from, show_progress
from .model_options import by_input, declare_input_options

if TYPE_CHECKING:
    from ..core.results import Run


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's file, or a folder that holds one model")
    declare_input_options(
        parser, "an input from an .npy, .npz, PNG or JPEG file, or a folder of them"
    )
    add("--warmup-budget", type=positive(float), metavar="MS", help="a slower first run fails")
    declare_backend_options(parser)
    declare_update(parser)


def _announce(backend: str) -> None:
    print(f"checking on {one_line(backend)}", flush=True)


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.allocator import keep_freed_memory
    from ..harness.checks.models.subjects import check_everywhere, prepare
    from ..harness.search.baseline_search import BaselineUpdate
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.models import condensed, render_verdicts
    from ..reports.text.terminal import render_run

    keep_freed_memory()
    show_progress()
    settings = settings_from(arguments)
    out = Path(settings.out)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    update = BaselineUpdate(settings) if arguments.update_baseline else None
    case = cache(
        partial(prepare, arguments.model, settings.seed, shapes, inputs, takes_folders=True)
    )

    def run_once(settings: Settings) -> "Run":
        with Session(settings, of_a_model=True) as session:
            prepared = case()
            check_writable(out)
            return check_everywhere(session, prepared, _announce)

    run = write_report(update.search(run_once) if update else run_once(settings), out)
    print("", render_run(condensed(run), out), "", render_verdicts(run), sep="\n")
    if update:
        print(update.summary())
    return conclude(run)
