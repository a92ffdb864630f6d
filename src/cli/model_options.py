"""The options that give a model its inputs."""

import argparse
import re
from pathlib import Path
from typing import Any

from ..core.errors import UsageError


def declare_input_options(parser: argparse.ArgumentParser, input_help: str) -> None:
    for flag, convert, metavar, purpose in (
        ("--shape", named_shape, "NAME=1,256,256,3", "the shape of an input whose sizes are free"),
        ("--input", named_file, "NAME=FILE", input_help),
    ):
        text = f"{purpose}; repeatable"
        parser.add_argument(flag, action="append", type=convert, metavar=metavar, help=text)
    seed_help = "the seed of the default inputs (default: 0)"
    parser.add_argument("--seed", type=int, metavar="N", help=seed_help)


def by_input(arguments: argparse.Namespace, option: str) -> dict[str, Any]:
    """Return the values of `--shape` or `--input`, by the input's name."""
    if len(values := dict(pairs := getattr(arguments, option) or ())) < len(pairs):
        raise UsageError(f"--{option} is given twice for one input; name each, as in NAME=…")
    return values


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    words = [word for word in re.split(r"[,x×\s]+", sizes.strip("[]() ")) if word]
    if not all(word.isdecimal() and len(word) < 19 for word in words):
        raise argparse.ArgumentTypeError(f"write it as NAME=1,256,256,3, not {text!r}")
    return name, tuple(map(int, words))


def named_file(text: str) -> tuple[str, str]:
    name, named, file = text.partition("=")
    return (name, file) if named and not Path(text).is_file() else ("", text)
