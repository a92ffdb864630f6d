"""Editing a baseline's text, so that what people wrote in it stays as they wrote it."""

import json
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from ..errors import UsageError
from ..formats.files import read_text, write_text
from .entries import FORMAT, Baseline, Known

_NEW_FILE = f"""\
# Known failures, written by `kernelproof run --baseline FILE --update-baseline`.
# Add a `reason`, a `link` or a comment to any entry: updates keep them.
format = {FORMAT}
"""


@dataclass
class _Block:
    """One table, with the comment lines directly above it."""

    text: str
    data: dict[str, Any]

    @property
    def order(self) -> tuple[str, str] | None:
        entry = self.data.get("known", [None])[0]
        return entry and (entry["backend"], entry["op"])


class BaselineFile:
    """A baseline as text. One that can't be read raises UsageError, so none is overwritten."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path) if path.exists() else ""
        text = text if text.strip() else _NEW_FILE
        self.baseline = Baseline.parse(text, path)
        self._blocks = list(_split(text.rstrip("\n") + "\n"))
        if "known" in self._blocks[0].data:
            raise UsageError(f"{path}: to update it, write each entry as a [[known]] table")

    def write(
        self, dropped: Collection[int], added: Sequence[Known], covered: Mapping[str, set[str]]
    ) -> None:
        """Rewrite the file with these changes. `dropped` holds indices into `baseline.known`."""
        blocks = [_Block(block.text, block.data) for block in self._blocks]
        entries = [block for block in blocks if block.order]
        for index in dropped:
            entries[index].text, entries[index].data = _detached_comments(entries[index].text), {}
        for entry in added:
            place = (entry.backend, entry.op)
            before = [i for i, block in enumerate(blocks) if block.order and block.order <= place]
            text = _entry_text(entry)
            blocks.insert(max(before, default=0) + 1, _Block(text, tomllib.loads(text)))
        if covered and not any("covered" in block.data for block in blocks):
            blocks.append(_Block("[covered]\n", {"covered": {}}))
        for block in blocks:
            if "covered" in block.data:
                block.text = _with_covered(block.text, covered)
        text = "\n\n".join(filter(None, (block.text.strip("\n") for block in blocks))) + "\n"
        Baseline.parse(text, self.path)  # never replace a readable file with an unreadable one
        write_text(self.path, text)


def _split(text: str) -> Iterator[_Block]:
    """Cut the text into blocks. tomlkit would give a table's comment to the table before."""
    lines: list[str] = []
    first = True
    for line in text.split("\n"):
        if line.lstrip().startswith("["):
            try:
                data = tomllib.loads("\n".join(lines))
            except tomllib.TOMLDecodeError:
                lines.append(line)  # inside a string or an array
                continue
            end = len(lines)
            while end and lines[end - 1].lstrip().startswith("#"):
                end -= 1
            if first or data:
                yield _Block("\n".join(lines[:end]), data)
                lines, first = lines[end:], False
        lines.append(line)
    yield _Block("\n".join(lines), tomllib.loads("\n".join(lines)))


def _detached_comments(text: str) -> str:
    """Return the comments after an entry's last blank line, which aren't about the entry."""
    paragraphs = text.rstrip("\n").split("\n\n")
    kept: list[str] = []
    while paragraphs and all(line.lstrip()[:1] in ("#", "") for line in paragraphs[-1].split("\n")):
        kept.insert(0, paragraphs.pop())
    return "\n\n".join(kept)


def _entry_text(entry: Known) -> str:
    table: dict[str, Any] = {"backend": entry.backend, "op": entry.op}
    table |= {key: getattr(entry, key) for key in ("suite", "subject") if getattr(entry, key)}
    table |= {"kind": entry.kind, "traits": sorted(entry.traits)}
    if entry.witness:
        case = json.dumps(entry.witness.to_json(), separators=(",", ":")).replace("'", "\\u0027")
        table["witness"] = tomlkit.string(case.replace("\x7f", "\\u007f"), literal=True)
    if entry.reason:
        table["reason"] = entry.reason
    return "[[known]]\n" + tomlkit.dumps(table)


def _with_covered(text: str, covered: Mapping[str, set[str]]) -> str:
    document = tomlkit.parse(text.rstrip("\n") + "\n")
    table: Any = document["covered"]
    for backend, ops in sorted(covered.items()):
        if backend not in table:
            table[backend] = tomlkit.array().multiline(True)
        listed = table[backend]
        for op in [op for op in listed if op not in ops]:
            listed.remove(op)
        for op in sorted(ops - set(listed)):
            listed.insert(sum(other < op for other in listed), op)
    return tomlkit.dumps(document)
