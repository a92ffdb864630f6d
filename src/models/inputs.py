"""A model's inputs: seeded ones that suit its shapes, or the user's own."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core import DTYPES, MAX_RANK, Array, Shape, Tensors, dtype_of
from ..core.arrays import as_inputs
from ..core.errors import UsageError, unknown
from ..core.text import named_shapes
from .default_values import default_values
from .input_files import MAX_INPUT_ELEMENTS, is_image, read_arrays, read_image
from .model import Axis, InputSpec, Model
from .sizes import Recipe, colours_of, known_sizes, shapes_for


@dataclass(frozen=True)
class InputPlan:
    """What the user stated of a model's inputs. A recipe supplies the rest."""

    model: Model
    seed: int = 0
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    given: Tensors = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        model: Model,
        seed: int = 0,
        shapes: Mapping[str, Sequence[int]] | None = None,
        given: Mapping[str, Any] | None = None,
    ) -> Self:
        """Plan a model's inputs. `given` has arrays or paths, and "" names the only input."""
        chosen = {_spec(model, name, "--shape"): tuple(s) for name, s in (shapes or {}).items()}
        for spec, shape in chosen.items():
            _check_shape(model, spec, shape, "--shape")
        feeds: dict[str, Array] = {}
        for name, value in (given or {}).items():
            feeds |= _own_inputs(model, name, value, chosen)
        return cls(model, seed, {spec.name: shape for spec, shape in chosen.items()}, feeds)

    @property
    def has_cache(self) -> bool:
        return any(Axis.PAST in spec.axes for spec in self.model.inputs)

    def freed(self) -> Self:
        """Return the plan without whatever fixes the size of a free axis."""
        fixed = {spec.name for spec in self.model.inputs if None not in (spec.shape or ())}
        shapes = {name: shape for name, shape in self.shapes.items() if name in fixed}
        given = {name: x for name, x in self.given.items() if name in fixed}
        return replace(self, shapes=shapes, given=given)

    def feeds(self, recipe: Recipe = Recipe()) -> dict[str, Array]:  # noqa: B008 - it is frozen
        model, stated = self.model, {name: x.shape for name, x in self.given.items()}
        stated = {**self.shapes, **stated}
        is_usual = recipe in (Recipe(), Recipe(signed=False))
        shapes = model.input_shapes(stated, usual=is_usual) or shapes_for(model, stated, recipe)
        for spec in model.inputs:
            if spec.dtype not in DTYPES:
                raise UsageError(
                    f"{model.label}: the input {spec.name!r} has the dtype {spec.dtype}"
                )
            _check_shape(model, spec, shapes[spec.name], "the shape")
        return {
            spec.name: self.given[spec.name]
            if spec.name in self.given
            else default_values(model, index, shapes, recipe, self.seed)
            for index, spec in enumerate(model.inputs)
        }


def describe_shapes(feeds: Tensors) -> str:
    return named_shapes({name: x.shape for name, x in feeds.items()})


def zeros_like(feeds: Tensors) -> dict[str, Array]:
    """Return the zeros that an app warms up with. A scalar among other inputs keeps its value."""
    settings = any(x.size > 1 for x in feeds.values())
    return {
        name: x if x.dtype == object or (settings and x.size == 1) else np.zeros_like(x)
        for name, x in feeds.items()
    }


