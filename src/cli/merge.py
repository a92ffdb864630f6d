"""`kernelproof merge`."""

import argparse
from pathlib import Path

from ..core.errors import Exit
from .common import conclude


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", nargs="+", type=Path, metavar="REPORT", help="a folder, or a results.json"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the merged report")
    parser.epilog = "The exit status is that of the merged run."


def execute(arguments: argparse.Namespace) -> Exit:
    from ..reports.folder import check_replaceable, read_report, write_report
    from ..reports.merge import merge
    from ..reports.text.terminal import render_run

    check_replaceable(arguments.out)
    files: dict[str, bytes] = {}
    runs = {str(path): read_report(path, files) for path in arguments.reports}
    run = write_report(merge(runs), arguments.out, files)
    print(render_run(run, arguments.out))
    return conclude(run)
