"""What each case of a row did. The gate and `diff` compare these."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain, groupby
from typing import Any, Self, TypeAlias

from .case import Case
from .formats.records import read_record, refuse
from .mismatch import OCCASIONAL
from .symptom import Symptom

_RUN = re.compile(r"(?:(\d{1,3})\*)?(.+)")
_FAILURE = re.compile(
    r"([a-z]+):(\d{1,6}):(inf|\d[\d.]{0,9}(?:e[+-]\d+)?):(\d{1,18}):([01])(?::([\da-f]+))?"
)


class State(StrEnum):
    PASSED = "p"
    DECLINED = "d"
    UNJUDGED = "u"
    SKIPPED = "s"


@dataclass(frozen=True)
class Failure:
    """A failure as the gate sees it, whichever suite met it."""

    kind: str
    symptom: Symptom | None  # None: it wasn't measured
    traits: frozenset[str] = frozenset()

    @property
    def shows_as(self) -> str:
        """The kind of failure that the call shows. An intermittent one has it in its symptom."""
        if self.kind in OCCASIONAL and self.symptom:
            return self.symptom.message.partition(" ")[0]
        return self.kind


CaseResult: TypeAlias = State | Failure


def fingerprint(cases: Iterable[Case], place: int = 0) -> str:
    """Return the name of a block of cases. Two runs share it only if they have the same cases."""
    digest = hashlib.blake2b(str(place).encode(), digest_size=4)
    for case in cases:
        layout = [(name, x.dtype.str, x.shape) for name, x in case.inputs.items()]
        digest.update(
            ascii((case.op, layout, sorted(case.attrs.items()), *sorted(case.setup))).encode()
        )
        digest.update(case.graph.identity if case.graph else b"")
        for x in case.inputs.values():
            digest.update(ascii(x.tolist()).encode() if x.dtype == object else x.tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class _Stored:
    op: str = ""
    seed: int = 0
    blocks: Mapping[str, str] = field(default_factory=dict)
    messages: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    refused: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    op: str = ""
    seed: int = 0
    blocks: Mapping[str, Sequence[CaseResult]] = field(default_factory=dict)  # by fingerprint
    dtypes: tuple[str, ...] = ()  # in which some case was judged
    refused: tuple[str, ...] = ()  # in which none was: many were declined, or it is unclaimed

    @property
    def size(self) -> int:
        return sum(map(len, self.blocks.values()))

    @property
    def cases(self) -> Iterator[CaseResult]:
        return chain.from_iterable(self.blocks.values())

    def beside(self, earlier: "Record") -> Iterator[tuple[CaseResult | None, CaseResult]]:
        """Yield what each case did in `earlier`, if that has it, and what it did here."""
        for name, block in self.blocks.items():
            yield from zip(earlier.block(name, len(block)), block, strict=True)

    def block(self, name: str, size: int) -> Sequence[CaseResult | None]:
        found = self.blocks.get(name, ())
        return found if len(found) == size else [None] * size

    def to_json(self, *, traits: bool = True) -> dict[str, Any]:
        """Return the record in its compact form. Failures' traits are left out unless asked for."""
        failures = [case for case in self.cases if isinstance(case, Failure)]
        messages = sorted({(f.symptom or Symptom()).message for f in failures})
        named = sorted({trait for f in failures for trait in f.traits}) if traits else []

        def token(case: CaseResult) -> str:
            if isinstance(case, State):
                return case
            seen = case.symptom or Symptom()
            figures = f"{messages.index(seen.message)}:{seen.error:.2g}:{seen.extent}"
            mask = sum(1 << bit for bit, trait in enumerate(named) if trait in case.traits)
            return f"{case.kind}:{figures}:{seen.special:d}" + (f":{mask:x}" if mask else "")

        blocks = {name: _packed(map(token, block)) for name, block in self.blocks.items()}
        stored = vars(self) | {"blocks": blocks, "messages": messages, "traits": named}
        return {key: value for key, value in stored.items() if value}

    @classmethod
    def from_json(cls, data: Any, path: str = "") -> Self:
        stored = read_record(_Stored, data, path)
        blocks = {
            name: tuple(_unpacked(text, stored, f"{path}.blocks.{name}"))
            for name, text in stored.blocks.items()
        }
        return cls(stored.op, stored.seed, blocks, stored.dtypes, stored.refused)


def _packed(tokens: Iterable[str]) -> str:
    runs = ((token, len(list(same))) for token, same in groupby(tokens))
    return " ".join(f"{count}*{token}" if count > 1 else token for token, count in runs)


def _unpacked(text: str, stored: _Stored, path: str) -> Iterator[CaseResult]:
    for run in filter(None, map(_RUN.fullmatch, text.split())):
        try:
            case = _failure(run[2], stored) if ":" in run[2] else State(run[2])
        except (ValueError, IndexError):
            refuse(path, "the results of cases", run[0])
        yield from [case] * int(run[1] or 1)


def _failure(token: str, stored: _Stored) -> Failure:
    if not (found := _FAILURE.fullmatch(token)):
        raise ValueError(token)
    kind, message, error, extent, special, mask = found.groups("0")
    symptom = Symptom(stored.messages[int(message)], float(error), int(extent), special == "1")
    bits = int(mask, 16)
    traits = frozenset(trait for bit, trait in enumerate(stored.traits) if bits >> bit & 1)
    return Failure(kind, symptom, traits)
