"""The values of `--shape` and `--input`."""

import argparse
import re
from pathlib import Path


def named_shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    words = [word for word in re.split(r"[,x×\s]+", sizes.strip("[]() ")) if word]
    if not all(word.isdecimal() and len(word) < 19 for word in words):
        raise argparse.ArgumentTypeError(f"write it as NAME=1,256,256,3, not {text!r}")
    return name, tuple(map(int, words))


def named_file(text: str) -> tuple[str, str]:
    name, named, file = text.partition("=")
    return (name, file) if named and not Path(text).is_file() else ("", text)
