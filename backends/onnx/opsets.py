"""A call of an `onnx.*` op, which follows opset 23, as a node of an older or a newer opset."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, defs, helper

from ...core import Array, dtype_of
from ...models.onnx import microsoft

OLDEST, REGISTERED = 11, 23

Inputs = dict[str, Array]
Attrs = dict[str, Any]

_ONCE_ATTRIBUTES = ("axes", "split", "ratio")
_NOTHING = np.zeros(0, np.float32)
_FLATTENING = ("Softmax", "LogSoftmax", "Hardmax")  # before opset 13
# Values of attributes, by the opset that brought each.
_NEWER_VALUES = {
    ("mode", "wrap"): 19,
    ("reduction", "max"): 18,
    ("reduction", "min"): 18,
    ("coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}


@cache
def schemas() -> dict[str, defs.OpSchema]:
    """The standard ops at REGISTERED or their first opset, and ONNX Runtime's own, by name."""
    every = (schema for schema in defs.get_all_schemas_with_history() if not schema.domain)
    first = {
        schema.name: schema.since_version
        for schema in sorted(every, key=lambda s: -s.since_version)
    }
    present = (defs.get_schema(name, max(since, REGISTERED)) for name, since in first.items())
    standard = {f"onnx.{schema.name}": schema for schema in present if not schema.deprecated}
    return standard | microsoft.SCHEMAS


def newest_schema(op: str) -> defs.OpSchema:
    return schema_at(op, defs.onnx_opset_version())


@cache
def schema_at(op: str, opset: int) -> defs.OpSchema:
    return microsoft.SCHEMAS.get(op) or defs.get_schema(schemas()[op].name, opset)


@cache
def versions(op: str, newest: int) -> tuple[int, ...]:
    """Return the oldest opset with each version of the op, which the most runtimes can load."""
    if op in microsoft.SCHEMAS:  # one version, which goes with any standard opset
        return (min(newest, REGISTERED),)
    name = schemas()[op].name
    present = (schema_at(op, n) for n in range(OLDEST, newest + 1) if defs.has(name, n))
    return tuple(sorted({max(s.since_version, OLDEST) for s in present if not s.deprecated}))


@cache
def exists_at(op: str, opset: int) -> bool:
    exists = op in microsoft.SCHEMAS or defs.has(schemas()[op].name, opset)
    return exists and not schema_at(op, opset).deprecated


@cache
def _reference_opset(op: str) -> int:
    """Return the opset whose form of an op the reference has."""
    return max(schemas()[op].since_version, REGISTERED)


def usual_version(op: str, newest: int) -> int:
    """Return the reference's version of an op, or else the newest that the runtime loads."""
    return versions(op, min(newest, _reference_opset(op)))[-1]


class _Version(NamedTuple):
    """What a schema says, which is slow to ask it."""

    name: str
    since: int
    inputs: list[str]
    defaults: dict[str, Any]
    types: list[frozenset[str]]  # of each input, and then of the first output


@cache
def _version(op: str, opset: int) -> _Version:
    schema = schema_at(op, opset)
    defaults = {name: default_of(declared) for name, declared in schema.attributes.items()}
    types = [frozenset(x.types) for x in (*schema.inputs, schema.outputs[0])]
    return _Version(
        schema.name, schema.since_version, [x.name for x in schema.inputs], defaults, types
    )


@cache
def _type_name(dtype: np.dtype[Any]) -> str:
    code = helper.np_dtype_to_tensor_dtype(dtype)
    return f"tensor({TensorProto.DataType.Name(code).lower()})"


