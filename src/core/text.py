"""Wording that messages and reports share."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from .redaction import scrubbed


def one_line(text: object, limit: int = 400) -> str:
    """Return `text` on a single line, without control characters or secrets, cut to `limit`."""
    line = "".join(c if c.isprintable() else "?" for c in " ".join(scrubbed(str(text)).split()))
    return line if len(line) <= limit else line[: limit - 1] + "…"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_few(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """Join up to `limit` items, and count the rest."""
    shown = separator.join(items[:limit])
    return f"{shown} and {len(items) - limit} more" if len(items) > limit else shown


def joined(*remarks: str) -> str:
    """Join the remarks that aren't empty into one message."""
    return "; ".join(filter(None, remarks))


def named_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """Name each tensor with its shape. Neighbours of one shape share it."""
    runs = ((list(names), shape) for shape, names in groupby(shapes, lambda n: list(shapes[n])))
    return ", ".join(f"{first_few(names, 1 if names[3:] else 3)} {shape}" for names, shape in runs)
