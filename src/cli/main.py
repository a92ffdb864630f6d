"""The entry point. Each command is a module that is imported only when it is used."""

import argparse
import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..core.errors import Exit, KernelproofError, UsageError, unknown
from ..core.redaction import masked
from ..core.text import one_line
from .streams import forgiving_streams

# Each module has `declare(parser)` and `execute(arguments)`, and imports NumPy only in the latter.
COMMANDS = {
    "backends": "list the backends, their versions, and the fix for any that is unavailable",
    "setup": "install TensorFlow.js or onnxruntime-web",
    "run": "run the conformance suites",
    "gpu": "test every backend on this machine's GPUs, and write a report to attach to an issue",
    "check": "load, warm up and judge a model on each backend",
    "compare": "measure how far a quantised, optimised or converted model is from its original",
    "replay": "run saved case files",
    "diff": "compare two reports",
    "merge": "join the reports of shards or devices into one",
    "page": "write a web page that checks a model on a visitor's device",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{masked(message)}; see `{self.prog} --help`")


def _parser(command: str | None) -> argparse.ArgumentParser:
    parser = _Parser(prog="kernelproof", description="Does this backend compute what it should?")
    parser.add_argument("--version", action="version", version=f"kernelproof {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name == command:
            import_module(f".{name}", __package__).declare(subparser)
    return parser


def _dispatch(argv: Sequence[str]) -> int:
    command = argv[0] if argv and not argv[0].startswith("-") else None
    if command is not None and command not in COMMANDS:
        raise unknown("command", masked(command), COMMANDS)
    arguments = _parser(command).parse_args(argv)
    return int(import_module(f".{command}", __package__).execute(arguments))


def main(argv: Sequence[str] | None = None) -> int:
    # Idle BLAS threads spin, on the cores that the workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for name in ("SIGTERM", "SIGHUP"):
        # Only the main thread may, and Windows has no SIGHUP. Under nohup it stays ignored.
        with contextlib.suppress(ValueError, AttributeError):
            if signal.getsignal(number := getattr(signal, name)) != signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
    with forgiving_streams() as stdout:
        status = _status_of(sys.argv[1:] if argv is None else argv)
        stdout.flush()
        if stdout.error and not isinstance(stdout.error, BrokenPipeError):  # as `head` gives
            cause = f"cannot write to stdout ({stdout.error.strerror})"
            print(f"kernelproof: {cause}; any report was still written", file=sys.stderr)
            return status or Exit.USAGE
        return status


def _status_of(argv: Sequence[str]) -> int:
    try:
        return _dispatch(argv)
    except KernelproofError as error:
        print(f"kernelproof: {one_line(error, 2000)}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        print("kernelproof: interrupted", file=sys.stderr)
        return Exit.INTERRUPTED
    except Exception:
        traceback.print_exc()
        print("kernelproof: this is a fault of kernelproof; please report it", file=sys.stderr)
        return Exit.HARNESS