def is_too_new_for(
    op: str, opset: int, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
) -> bool:
    """Say whether a call has a dtype, an input or a setting that only a later opset has."""
    if op in microsoft.SCHEMAS:
        return False
    own, usual = _version(op, opset), _version(op, _reference_opset(op))
    newest = _version(op, defs.onnx_opset_version())
    if not attrs.keys() <= {*own.defaults, *usual.defaults, "outputs"}:
        return True
    if own.since == newest.since:
        return False
    if attrs.get("outputs", 0) > schema_at(op, max(opset, usual.since)).max_output:
        return True
    dtypes = {
        place: inputs[name].dtype for place, name in enumerate(newest.inputs) if name in inputs
    }
    dtypes = dtypes or {0: next(iter(inputs.values())).dtype}
    if max(dtypes) >= max(len(own.inputs), len(usual.inputs)):
        return True
    if usual.name == "Mod" and opset < 28 and not attrs["fmod"]:
        return dtype_of(inputs["A"]).is_float
    if code := attrs.get("to") or attrs.get("output_dtype"):
        dtypes[-1] = helper.tensor_dtype_to_np_dtype(code)
    typed = ((at, _type_name(x)) for at, x in dtypes.items() if at < len(own.inputs))
    return any(name not in own.types[at] and name in newest.types[at] for at, name in typed)


def at_opset(
    op: str, opset: int, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
) -> tuple[Inputs, Attrs] | None:
    """Return the call as that opset writes it; None if it can't. Its dtypes aren't checked.

    The inputs keep the names that they have in the call, and so their places.
    """
    tensors, given = dict(inputs), {n: v for n, v in attrs.items() if v is not None}
    usual, older = _version(op, _reference_opset(op)), _version(op, opset)
    if usual.name == "HammingWindow" and opset >= 29:  # which changed the defaults
        given = {"alpha": 25 / 46, "beta": 21 / 46} | given
    if older.since >= usual.since:
        return tensors, given
    if not _keeps_its_meaning(usual.name, opset, tensors, given):
        return None
    declared = older.defaults
    if usual.name == "DFT" and opset < 20:
        given["axis"] = int(tensors.pop("axis", np.array(-2)).item()) % tensors["input"].ndim
    elif usual.name == "GridSample" and opset < 20 and given["mode"] != "nearest":
        given["mode"] = f"bi{given['mode']}"
    elif usual.name == "RoiAlign" and opset < 16:
        del given["coordinate_transformation_mode"]
    for name in usual.inputs[len(older.inputs) :]:
        if (tensor := tensors.pop(name, None)) is not None:
            if name not in _ONCE_ATTRIBUTES or name not in declared or not tensor.size:
                return None
            given[name] = tensor.tolist()
    for name in given.keys() - declared.keys() - {"outputs", "num_outputs"}:
        if given.pop(name) != usual.defaults[name]:
            return None
    if usual.name == "Resize" and opset < 13:  # these two were required
        tensors = {"X": tensors["X"], "roi": _NOTHING, "scales": _NOTHING} | tensors
    return tensors, given


def default_of(attribute: defs.OpSchema.Attribute) -> Any:
    if not attribute.default_value.name:
        return None
    value = helper.get_attribute_value(attribute.default_value)
    return value.decode() if isinstance(value, bytes) else value


def _keeps_its_meaning(name: str, opset: int, inputs: Inputs, attrs: Attrs) -> bool:
    first = next(iter(inputs.values()))
    if any(attrs.get(key) == value and opset < n for (key, value), n in _NEWER_VALUES.items()):
        return False
    if name in _FLATTENING and opset < 13:
        return bool(attrs["axis"] % first.ndim == first.ndim - 1)
    if name == "Split" and opset < 18 and "split" not in inputs:
        return not first.shape[attrs["axis"]] % attrs["num_outputs"]
    if name in ("QuantizeLinear", "DequantizeLinear") and opset < 13:
        return all(not x.ndim for x in list(inputs.values())[1:])
    if name == "GridSample" and opset < 20:
        return first.ndim == 4
    if name == "RoiAlign" and opset < 16:
        return bool(attrs["coordinate_transformation_mode"] == "output_half_pixel")
    if name == "Dropout" and opset < 12:
        return bool(attrs["outputs"] == 1)  # the mask of a call that drops nothing was unstated
    if name.startswith("Reduce") and opset < 18:
        return bool(first.size)  # the result for no elements was first stated there
    return True