def another(feeds: Tensors) -> dict[str, Array]:
    """Return the inputs with their values reordered, which keeps them valid."""
    return {
        name: np.roll(x.ravel()[::-1], x.size // 3).reshape(x.shape) for name, x in feeds.items()
    }


def _spec(model: Model, name: str, flag: str) -> InputSpec:
    names = [spec.name for spec in model.inputs]
    for spec in model.inputs:
        if name in (spec.name, *spec.aliases) or (not name and len(names) == 1):
            return spec
    if not name:
        raise UsageError(f"{model.label}: {flag} needs NAME= first; it takes {', '.join(names)}")
    raise UsageError(f"{model.label}: {flag}: {unknown('input', name, names)}")


def fits(spec: InputSpec, shape: Shape) -> bool:
    return spec.shape is None or (
        len(shape) == len(spec.shape)
        and all(want in (None, have) for want, have in zip(spec.shape, shape, strict=True))
    )


def _check_shape(model: Model, spec: InputSpec, shape: Shape, what: str) -> None:
    where = f"{model.label}: {what} {list(shape)} for the input {spec.name!r}"
    if not fits(spec, shape):
        declared = ", ".join("any" if size is None else str(size) for size in spec.shape or ())
        raise UsageError(f"{where} doesn't fit; it takes [{declared}]")
    if min(shape, default=0) < 0:
        raise UsageError(f"{where} has a size below 0")
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_INPUT_ELEMENTS:
        raise UsageError(f"{where} is past the limit of {MAX_INPUT_ELEMENTS:,} elements")


def _own_inputs(
    model: Model, name: str, value: Any, chosen: Mapping[InputSpec, Shape]
) -> dict[str, Array]:
    origin = str(value) if isinstance(value, str | Path) else "the array"
    if not isinstance(value, str | Path):
        arrays = as_inputs({name: value})
    elif is_image(Path(value)):
        spec = _spec(model, name, "--input")
        arrays = {name: _picture(spec, Path(value), chosen.get(spec) or _open_shape(spec))}
    else:
        arrays = read_arrays(Path(value))
        if len(arrays) == 1 and (name or len(model.inputs) == 1):
            arrays = {name: next(iter(arrays.values()))}
        elif name:
            spec = _spec(model, name, "--input")
            if not (key := next((k for k in (spec.name, *spec.aliases) if k in arrays), None)):
                raise UsageError(f"{origin}: {unknown('array', name, arrays)}")
            arrays = {name: arrays[key]}
    feeds = {}
    for key, array in arrays.items():
        spec = _spec(model, key, "--input")
        if not fits(spec, array.shape) and fits(spec, (1, *array.shape)):
            array = array[None]
        _check_shape(model, spec, array.shape, f"{origin} of shape")
        if chosen.get(spec, array.shape) != array.shape:
            raise UsageError(
                f"{origin}: its shape is {list(array.shape)}; drop --shape, or match it"
            )
        feeds[spec.name] = _converted(origin, array, spec)
    return feeds


def _converted(origin: str, array: Array, spec: InputSpec) -> Array:
    given = dtype_of(array)
    wanted = DTYPES.get(spec.dtype, given)
    if given.is_string == wanted.is_string and (wanted.is_complex or not given.is_complex):
        with np.errstate(all="ignore"):
            converted = array.astype(wanted.numpy, order="C")
        if wanted.is_inexact and (overflows := np.isinf(converted) & np.isfinite(array)).any():
            raise UsageError(
                f"{origin}: {array[overflows][0]:g} overflows {spec.name!r}, which takes "
                f"{spec.dtype}; scale the values down"
            )
        if wanted.is_inexact or np.array_equal(converted, array):
            return converted
    raise UsageError(
        f"{origin}: its {array.dtype} values don't fit {spec.name!r}, which takes {spec.dtype}"
    )


def _open_shape(spec: InputSpec) -> list[int | None]:
    """Return an input's shape, with the number of colour channels if the graph tells that."""
    shape = list(spec.shape or (1, None, None, 3))
    if (axis := spec.channel_axis) is not None:
        shape[axis] = known_sizes(spec)[axis]
    return shape


def _picture(spec: InputSpec, path: Path, shape: Sequence[int | None]) -> Array:
    """Read a picture: from 0 to 255 for an integer input, and from 0 to 1 for a float one."""
    axis = colours_of(spec, shape)
    if axis is None and len(shape) == 3 and shape[0] == 1:
        axis = 0
    if axis is None:
        raise UsageError(
            f"{path}: a picture, but the input {spec.name!r} isn't shaped like one; "
            "give its --shape, or save an .npy"
        )
    first = axis == len(shape) - 3
    height, width = shape[-2:] if first else shape[-3:-1]
    pixels = read_image(path, height, width, shape[axis] or 3)
    pixels = pixels.transpose(2, 0, 1) if first else pixels
    pixels = np.repeat(pixels[None], shape[0] or 1, 0) if len(shape) == 4 else pixels
    return pixels / np.float32(255) if "float" in spec.dtype else pixels
