"""Seeded values that suit what an input holds."""

import math
from collections.abc import Mapping

import numpy as np

from ..core import DTYPES, Array, Shape, as_tensor, dtype_of
from .model import Axis, Content, InputSpec, Model
from .sizes import Recipe, axes_of, colours_of

SAMPLE_RATE = 16_000


def default_values(
    model: Model, index: int, shapes: Mapping[str, Shape], recipe: Recipe, seed: int
) -> Array:
    """Return the values of the model's input at `index`. `shapes` are those of all its inputs."""
    spec, rng = model.inputs[index], np.random.default_rng([abs(seed), index])
    shape, row = shapes[spec.name], DTYPES[spec.dtype]
    if row.is_string:
        return as_tensor(rng.choice(["a cat", "two dogs", "café", "the sea"], shape))
    if (example := spec.example) is not None and _is_telling(example):
        return (
            example
            if example.shape == shape and not seed
            else np.asarray(rng.choice(example.ravel(), shape))
        )
    if (meant := _meant(model, spec, shapes, rng)) is not None:
        return np.array(np.broadcast_to(meant, shape), row.numpy)
    if colours_of(spec, shape) is not None and row.is_real and all(shape):
        picture = _picture(rng, shape)
        return np.asarray(picture if row.is_float else picture * min(255, row.largest), row.numpy)
    if math.prod(shape) == 1:
        return np.full(shape, 0.5 if row.is_inexact else 1, row.numpy)
    if row.is_inexact:
        return np.asarray(rng.uniform(-1 if recipe.signed else 0, 1, shape), row.numpy)
    if row.numpy.itemsize == 1 and row.is_integer:  # a quantised tensor
        lowest = row.lowest if recipe.signed else 0
        return np.asarray(rng.integers(int(lowest), int(row.largest) + 1, shape), row.numpy)
    return np.asarray(rng.integers(2, size=shape), row.numpy)  # valid as tokens, masks and indices


def _is_telling(example: Array) -> bool:
    """Say whether an example has values to go by, unlike `torch.zeros` and `torch.empty`."""
    if not dtype_of(example).is_float or example.size < 2:
        return bool(example.size)
    wide = example.astype(np.float64)
    return bool(wide.min() < wide.max()) and not np.any((wide != 0) & (np.abs(wide) < 1e-37))


def _meant(
    model: Model, spec: InputSpec, shapes: Mapping[str, Shape], rng: np.random.Generator
) -> Array | int | None:
    shape, past = shapes[spec.name], _first_size(model, shapes, Axis.PAST) or 0
    match spec.content:
        case Content.MASK if shape:  # of sequences whose last quarter, or last token, is padding
            new = shape[-1] - past if shape[-1] > past else shape[-1]
            return np.arange(shape[-1]) < shape[-1] - max(new // 4, int(new > 1))
        case Content.MASK | Content.FULL_MASK:
            return 1
        case Content.POSITIONS if shape:
            return np.minimum(past + np.arange(shape[-1]), (spec.categories or 2**31) - 1)
        case Content.LENGTHS:
            return _first_size(model, shapes, Axis.LENGTH, Axis.SAMPLES) or 1
        case Content.SAMPLE_RATE:
            return SAMPLE_RATE
        case Content.USES_CACHE:
            return past > 0
        case Content.FACTORS:
            return 1 if math.prod(shape) == 1 else rng.uniform(0.6, 1, shape)
    return rng.integers(spec.categories, size=shape) if spec.categories else None


def _first_size(model: Model, shapes: Mapping[str, Shape], *meanings: Axis) -> int | None:
    """Return the size of the first axis with one of these meanings, a free one if there is any."""
    found = [
        (declared is not None, size)
        for spec in model.inputs
        for axis, declared, size in zip(
            axes_of(spec), spec.shape or (), shapes[spec.name], strict=False
        )
        if axis in meanings
    ]
    return min(found, key=lambda each: each[0])[1] if found else None


def _picture(rng: np.random.Generator, shape: Shape) -> Array:
    """Return waves with grain on top, as noise alone averages out in a network's first layers."""
    grids = np.indices(shape, np.float32, sparse=True)
    picture = rng.random(shape, np.float32) * 0.4
    for _ in range(3):
        phase = sum(g * rng.uniform(-20, 20) / n for g, n in zip(grids, shape, strict=True))
        picture += 0.1 + 0.1 * np.sin(phase + rng.uniform(0, 6))
    return picture
