"""`kernelproof backends`."""

import argparse
import json

from ..core.errors import Exit
from ..core.settings.options import BACKEND_OPTIONS
from ..core.text import one_line
from .common import settings_from


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, keyed by backend")
    for option in BACKEND_OPTIONS:
        if option.flag in ("backend", "tfjs", "tfjs-load", "ortweb", "timeout"):
            option.declare(parser.add_argument)


def execute(arguments: argparse.Namespace) -> Exit:
    from tabulate import tabulate

    from ..harness.session import Session

    found = {}
    with Session(settings_from(arguments)) as session:
        for runner in map(session.start, session.runners):
            ops = len(runner.description.ops) if runner.info.available else 0
            found[runner.name] = (runner.info, ops)
            runner.close()
    if arguments.json:
        listing = {name: info.to_json() | {"ops": ops} for name, (info, ops) in found.items()}
        print(json.dumps(listing, indent=1))
    else:
        rows = []
        for name, (info, ops) in found.items():
            versions = ", ".join(f"{key} {value}" for key, value in info.versions.items())
            about = f"{info.place}; {versions}".rstrip("; ")
            state = "available" if info.available else "unavailable"
            rows.append([one_line(name), state, ops or "", one_line(info.reason or about, 1000)])
        print(tabulate(rows, ["backend", "state", "ops", "device and versions, or the fix"]))
    absent = any(r.spec.required and not r.info.available for r in session.runners)
    return Exit.UNAVAILABLE if absent else Exit.OK
