"""What ONNX says of inputs beyond a shape: axes of one name have one size."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.errors import UsageError
from ...core.tensors import Array, Shape
from ..model import InputSpec, Model


@dataclass(frozen=True)
class Port(InputSpec):
    axis_names: tuple[str, ...] = ()  # "" for an axis that has none
    is_mask: bool = False

    def mask(self, shape: Shape) -> Array:
        """That of sequences whose last quarter is padding."""
        values = np.ones(shape, self.dtype)
        if shape:
            values[..., shape[-1] - shape[-1] // 4 :] = 0
        return values


def tied_shapes(
    model: Model, given: Mapping[str, Shape], default: Callable[[InputSpec], Shape]
) -> dict[Port, Shape]:
    """The shape of each port. One that `given` lacks takes the sizes that it sets by name."""
    ports = [spec for spec in model.inputs if isinstance(spec, Port)]
    sizes: dict[str, int] = {}
    setters: dict[str, str] = {}
    for port in ports:
        for name, size in zip(port.axis_names, given.get(port.name, ()), strict=False):
            if name and sizes.setdefault(name, size) != size:
                raise UsageError(
                    f"{model.label}: the axis {name!r} has the size {sizes[name]} in the input "
                    f"{setters[name]!r} and {size} in {port.name!r}; give it one size"
                )
            setters.setdefault(name, port.name)
    shapes = {port: given.get(port.name) or default(port) for port in ports}
    for port, shape in shapes.items():
        for name, size in zip(port.axis_names, shape, strict=False):
            if name and "+" not in name:
                sizes.setdefault(name, size)

    def size_of(name: str, otherwise: int) -> int:
        """Exporters name the axis of a decoder's mask like "past_length + 1"."""
        terms = [term.strip() for term in name.split("+")]
        parts = [int(term[:9]) if term.isdecimal() else sizes.get(term, 0) for term in terms]
        return sizes.get(name) or (sum(parts) if all(parts) else otherwise)

    return {port: tuple(map(size_of, port.axis_names, shape)) for port, shape in shapes.items()}
