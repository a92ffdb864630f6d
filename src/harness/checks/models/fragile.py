"""Nodes at which a model turns rounding into a large error, as a sine or a ranking can."""

from collections.abc import Mapping, Sequence

from ....core.dtypes import describe_dtype
from ....models.model import Wire
from .envelope import Spread
from .sketches import Sketch

_GROWTH = 20  # from the error of a node's inputs to that of its output
_LARGE = 1e-3


def before_fragile_nodes(
    wiring: Sequence[Wire], want: Mapping[str, Sketch], runs: Sequence[Mapping[str, Sketch]]
) -> list[str]:
    """Return the float wires that such nodes read, by how far these runs are from `want`."""
    found: set[str] = set()
    for run in runs:
        errors = {name: _error(want[name], run[name]) for name in want if name in run}
        for wire in wiring:
            before = max((errors.get(source, 0) for source in wire.sources), default=0)
            if errors.get(wire.name, 0) > max(_LARGE, _GROWTH * before):
                found.update(source for source in wire.sources if errors.get(source))
    return [name for name in want if name in found and describe_dtype(want[name].dtype).is_float]


def _error(want: Sketch, have: Sketch) -> float:
    if want.shape != have.shape:
        return 1.0
    return Spread.between(want.values, have.values).rms / (Spread.size_of(want.values).rms or 1)
