"""Correct backends that differ from each other in the ways that real ones may."""

import numpy as np
from plain import FUNCTIONS, Array, F, Plain
from plain_onnx import InBfloat16, PlainOnnx, TensorCores, Textbook

ULP = 2.0**-23


class Sequential(Plain):
    """One running sum, the order with the largest error."""

    def total(self, terms: Array) -> Array:
        start = np.zeros((*terms.shape[:-1], 1), terms.dtype)
        return np.concatenate([start, terms], -1).cumsum(-1, terms.dtype)[..., -1]


class Sorted(Sequential):
    """Negative terms first, so that partial sums grow as large as they can."""

    def total(self, terms: Array) -> Array:
        return super().total(np.sort(terms, -1))


class Lanes(Sequential):
    """Eight running sums from the far end, as a vector unit keeps them."""

    def total(self, terms: Array) -> Array:
        add = super().total
        return add(np.stack([add(terms[..., ::-1][..., lane::8]) for lane in range(8)], -1))


class Fused(Plain):
    """Fused multiply-add: a product is not rounded before it is added."""

    def dot(self, a: Array, b: Array) -> Array:
        if a.dtype != F or a.shape[-1] > 300:  # the loop is too slow for longer sums
            return super().dot(a, b)
        products = a.astype(np.float64) * b
        total = np.zeros(products.shape[:-1], F)
        for index in range(products.shape[-1]):
            total = (total + products[..., index]).astype(F)
        return total


class Double(Plain):
    """Accumulates in float64, as JavaScript does."""

    def total(self, terms: Array) -> Array:
        wide = np.float64 if terms.dtype == F else terms.dtype
        return np.asarray(terms.sum(-1, dtype=wide)).astype(terms.dtype)


class Flushing(Plain):
    """Takes subnormal inputs and results for zero."""

    def run(self, op, inputs, attrs):
        def flushed(x: Array) -> Array:
            return np.where(np.abs(x) < np.finfo(F).tiny, x * 0, x) if x.dtype == F else x

        outputs = super().run(op, {name: flushed(x) for name, x in inputs.items()}, attrs)
        return [flushed(output) for output in outputs]


def _furthest(true: Array, allowed: Array) -> Array:
    """The float32 that is furthest from `true` within `allowed`, on a side that varies."""
    side = np.where(true.astype(F).view(np.int32) % 2, 1, -1)
    far = (true + side * allowed).astype(F)
    within = np.where(np.abs(far - true) > allowed, np.nextafter(far, true.astype(F)), far)
    usable = np.isfinite(true.astype(F)) & np.isfinite(within) & (np.abs(true) > 1e-37)
    return np.where(usable, within, true.astype(F))


class AtLibraryLimit(Sequential):
    """Every function and division is as wrong as the `library` model allows."""

    def allowed(self, name: str, size: Array) -> Array:
        return 2.0**-20 * (size + (name not in ("Exp", "Log")))

    def function(self, name: str, x: Array) -> Array:
        true = np.asarray(FUNCTIONS[name](x.astype(np.float64)))
        return _furthest(true, self.allowed(name, np.abs(true)))

    def divide(self, a: Array, b: Array) -> Array:
        true = np.asarray(a.astype(np.float64) / b)
        return _furthest(true, 2.5 * ULP * np.abs(true))


class AtOpenclLimit(AtLibraryLimit):
    """Every function is off by as many ULP as the OpenCL C specification allows."""

    numeric_model = "opencl"

    def allowed(self, name: str, size: Array) -> Array:
        ulps = {"Exp": 3, "Log": 3, "Sqrt": 3, "Sin": 4, "Cos": 4, "Tanh": 5, "Erf": 16}
        return ulps.get(name, 4) * np.spacing(size.astype(F)).astype(np.float64)


class LastOfTies(Plain):
    """ArgMax picks the last of equal maxima."""

    def ops(self) -> set[str]:
        return {"ArgMax"}

    def run(self, op, inputs, attrs):
        x, axis = inputs["x"], attrs["axis"]
        return [np.asarray(x.shape[axis] - 1 - np.flip(x, axis).argmax(axis), np.int32)]


CORRECT = (Plain, Sequential, Sorted, Lanes, Fused, Double, Flushing)
CORRECT += (AtLibraryLimit, AtOpenclLimit, LastOfTies)
CORRECT += (PlainOnnx, Textbook, TensorCores, InBfloat16)
