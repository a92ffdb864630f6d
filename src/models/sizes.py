"""The sizes of a model's free axes: what each axis means, and which sizes to try."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ..core import Shape
from ..core.errors import UsageError
from .model import Axis, InputSpec, Model

# Sizes that models insist on without saying so: of pictures, and of spectra, audio and one step.
_OTHER_SIZES = (512, 224, 256, 64, 32, 576, 1024, 384, 640)
_OTHER_LENGTHS = (3000, 16_000, 1)  # 1 is last, since it broadcasts where it doesn't belong


@dataclass(frozen=True)
class Recipe:
    """How default inputs are made."""

    batch: int = 1
    length: int = 8
    side: int = 128
    samples: int = 16_000
    past: int = 8
    signed: bool = True  # False: no float is negative

    def size_of(self, axis: Axis) -> int:
        return self.past + self.length if axis is Axis.TOTAL else int(getattr(self, axis))

    def alternatives(self) -> Iterator["Recipe"]:
        """Yield this recipe, and then others to try if the model doesn't run on its inputs."""
        yield self
        yield replace(self, signed=False)
        yield from (replace(self, length=n, side=n, samples=n) for n in _OTHER_SIZES)
        yield from (replace(self, length=n, samples=n) for n in _OTHER_LENGTHS)

    def second_shapes(self) -> list["Recipe"]:
        """Return the ways to another shape, the most unlike this one first."""
        other = replace(self, length=1 if self.length == 5 else 5, side=96, samples=8000, past=3)
        return [replace(other, batch=2), other, replace(self, batch=2), replace(self, length=1)]


def channel_axis(shape: Sequence[int | None]) -> int | None:
    """Return where the colours are, if this is the shape of a picture or a batch of them."""
    if len(shape) in (3, 4) and shape[-1] in (1, 3, 4):
        return len(shape) - 1
    if len(shape) == 3 and shape[0] == 3:
        return 0
    return 1 if len(shape) == 4 and shape[1] in (1, 3) else None


def known_sizes(spec: InputSpec) -> Sequence[int | None]:
    if spec.shape is None:
        return spec.suggested or ()
    if spec.suggested is None or len(spec.suggested) != len(spec.shape):
        return spec.shape
    pairs = zip(spec.shape, spec.suggested, strict=True)
    return [other if size is None else size for size, other in pairs]


def colours_of(spec: InputSpec, shape: Sequence[int | None]) -> int | None:
    """Return the axis of a picture's colours: by the graph if that tells, else by the shape."""
    axis = spec.channel_axis
    if axis is not None and len(shape) == 4:
        return axis if shape[axis] in (1, 3, 4, None) else None
    return channel_axis(shape)


def axes_of(spec: InputSpec) -> list[Axis]:
    """Return the meaning of each axis. Where the reader found none, its place decides."""
    sizes = known_sizes(spec)
    colours = colours_of(spec, sizes)
    batched = len(sizes) != 3 or colours is None or sizes[1] is not None
    rest = Axis.LENGTH if colours is None else Axis.SIDE
    usual = [Axis.BATCH if batched and not place else rest for place in range(len(sizes))]
    return [told or axis for told, axis in zip(spec.axes or usual, usual, strict=True)]


def shapes_for(model: Model, stated: Mapping[str, Shape], recipe: Recipe) -> dict[str, Shape]:
    """Return the shape of each input. Axes with the name of a stated one take its size."""
    sizes = _stated_sizes(model, stated)
    by_meaning: dict[Axis, int] = {
        axis: size
        for spec in reversed(model.inputs)
        for axis, size in zip(axes_of(spec), stated.get(spec.name, ()), strict=False)
        if spec.shape and axis in (Axis.BATCH, Axis.PAST)
    }

    def usual(spec: InputSpec) -> Iterator[tuple[str, Axis, int | None]]:
        known = known_sizes(spec)
        return zip(spec.axis_names or [""] * len(known), axes_of(spec), known, strict=True)

    def size_of(name: str, axis: Axis, known: int | None) -> int:
        if known is not None:
            return known
        if name in sizes:
            return sizes[name]
        if axis is Axis.TOTAL:
            return size_of("", Axis.PAST, None) + new_tokens
        terms = [term.strip() for term in name.split("+")]
        if terms[1:] and all(term.isdecimal() or term in sizes for term in terms):
            return sum(sizes[term] if term in sizes else int(term[:9]) for term in terms)
        return by_meaning.get(axis, recipe.size_of(axis))

    free = [axis for spec in model.inputs for axis in usual(spec) if axis[2] is None]
    for name, axis, _ in free:
        if name and "+" not in name and axis is not Axis.TOTAL:
            sizes[name] = size_of(name, axis, None)
    tokens = next((spec for spec in model.inputs if spec.categories and spec.shape), None)
    new_tokens = next((sizes[n] for n, axis, _ in free if axis is Axis.LENGTH and n in sizes), 1)
    if tokens:
        new_tokens = stated.get(tokens.name, [size_of(*axis) for axis in usual(tokens)])[-1]
    return {
        spec.name: stated.get(spec.name, tuple(size_of(*axis) for axis in usual(spec)))
        for spec in model.inputs
    }


def _stated_sizes(model: Model, stated: Mapping[str, Shape]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    setters: dict[str, str] = {}
    for spec in model.inputs:
        for name, size in zip(spec.axis_names, stated.get(spec.name, ()), strict=False):
            if name and sizes.setdefault(name, size) != size:
                raise UsageError(
                    f"{model.label}: the axis {name!r} has the size {sizes[name]} in the input "
                    f"{setters[name]!r} and {size} in {spec.name!r}; give it one size"
                )
            setters.setdefault(name, spec.name)
    return sizes
