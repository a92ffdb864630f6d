"""A model as a runtime's own loader takes it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Array, as_tensor

EVERY_PASS = "*"  # in `ModelSource.disabled`: graph optimisation is off altogether
# Words of a setup, in any format. The first marks a node of a model, which runs as in an app.
IN_MODEL = "in-model"
CONSTANT = "constant:"  # and the name of an input that the model holds
FOLDED = "folded"  # all its inputs are constant, so a runtime may compute it while loading


@dataclass(frozen=True)
class ModelSource:
    format: str  # such as "tfjs-graph" or "tfjs-layers"
    description: str  # JSON, in the formats that have one
    data: bytes  # the weights, or the whole file
    outputs: tuple[str, ...]
    dynamic: bool = False  # it has control flow, or shapes that depend on values
    path: str = ""  # in place of `data`, where the loader opens the file itself
    disabled: tuple[str, ...] = ()  # the optimiser's passes to turn off
    structured: frozenset[str] = frozenset()  # outputs that are sequences or maps, not tensors
    sampled: tuple[str, ...] = ()  # outputs of which the harness may keep only a sample


def flattened(value: Any) -> Array:
    """Return the elements of a sequence or a map as one vector, by which it can be compared."""
    if isinstance(value, dict):
        value = [item for _, item in sorted(value.items())]
    if not isinstance(value, list):
        return as_tensor(np.float32(value) if type(value) is float else value).ravel()
    return np.concatenate([flattened(item) for item in value] or [np.zeros(0, np.float32)])
