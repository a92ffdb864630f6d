"""Editing a baseline's text, so that what people wrote in it stays as they wrote it."""

import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from ..errors import UsageError
from ..formats.files import read_text
from ..formats.records import read_record
from .baseline import Baseline
from .entries import Known
from .privacy import portable
from .tables import FORM_KEYS, FORMAT, parse_baseline, table_of
from .terms import Terms

_NEW_FILE = f"""\
# Known failures, written by `kernelproof run --baseline PATH --update-baseline`.
# Add a `reason`, a `link` or a comment to any entry: updates keep them.
format = {FORMAT}
"""
_WRITTEN_KEYS = ("backend", "device", "software", *FORM_KEYS, "example", "also")
_NESTED = ("known.", "terms.")  # headers within a block
_LINE = 100  # a longer list of ops is wrapped


@dataclass
class _Block:
    """One table, with the comment lines directly above it."""

    text: str
    data: dict[str, Any]

    @property
    def order(self) -> tuple[str, str] | None:
        entry = self.data.get("known", [None])[0]
        return entry and (entry["backend"], entry.get("op") or entry["ops"][0])


class BaselineFile:
    """A baseline as text. One that can't be read raises UsageError, so none is overwritten."""

    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path) if path.exists() else ""
        text = text if text.strip() else _NEW_FILE
        self.baseline = Baseline.parse(text, path)
        self._blocks = list(_split(text.rstrip("\n") + "\n"))
        for key in sorted({"known", "terms"} & self._blocks[0].data.keys()):
            raise UsageError(f"{path}: to update it, write each of its {key} as a [[{key}]] table")

    def edited(self, baseline: Baseline) -> str:
        """Return the text of `baseline`. A form whose `entry` is past the last starts a new one."""
        forms, covered = baseline.known, baseline.covered
        blocks = [_Block(block.text, block.data) for block in self._blocks]
        blocks[0].text = _with_format(blocks[0].text)
        before, after = _by_entry(self.baseline.known), _by_entry(forms)
        for index, block in enumerate([block for block in blocks if block.order]):
            if not (own := after.pop(index, None)):
                block.text, block.data = _detached_comments(block.text), {}
            elif own != before[index] or _was_migrated(block, own):
                block.text = _with_keys(block.text, table_of(own))
        for own in after.values():
            table = table_of(own) | {"reason": own[0].reason, "link": own[0].link}
            text = "[[known]]\n" + "".join(_line(*pair) for pair in table.items() if pair[1] != "")
            new = _Block(text, tomllib.loads(text))
            assert new.order
            earlier = [
                i for i, block in enumerate(blocks) if block.order and block.order <= new.order
            ]
            blocks.insert(max(earlier, default=0) + 1, new)
        if covered and not any("covered" in block.data for block in blocks):
            blocks.append(_Block("[covered]\n", {"covered": {}}))
        for block in blocks:
            if "covered" in block.data:
                block.text = _with_covered(block.text, covered)
        _set_terms(blocks, baseline.terms.values())
        text = "\n\n".join(filter(None, (block.text.strip("\n") for block in blocks))) + "\n"
        parse_baseline(text, self.path)  # never replace a readable file with an unreadable one
        return text


def _was_migrated(block: _Block, forms: Sequence[Known]) -> bool:
    """Say whether reading migrated the entry, so that its text must be written again."""
    entry = block.data["known"][0]
    stored = [entry, *entry.get("also", ())]
    names = (form.get(key, "") for form in stored for key in ("backend", "op", "subject"))
    marked = any(form.get("symptom", {}).get("unmeasured") for form in stored)
    unmeasured = any(form.symptom and form.symptom.unmeasured for form in forms)
    return marked != unmeasured or any(portable(name) != name for name in names)


def _set_terms(blocks: list[_Block], every: Iterable[Terms]) -> None:
    """Write the terms that have changed, under their comments. New ones go at the end."""
    stored = [(read_record(Terms, b.data["terms"][0]), b) for b in blocks if "terms" in b.data]
    by_place = {terms.place: (terms, block) for terms, block in stored}
    for terms in sorted(every, key=lambda terms: terms.place):
        was, block = by_place.get(terms.place, (None, _Block("", {})))
        if terms != was:
            comments = [line for line in block.text.split("\n") if line.lstrip().startswith("#")]
            block.text = "\n".join([*comments, "[[terms]]", *_dotted(terms.to_table())])
        if not was:
            blocks.append(block)


def _dotted(table: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield a line for each value of nested tables, so that a change shows alone in a diff."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value and len(above) < 2:
            yield from _dotted(value, (*above, key))
        else:
            yield f"{tomlkit.key([*above, key]).as_string()} = {_inline(value)}"


def _by_entry(forms: Sequence[Known]) -> dict[int | None, list[Known]]:
    grouped = defaultdict(list)
    for form in forms:
        grouped[form.entry].append(form)
    return grouped


def _split(text: str) -> Iterator[_Block]:
    """Cut the text into blocks. tomlkit would give a table's comment to the table before."""
    lines: list[str] = []
    first = True
    for line in text.split("\n"):
        if line.lstrip().startswith("[") and not line.lstrip("[ \t").startswith(_NESTED):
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


def _with_format(text: str) -> str:
    document = tomlkit.parse(text + "\n")
    document["format"] = FORMAT
    return tomlkit.dumps(document)


def _with_keys(text: str, table: Mapping[str, Any]) -> str:
    """Return an entry's text with the keys that have changed written anew."""
    after = _detached_comments(text)
    document = tomlkit.parse(text.rstrip("\n").removesuffix(after).rstrip("\n") + "\n")
    entry: Any = document["known"][0]
    stored = entry.unwrap()
    for key in _WRITTEN_KEYS:
        if key not in table:
            entry.pop(key, None)
        elif stored.get(key) != table[key]:
            entry[key] = tomlkit.parse(_line(key, table[key]))[key]
    return f"{tomlkit.dumps(document)}\n{after}"


def _line(key: str, value: Any) -> str:
    if key == "also":
        return "also = [\n" + "".join(f"    {_inline(form)},\n" for form in value) + "]\n"
    if key == "ops" and len(_inline(value)) > _LINE:
        rows = (_inline(value[start : start + 5])[1:-1] for start in range(0, len(value), 5))
        return "ops = [\n" + "".join(f"    {row},\n" for row in rows) + "]\n"
    return f"{key} = {_inline(value)}\n"


def _inline(value: Any) -> str:
    if not isinstance(value, dict):
        return str(tomlkit.item(value).as_string())
    pairs = ", ".join(f"{key} = {_inline(item)}" for key, item in value.items())
    return f"{{ {pairs} }}" if pairs else "{}"


def _with_covered(text: str, covered: Mapping[str, frozenset[str]]) -> str:
    document = tomlkit.parse(text.rstrip("\n") + "\n")
    table: Any = document["covered"]
    for backend in [backend for backend in table if backend not in covered]:
        del table[backend]  # it is there under its portable name
    for backend, ops in sorted(covered.items()):
        if backend not in table:
            table[backend] = tomlkit.array().multiline(True)
        listed = table[backend]
        for op in [op for op in listed if op not in ops]:
            listed.remove(op)
        for op in sorted(ops - set(listed)):
            listed.insert(sum(other < op for other in listed), op)
    return tomlkit.dumps(document)
