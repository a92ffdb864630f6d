"""Where idioms are declared and looked up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from ...core import Array, Case, dtype_of
from ..family import family_of
from ..op import require
from ..registry import all_ops, import_folders
from .builder import Builder, Value

Build: TypeAlias = Callable[[Any], Value | Sequence[Value]]  # of its family's builder

_declared: dict[str, "Idiom"] = {}


@dataclass(frozen=True, eq=False)
class Idiom:
    """A pattern of a few nodes that exporters write, and optimisers look for."""

    name: str
    build: Build
    dtypes: tuple[str, ...]  # the most common first
    joins: bool  # it starts from `Builder.data`, so it can follow another
    setup: frozenset[str]  # how its exporters wrote it, which most of its graphs then follow
    share: float  # of a backend's default number of cases; more where there is more to mutate

    @property
    def family(self) -> str:
        return family_of(self.name).name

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
def _load() -> None:
    all_ops()  # an installed package declares its idioms with its ops
    import_folders(lambda module: "idioms" in module)


def all_idioms() -> dict[str, Idiom]:
    _load()
    return dict(sorted(_declared.items()))


def some_idiom(g: Builder, *among: str) -> Idiom:
    """Pick an idiom that can follow or lie within the one being built. Raises InvalidCall."""
    fitting = (each for each in all_idioms().values() if each.joins and g.dtype in each.dtypes)
    own = [each for each in fitting if each.family == g.family.name]
    own = [each for each in own if not among or g.family.short_name(each.name) in among]
    require(own, "no idiom joins")
    return g.pick(*own)


def another_idiom(g: Builder, *among: str) -> Value:
    """Build any idiom that joins, or one of those named, and return its first result."""
    built = some_idiom(g, *among).build(g)
    return built if isinstance(built, Value) else built[0]
