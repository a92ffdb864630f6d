"""`kernelproof diff`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ..core.errors import Exit


def declare(parser: argparse.ArgumentParser) -> None:
    for name in ("old", "new"):
        parser.add_argument(
            name, type=Path, metavar=name.upper(), help="a report folder, or its results.json"
        )
    parser.add_argument("--json", action="store_true", help="print the changes as JSON")
    parser.epilog = "The exit status is 1 if something newly fails, is lost or has weaker terms."


def execute(arguments: argparse.Namespace) -> Exit:
    from ..core.results import Run
    from ..reports.diff import changes_between, render_diff
    from ..reports.folder import results_file

    old, new = (Run.read(results_file(path)) for path in (arguments.old, arguments.new))
    changes = changes_between(old, new)
    if arguments.json:
        listed = [asdict(c) | {"regression": c.regression} for c in changes]
        print(json.dumps(listed, indent=1))
    else:
        print(render_diff(old, new, changes))
    return Exit.FAILURES if any(change.regression for change in changes) else Exit.OK
