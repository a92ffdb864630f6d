"""`kernelproof check`."""

import argparse
import sys
from pathlib import Path

from ..core.errors import Exit, UsageError
from ..core.settings.options import positive
from ..core.text import one_line
from .common import conclude, declare_backend_options, settings_from
from .model_options import named_file, named_shape


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a model's file, or a folder that holds one model")
    add(
        "--shape",
        dest="shapes",
        action="append",
        type=named_shape,
        metavar="NAME=1,256,256,3",
        help="the shape of an input whose sizes are free; repeatable",
    )
    add(
        "--input",
        dest="inputs",
        action="append",
        type=named_file,
        metavar="NAME=FILE",
        help="an input from a .npy, .npz, PNG or JPEG file; repeatable (default: seeded values)",
    )
    add("--warmup-budget", type=positive(float), metavar="MS", help="a slower first run fails")
    add("--seed", type=int, metavar="N", help="the seed of the default inputs (default: 0)")
    declare_backend_options(parser)


def _announce(backend: str) -> None:
    print(f"checking on {one_line(backend)}", flush=True)


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.checks.models.subjects import check_everywhere, prepare
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.models import condensed, render_verdicts
    from ..reports.text.terminal import render_run

    settings = settings_from(arguments)
    out = Path(settings.out)
    for flag, pairs in (("--shape", arguments.shapes), ("--input", arguments.inputs)):
        if len(dict(pairs or ())) < len(pairs or ()):
            raise UsageError(f"{flag} is given twice for one input; name each, as in NAME=…")
    with Session(settings) as session:
        shapes, inputs = dict(arguments.shapes or ()), dict(arguments.inputs or ())
        case = prepare(arguments.model, settings.seed, shapes, inputs)
        check_writable(out)
        run = write_report(check_everywhere(session, case, _announce), out)
    print("", render_run(condensed(run), out), "", render_verdicts(run), sep="\n")
    sys.stdout.flush()
    if not run.complete:
        raise KeyboardInterrupt
    return conclude(run)
