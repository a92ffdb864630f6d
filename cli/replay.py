"""`kernelproof replay`."""

import argparse
from functools import partial
from pathlib import Path

from ..core.errors import Exit
from .common import conclude, declare_backend_options, settings_from


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="CASE.json")
    parser.add_argument("--in-process", action="store_true", help="no worker, for a debugger")
    declare_backend_options(parser)
    parser.epilog = "A report is written only with --out, so that the one being read survives."


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.results import Run
    from ..harness.checks.guard import guarded, library_versions
    from ..harness.checks.replay import load_case, replay_case
    from ..harness.session import Session
    from ..reports.folder import check_writable, write_report
    from ..reports.text.terminal import render_run

    settings = settings_from(arguments)
    cases = [load_case(path) for path in dict.fromkeys(arguments.files)]
    families = {saved.prepared.op.family for saved in cases}
    out = Path(settings.out) if arguments.out else None
    results, backends, interrupted = [], {}, False
    with Session(settings, in_process=arguments.in_process) as session:
        if out:
            check_writable(out)
        try:
            for runner in session.runners:
                if runner.spec.family not in (None, *families):
                    continue
                backends[session.start(runner).name] = runner.info
                for saved in cases:
                    check = partial(replay_case, session, runner, saved)
                    results.append(guarded(session, runner, "regressions", saved.subject, check))
                runner.close()
        except KeyboardInterrupt:
            interrupted = True
    rows = tuple(session.baseline.excuse(result) for result in results if result)
    run = Run(
        settings.seed, not interrupted, backends, rows, library_versions(), settings.recorded()
    )
    run = write_report(run, out) if out else run
    print(render_run(run, out, settings))
    return Exit.INTERRUPTED if interrupted else conclude(run)
