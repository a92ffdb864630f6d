"""Families of ops: what the ops of one folder have in common, and the files that hold them.

Each folder of `reference/` that has a `family.py` is a family. A user's own is declared on import.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeAlias

from ..core import Case

# A function or a class. As "module:name" it is imported on first use, with its heavy packages.
Hook: TypeAlias = Callable[..., Any] | str

CORE = "core"  # the family of the ops that have no prefix
_declared: dict[str, "Family"] = {}


@dataclass(frozen=True)
class ModelFormat:
    """The files that hold models in a family's ops."""

    description: str  # for messages, as in "a .onnx file"
    suffix: str
    read: Hook  # from a path to a `Model`
    # From a graph to the bytes of a file. Its keywords are the case's `setup` and the `details` of
    # the backend. A model's graph has `types` for its inputs only. It raises ImportError or
    # Unsupported for a graph that it can't write here.
    write: Hook | None = None
    magic: bytes = b""  # a regular expression for the start of a file, whatever its name
    is_model: Callable[[Path], bool] = lambda path: True  # of a folder's files with the suffix
    # From a lone call and its expected outputs to the bytes of a file, where a runtime needs one.
    write_call: Hook | None = None


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    title: str = ""  # as reports write it, if not in capitals
    prefixes: tuple[str, ...] = ()  # of its ops' names, beside its own name
    model_format: ModelFormat | None = None
    built_in_models: Mapping[str, Hook] = field(default_factory=dict)  # from a label and a seed
    builder: Hook = f"{__package__}.graphs.builder:Builder"  # the class that idioms build with
    graph_rule: Callable[[Case], object] | None = None  # refuses a call that no graph may hold
    script: Hook | None = None  # writes a finding as a script that calls the runtime itself
    dtype_codes: Mapping[str, int] = field(default_factory=dict)  # where attributes number dtypes
    common_ops: frozenset[str] = frozenset()  # most networks use these, so their faults rank first
    # What a deployed model seldom has, which lowers a fault's severity. Each is a glob of ops
    # without their prefix, and perhaps a trait after a colon, as in "*Pool:ceil_mode=true".
    rarities: Sequence[str] = ()
    # For the contract's probes: an op that adds two tensors, and ops that keep the values of a
    # 2×3 tensor, with their attributes. The identity is the one with none.
    addition: str = ""
    views: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def qualified(self, op: str) -> str:
        """Return the registered name of one of its ops, given with or without its prefix."""
        return op if self.name == CORE or self.short_name(op) != op else f"{self.name}.{op}"

    def is_rare(self, op: str, traits: Collection[str]) -> bool:
        """Say whether a deployed model seldom has this op, or has it with these traits."""
        parts = (rarity.partition(":") for rarity in self.rarities)
        short = self.short_name(op)
        return any(fnmatchcase(short, ops) and (not t or t in traits) for ops, _, t in parts)

    def short_name(self, op: str) -> str:
        """Return an op's name without its prefix."""
        for prefix in (self.name, *self.prefixes):
            if op.startswith(prefix + "."):
                return op[len(prefix) + 1 :]
        return op


def family(name: str, **facts: Any) -> Family:
    """Declare the family of the ops whose names start with `name.`. `facts` are its fields."""
    _declared[name] = Family(name, **facts)
    family_of.cache_clear()
    return _declared[name]


@cache
def built_in_folders() -> Sequence[Path]:
    """Declare the built-in families, and return their folders."""
    folders = [path.parent for path in sorted(Path(__file__).parent.glob("*/family.py"))]
    for folder in folders:
        import_module(f"{__package__}.{folder.name}.family")
    return folders


def all_families() -> list[Family]:
    built_in_folders()
    return [_declared[name] for name in sorted(_declared)]


@lru_cache(4096)
def family_of(op: str) -> Family:
    """Return the family of an op or an idiom. An undeclared prefix is a family with no facts."""
    built_in_folders()
    own = (each for each in _declared.values() if each.short_name(op) != op)
    prefix, dot, _ = op.partition(".")
    return next(own, None) or (Family(prefix) if dot else _declared[CORE])


def short_name(op: str) -> str:
    return family_of(op).short_name(op)


def resolved(hook: Hook) -> Any:
    return resolve_name(hook) if isinstance(hook, str) else hook
