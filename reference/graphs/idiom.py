"""Where idioms are declared and looked up."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from ...core.case import Case
from ...core.dtypes import dtype_of
from ...core.tensors import Array
from .. import idioms
from ..op import family_of
from .builder import Builder, Value

Build: TypeAlias = Callable[[Builder], Value | Sequence[Value]]

_declared: dict[str, "Idiom"] = {}


@dataclass(frozen=True, eq=False)
class Idiom:
    """A family of small graphs that exporters write, and optimisers look for."""

    name: str
    build: Build
    dtypes: tuple[str, ...]  # the most common first
    joins: bool  # it starts from `Builder.data`, so it can follow another
    setup: frozenset[str]  # how its exporters wrote it, which most of its graphs then follow
    share: float  # of a backend's default number of cases; more where there is more to bend

    @property
    def family(self) -> str:
        return family_of(self.name)

    def lead(self, case: Case) -> Array | None:
        return lead_of(case)


def lead_of(case: Case) -> Array | None:
    """Return the tensor whose dtype is the graph's: the first float, or else the first."""
    leaves = [*case.inputs.values(), *(case.graph.constants.values() if case.graph else ())]
    data = list(case.inputs.values()) or leaves
    return next((x for x in data if dtype_of(x).is_float), next(iter(data), None))


def idiom(
    name: str, dtypes: tuple[str, ...], *, joins: bool = True, setup: str = "", share: float = 0.5
) -> Callable[[Build], Build]:
    """Declare an idiom by decorating the function that draws one of its graphs."""

    def declare(build: Build) -> Build:
        _declared[name] = Idiom(name, build, dtypes, joins, frozenset(setup.split()), share)
        return build

    return declare


@cache
def all_idioms() -> dict[str, Idiom]:
    for module in pkgutil.iter_modules(idioms.__path__):
        importlib.import_module(f"{idioms.__name__}.{module.name}")
    return dict(sorted(_declared.items()))
