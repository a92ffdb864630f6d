"""What the commands that drive backends share."""

import argparse
import sys
from typing import TYPE_CHECKING

from ..core.errors import Exit
from ..core.settings.file import configured
from ..core.settings.options import BACKEND_OPTIONS, Settings
from ..core.text import one_line

if TYPE_CHECKING:
    from ..core.results import Run


def declare_backend_options(parser: argparse.ArgumentParser) -> None:
    for option in BACKEND_OPTIONS:
        option.declare(parser.add_argument)


def declare_update(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--update-baseline",
        action="store_true",
        help="make the baseline match this run: add new failures, and drop the fixed ones",
    )


def show_progress() -> None:
    """Have long steps say on stderr how far they have come."""
    import logging

    from ..core.progress import LOGGER

    LOGGER.handlers, LOGGER.propagate = [logging.StreamHandler()], False
    LOGGER.handlers[0].setFormatter(logging.Formatter("  %(message)s"))
    LOGGER.setLevel(logging.INFO)


def settings_from(arguments: argparse.Namespace) -> Settings:
    """The flags, over `[tool.kernelproof]` of the nearest pyproject.toml."""
    return configured(vars(arguments))


def conclude(run: "Run") -> Exit:
    """Say on stderr what kept the run from a verdict, and return its exit status."""
    from ..reports.summary import why_no_verdict

    sys.stdout.flush()
    if not run.complete:
        raise KeyboardInterrupt
    lines: dict[str, None] = {}
    for result in run.results:
        if result.status == "unavailable":
            lines[f"{result.backend} is unavailable: {result.message}"] = None
        elif result.status == "harness-error":
            where = f"{result.subject} on {result.backend}"
            lines[f"a fault of kernelproof, in {where}: {result.message}"] = None
    if run.exit_status is Exit.UNAVAILABLE and not lines:
        lines[why_no_verdict(run)] = None
    for line in lines:
        print(f"kernelproof: {one_line(line, 1000)}", file=sys.stderr)
    return run.exit_status
