"""Where ops are declared and looked up."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

from ..core.arrays import as_inputs
from ..core.case import Case
from ..core.errors import UsageError, unknown
from ..core.telemetry import turn_off_telemetry
from ..core.tensors import Array
from .drawing.draw import Call, Draw
from .op import FLOAT, Op

Reference = TypeVar("Reference", bound=Callable[..., Any])

ENTRY_POINT = "kernelproof.ops"  # names a module that declares ops when it is imported
_PACKAGES = ("ops", "onnx", "microsoft")
_declared: dict[str, Op] = {}
_sources: dict[str, object] = {}


def op(
    name: str, strategy: Callable[[Draw], Call], dtypes: tuple[str, ...] = FLOAT, **details: Any
) -> Callable[[Reference], Reference]:
    """Declare an op by decorating its reference. `details` are further fields of `Op`."""

    def decorate(reference: Reference) -> Reference:
        declare(Op(name, reference, strategy, dtypes, **details), reference)
        return reference

    return decorate


def declare(declared: Op, source: Callable[..., Any]) -> None:
    """Register an op. The same `source` may do so again, as when its file is imported twice."""
    code = getattr(source, "__code__", source)
    if _sources.setdefault(declared.name, code) != code:
        raise UsageError(f"the op {declared.name!r} is declared twice; give one another name")
    _declared[declared.name] = declared


@cache
def _load() -> None:
    for name in _PACKAGES:
        package = importlib.import_module(f"{__package__}.{name}")
        for module in pkgutil.iter_modules(package.__path__):
            importlib.import_module(f"{package.__name__}.{module.name}")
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
    return dict(sorted(_declared.items()))


def get_op(name: str) -> Op:
    _load()
    if name not in _declared:
        raise unknown("op", name, _declared)
    return _declared[name]


def select_ops(globs: Iterable[str]) -> list[Op]:
    """The ops that match any of `globs`; all of them if there are none."""
    ops = all_ops()
    chosen: set[str] = set()
    for glob in globs:
        if not (matches := [name for name in ops if fnmatchcase(name, glob)]):
            raise unknown("op", glob, ops)
        chosen.update(matches)
    return [declared for name, declared in ops.items() if name in chosen or not chosen]


def evaluate(
    op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any] | None = None
) -> list[Array]:
    """The reference's outputs, in the op's output dtypes."""
    declared = get_op(op)
    tensors = as_inputs(inputs)
    case = declared.complete(Case(op, tensors, attrs or {}))
    return [output.rounded() for output in declared.values_of(case)]
