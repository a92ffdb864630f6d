"""`kernelproof setup`."""

import argparse
from pathlib import Path

from ..backends.ortweb import install as ortweb
from ..backends.tfjs import install as tfjs
from ..core.errors import Exit

_INSTALLERS = {module.RUNTIME.key: module for module in (tfjs, ortweb)}


def declare(parser: argparse.ArgumentParser) -> None:
    defaults = ", ".join(f"{key} {each.DEFAULT_VERSION}" for key, each in _INSTALLERS.items())
    parser.add_argument("runtime", choices=list(_INSTALLERS))
    parser.add_argument("--version", help=f"default: {defaults}")
    parser.add_argument("--dir", type=Path, help="default: a folder that later runs find")


def execute(arguments: argparse.Namespace) -> Exit:
    installer = _INSTALLERS[arguments.runtime]
    version = installer.DEFAULT_VERSION if arguments.version is None else arguments.version
    folder = installer.install(version, arguments.dir)
    print(f"{installer.RUNTIME.title} {version} is installed in {folder}")
    return Exit.OK
