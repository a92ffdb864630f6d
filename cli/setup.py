"""`kernelproof setup tfjs`."""

import argparse
from pathlib import Path

from ..backends.tfjs.install import DEFAULT_VERSION, install
from ..core.errors import Exit


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runtime", choices=["tfjs"])
    parser.add_argument("--version", default=DEFAULT_VERSION, help="default: %(default)s")
    parser.add_argument("--dir", type=Path, help="default: a folder that later runs find")


def execute(arguments: argparse.Namespace) -> Exit:
    folder = install(arguments.version, arguments.dir)
    print(f"TensorFlow.js {arguments.version} is installed in {folder}")
    return Exit.OK
