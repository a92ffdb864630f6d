"""A model's inputs: seeded ones that suit its shapes, or the user's own."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..core.dtypes import DTYPES, dtype_of
from ..core.errors import UsageError, unknown
from ..core.tensors import MAX_RANK, Array, Shape, as_tensor
from .input_files import MAX_INPUT_ELEMENTS, is_image, read_arrays, read_image
from .model import InputSpec, Model, Tensors
from .onnx.inputs import tied_shapes

IMAGE_SIDE = 128  # for an image of any size
FREE_SIZE = 8  # for any other free axis but the first


def make_inputs(
    model: Model,
    seed: int = 0,
    shapes: Mapping[str, Sequence[int]] | None = None,
    given: Mapping[str, Any] | None = None,
) -> dict[str, Array]:
    """`given` holds arrays or paths. In both mappings "" stands for the model's only input."""
    chosen = {_spec(model, name, "--shape"): tuple(shape) for name, shape in (shapes or {}).items()}
    for spec, shape in chosen.items():
        _check_shape(model, spec, shape, "--shape")
    feeds: dict[str, Array] = {}
    for name, value in (given or {}).items():
        feeds |= _own_inputs(model, name, value, chosen)
    stated = {s.name: shape for s, shape in chosen.items()} | {n: x.shape for n, x in feeds.items()}
    for port, shape in tied_shapes(model, stated, _default_shape).items():
        _check_shape(model, port, chosen.setdefault(port, shape), "the shape")
        if port.is_mask and port.name not in feeds:
            feeds[port.name] = port.mask(shape)
    for index, spec in enumerate(model.inputs):
        if spec.dtype not in DTYPES:
            raise UsageError(f"{model.label}: the input {spec.name!r} has the dtype {spec.dtype}")
        if spec.name not in feeds:
            shape = chosen.get(spec, _default_shape(spec))
            _check_shape(model, spec, shape, "the shape")
            rng = np.random.default_rng([abs(seed), index])
            feeds[spec.name] = (
                np.asarray(rng.integers(spec.categories, size=shape), spec.dtype)
                if spec.categories
                else _seeded(rng, spec.dtype, shape)
            )
    return {spec.name: feeds[spec.name] for spec in model.inputs}


def zeros_like(feeds: Tensors) -> dict[str, Array]:
    """What an app warms up with. A lone number among other inputs is a setting, and stays."""
    settings = any(x.size > 1 for x in feeds.values())
    return {
        name: x if x.dtype == object or (settings and x.size == 1) else np.zeros_like(x)
        for name, x in feeds.items()
    }


def another(feeds: Tensors) -> dict[str, Array]:
    """The same values in other places, which are as valid as the first whatever they mean."""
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


def _fits(spec: InputSpec, shape: Shape) -> bool:
    return spec.shape is None or (
        len(shape) == len(spec.shape)
        and all(want in (None, have) for want, have in zip(spec.shape, shape, strict=True))
    )


def _check_shape(model: Model, spec: InputSpec, shape: Shape, what: str) -> None:
    where = f"{model.label}: {what} {list(shape)} for the input {spec.name!r}"
    if not _fits(spec, shape):
        declared = ", ".join("any" if size is None else str(size) for size in spec.shape or ())
        raise UsageError(f"{where} doesn't fit; it takes [{declared}]")
    if min(shape, default=1) < 1:
        raise UsageError(f"{where} has a size below 1")
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_INPUT_ELEMENTS:
        raise UsageError(f"{where} is past the limit of {MAX_INPUT_ELEMENTS:,} elements")


def _channel_axis(shape: Sequence[int | None]) -> int | None:
    """Where the colours are, if this is the shape of an image or a batch of them."""
    if len(shape) in (3, 4) and shape[-1] in (1, 3, 4):
        return len(shape) - 1
    return 1 if len(shape) == 4 and shape[1] in (1, 3) else None


def _known_sizes(spec: InputSpec) -> Sequence[int | None]:
    if spec.shape is None:
        return spec.suggested or ()
    if spec.suggested is None or len(spec.suggested) != len(spec.shape):
        return spec.shape
    return [size or other for size, other in zip(spec.shape, spec.suggested, strict=True)]


def _default_shape(spec: InputSpec) -> Shape:
    sizes = _known_sizes(spec)
    free = FREE_SIZE if _channel_axis(sizes) is None else IMAGE_SIDE
    batched = len(sizes) != 3 or _channel_axis(sizes) is None or sizes[1] is not None
    return tuple(size or (1 if batched and not axis else free) for axis, size in enumerate(sizes))


def _seeded(rng: np.random.Generator, dtype: str, shape: Shape) -> Array:
    row, channels = DTYPES[dtype], _channel_axis(shape)
    if dtype == "string":
        return as_tensor(rng.choice(["a cat", "two dogs", "café", "the sea"], shape))
    if channels is not None and row.is_real:
        # Waves with grain on top, since noise alone averages out in a network's first layers.
        grids = np.indices(shape, np.float32, sparse=True)
        picture = rng.random(shape, np.float32) * 0.4
        for _ in range(3):
            phase = sum(g * rng.uniform(-20, 20) / n for g, n in zip(grids, shape, strict=True))
            picture += 0.1 + 0.1 * np.sin(phase + rng.uniform(0, 6))
        return np.asarray(picture if row.is_float else picture * 255, row.numpy)
    if row.is_integer or row.is_bool:  # 0 and 1 are valid as tokens, masks and indices alike
        return np.asarray(
            rng.integers(2, size=shape) if math.prod(shape) > 1 else np.ones(shape), dtype
        )
    return np.asarray(rng.random(shape) if math.prod(shape) > 1 else np.full(shape, 0.5), dtype)


def _own_inputs(
    model: Model, name: str, value: Any, chosen: Mapping[InputSpec, Shape]
) -> dict[str, Array]:
    origin = str(value) if isinstance(value, str | Path) else "the array"
    if not isinstance(value, str | Path):
        arrays = {name: as_tensor(value)}
    elif is_image(Path(value)):
        spec = _spec(model, name, "--input")
        arrays = {name: _picture(spec, Path(value), chosen.get(spec) or spec.shape)}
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
        if not _fits(spec, array.shape) and _fits(spec, (1, *array.shape)):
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
        if wanted.is_inexact or np.array_equal(converted, array):
            return converted
    raise UsageError(
        f"{origin}: its {array.dtype} values don't fit {spec.name!r}, which takes {spec.dtype}"
    )


def _picture(spec: InputSpec, path: Path, shape: Sequence[int | None] | None) -> Array:
    """Pixels from 0 to 255 for an integer input, from 0 to 1 for a float one."""
    shape = shape or (1, None, None, 3)
    if (axis := _channel_axis(shape)) is None:
        raise UsageError(f"{path}: a picture, but the input {spec.name!r} isn't shaped like one")
    height, width = shape[2:] if axis == 1 else shape[-3:-1]
    pixels = read_image(path, height, width, shape[axis] or 3)
    pixels = pixels.transpose(2, 0, 1) if axis == 1 else pixels
    pixels = np.repeat(pixels[None], shape[0] or 1, 0) if len(shape) == 4 else pixels
    return pixels / np.float32(255) if spec.dtype.startswith("float") else pixels
