"""`kernelproof compare`."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

from ..core.errors import Exit
from ..core.settings.options import BACKEND_OPTIONS, positive
from .common import conclude, settings_from
from .model_options import by_input, declare_input_options

_BACKEND = "where both run; repeatable (default: onnxruntime for ONNX, else the reference)"


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A", help="the original model")
    add("second", metavar="B", help="its quantised, optimised or converted form")
    declare_input_options(parser, "an input of A from a file, or from a folder of samples")
    add("--samples", type=positive(int), metavar="N", help="default: 4, or all of a folder")
    add(
        "--max-error",
        type=_limit,
        metavar="E",
        help="the relative RMS error that no sample's output may pass",
    )
    for option in BACKEND_OPTIONS:
        if option.flag != "baseline":
            (replace(option, help=_BACKEND) if option.flag == "backend" else option).declare(add)


def _limit(text: str) -> float:
    try:
        if 0 <= (number := float(text)) < math.inf:
            return number
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number from zero up, as in 0.01, not {text!r}")


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.checks.comparing.compare import Request, compare_models
    from ..reports.folder import check_writable, write_report
    from ..reports.text.comparison import render_comparison

    # A project's backends, baseline and profile are those of its suites.
    own = {"backends": tuple(arguments.backends or ()), "profile": arguments.profile}
    settings = replace(settings_from(arguments), baseline=None, **own)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    request = Request(
        arguments.first, arguments.second, shapes, inputs, arguments.samples, arguments.max_error
    )
    check_writable(out := Path(settings.out))
    run = write_report(compare_models(request, settings), out)
    print(render_comparison(run), f"Report: {out / 'index.html'}", sep="\n")
    return conclude(run)
