"""A model as a runtime's own loader takes it."""

from dataclasses import dataclass

# After a format's name: the same model, to be loaded with graph optimisation off.
UNOPTIMIZED = "-unoptimized"


@dataclass(frozen=True)
class ModelSource:
    format: str  # such as "tfjs-graph" or "tfjs-layers"
    description: str  # JSON, in the formats that have one
    data: bytes  # the weights, or the whole file
    outputs: tuple[str, ...]
    dynamic: bool = False  # it has control flow, or shapes that depend on values
    path: str = ""  # in place of `data`, where the loader opens the file itself
    disabled: tuple[str, ...] = ()  # optimisers to turn off, of those that the backend names
