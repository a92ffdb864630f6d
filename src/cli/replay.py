"""`kernelproof replay`."""

import argparse
from pathlib import Path

from ..core.errors import Exit
from .common import conclude, declare_backend_options, settings_from


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="CASE.json")
    parser.add_argument("--in-process", action="store_true", help="no worker, for a debugger")
    declare_backend_options(parser)
    parser.epilog = "A report is written only with --out, so that the one being read survives."


def execute(arguments: argparse.Namespace) -> Exit:
    from ..harness.checks.replay import load_case, replay_everywhere
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.terminal import render_run

    settings = settings_from(arguments)
    out = Path(settings.out) if arguments.out else None
    with Session(settings, in_process=arguments.in_process, of_a_model=True) as session:
        cases = [load_case(path) for path in dict.fromkeys(arguments.files)]
        if out:
            check_writable(out)
        run = replay_everywhere(session, cases)
    run = write_report(run, out) if out else run
    print(render_run(run, out))
    return conclude(run)
