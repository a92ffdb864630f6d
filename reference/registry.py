"""Loading the ops of every family, and looking them up."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from ..core import Array, Case
from ..core.arrays import as_inputs
from ..core.errors import UsageError, unknown
from ..core.telemetry import turn_off_telemetry
from .family import Family, ModelFormat, all_families, built_in_folders
from .op import DECLARED, Kind, Op

ENTRY_POINT = "kernelproof.ops"  # names a module that declares ops when it is imported


def import_folders(wanted: Callable[[Sequence[str]], bool]) -> None:
    """Import modules of the built-in families. `wanted` gets the parts of each one's name."""
    for folder in built_in_folders():
        paths = sorted(path.relative_to(folder.parent) for path in folder.rglob("[!_]*.py"))
        for parts in filter(wanted, (path.with_suffix("").parts for path in paths)):
            importlib.import_module(".".join([str(__package__), *parts]))


@cache
def _load() -> None:
    import_folders(lambda module: "idioms" not in module)  # which need the ops, and no worker needs
    for point in entry_points(group=ENTRY_POINT):
        turn_off_telemetry()  # its package may import a runtime
        try:
            point.load()
        except Exception as error:
            raise UsageError(
                f"the ops of {point.value} failed to load ({type(error).__name__}: {error}); "
                "fix or uninstall that package"
            ) from None


def all_ops() -> dict[str, Op]:
    _load()
    return dict(sorted(DECLARED.items()))


def get_op(name: str) -> Op:
    _load()
    if name not in DECLARED:
        raise unknown("op", name, DECLARED)
    return DECLARED[name]


def kind_of(name: str) -> Kind:
    """Return the facts of an op; none for one that isn't registered."""
    _load()
    return DECLARED[name].kind if name in DECLARED else Kind.OTHER


def is_kind(name: str, kinds: Kind) -> bool:
    """Say whether an op has any of these kinds."""
    return bool(kind_of(name) & kinds)


def families() -> list[Family]:
    """Return the built-in families, and those that installed packages declare."""
    _load()
    return all_families()


def model_formats() -> list[ModelFormat]:
    return [family.model_format for family in families() if family.model_format]


def evaluate(
    op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None = None
) -> list[Array]:
    """Return the reference's outputs, in the op's output dtypes."""
    declared = get_op(op)
    tensors = as_inputs(inputs)
    case = declared.complete(Case(op, tensors, attrs or {}))
    return [output.rounded() for output in declared.values_of(case)]
