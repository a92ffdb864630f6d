"""`kernelproof compare`."""

import argparse
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..core.errors import Exit
from ..core.settings.options import BACKEND_OPTIONS, positive
from .common import conclude, settings_from, show_progress
from .model_options import by_input, declare_input_options

_BACKEND = "where both run; repeatable (default: onnxruntime for ONNX, else the reference)"


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="A", help="the original model, or its saved outputs: an .npz or a folder")
    add("second", metavar="B", help="its quantised, optimised or converted form")
    declare_input_options(parser, "an input of A from a file, or from a folder of samples")
    add("--samples", type=positive(int), metavar="N", help="default: 4, or all of a folder")
    add("--output", action="append", metavar="NAME", help="compare only this output; repeatable")
    add(
        "--max-error",
        action="append",
        type=_named_limit,
        metavar="[NAME=]E",
        help="the relative RMS error that no sample may pass, in one output or in all; repeatable",
    )
    add("--min-top1", type=_share, metavar="SHARE", help="the least top-1 agreement, from 0 to 1")
    for option in BACKEND_OPTIONS:
        if option.flag != "baseline":
            (replace(option, help=_BACKEND) if option.flag == "backend" else option).declare(add)


def _named_limit(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    return name, _number(number, math.inf, "from zero up, as in 0.01 or logits=0.01")


def _share(text: str) -> float:
    return _number(text, 1, "from 0 to 1, as in 0.95")


def _number(text: str, most: float, wanted: str) -> float:
    with suppress(ValueError):
        if 0 <= (number := float(text)) <= most and math.isfinite(number):
            return number
    raise argparse.ArgumentTypeError(f"must be a number {wanted}, not {text!r}")


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.checks.comparing.compare import Request, compare_models
    from ..harness.checks.comparing.limits import Limits
    from ..reports.folder import check_writable, write_report
    from ..reports.text.comparison import render_comparison

    # A project's backends, baseline and profile are those of its suites.
    own = {"backends": tuple(arguments.backends or ()), "profile": arguments.profile}
    show_progress()
    settings = replace(settings_from(arguments), baseline=None, **own)
    shapes, inputs = by_input(arguments, "shape"), by_input(arguments, "input")
    # Of two limits for one output the later counts, as with any flag.
    limits = Limits(arguments.output or (), dict(arguments.max_error or ()), arguments.min_top1)
    request = Request(arguments.first, arguments.second, shapes, inputs, arguments.samples, limits)
    check_writable(out := Path(settings.out))
    run = write_report(compare_models(request, settings), out)
    print(render_comparison(run), f"Report: {out / 'index.html'}", sep="\n")
    return conclude(run)
