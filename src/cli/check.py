"""`kernelproof check`."""

import argparse
from pathlib import Path

from ..core.errors import Exit
from ..core.settings.options import positive
from ..core.text import one_line
from .common import conclude, declare_backend_options, settings_from
from .model_options import by_input, declare_input_options


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's file, or a folder that holds one model")
    declare_input_options(parser, "an input from a .npy, .npz, PNG or JPEG file")
    add("--warmup-budget", type=positive(float), metavar="MS", help="a slower first run fails")
    declare_backend_options(parser)


def _announce(backend: str) -> None:
    print(f"checking on {one_line(backend)}", flush=True)


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.allocator import keep_freed_memory
    from ..harness.checks.models.subjects import check_everywhere, prepare
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.models import condensed, render_verdicts
    from ..reports.text.terminal import render_run

    keep_freed_memory()
    settings = settings_from(arguments)
    out = Path(settings.out)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    with Session(settings) as session:
        case = prepare(arguments.model, settings.seed, shapes, inputs)
        check_writable(out)
        run = write_report(check_everywhere(session, case, _announce), out)
    print("", render_run(condensed(run), out), "", render_verdicts(run), sep="\n")
    return conclude(run)
