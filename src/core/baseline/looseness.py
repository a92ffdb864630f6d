"""Numeric models as files store them, and whether one allows an answer that another doesn't."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from ..formats.records import number_to_json, read_record
from ..numerics import Accuracy, NumericModel

Stored = Mapping[str, Any]

_NONE = "none"  # TOML has no null
# A field's values, the strictest first. Any change of a field that isn't here counts as looser.
_STRICTEST_FIRST: dict[str, tuple[object, ...]] = {
    **dict.fromkeys(("has_nan", "has_infinity", "has_signed_zero", "full_range"), (True, False)),
    **dict.fromkeys(("fast_convolution", "flushes_float16", "tf32_products"), (False, True)),
    "dynamic_quantization": (_NONE, "fused", "all"),
    "rounding": ("nearest", "either"),
    "accumulator": ("float32", _NONE, "float16"),
    "storage": (_NONE, "float16"),
    "precision": (_NONE, "tf32", "bfloat16"),
}


@dataclass(frozen=True)
class _Bounds:
    """The fields of a stored model that are compared by size."""

    functions: Mapping[str, Accuracy] = field(default_factory=dict)
    other_functions: Accuracy | None = None
    convolution_offset: float = 0


def stored_model(model: NumericModel) -> dict[str, Any]:
    """Return the model's name, and each field that doesn't have its default."""
    return {"name": model.name} | _changed_fields(model, NumericModel(model.name))


def _changed_fields(record: Any, default: Any) -> dict[str, Any]:
    own = {each.name: getattr(record, each.name) for each in fields(record)}
    return {name: _plain(value) for name, value in own.items() if value != getattr(default, name)}


def _plain(value: Any) -> Any:
    if isinstance(value, Accuracy):
        return _changed_fields(value, Accuracy())
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in sorted(value.items())}
    if isinstance(value, bool | int | str):
        return value
    return _NONE if value is None else number_to_json(float(value))


def read_model(data: Any, path: str) -> Stored:
    """Return a stored model as it is, once it is known to be well formed."""
    read_record(_Bounds, data, path)
    return dict(data)


def loosened(old: Stored, new: Stored) -> Iterator[str]:
    """Yield each field or function in which `new` allows more. An absent field has its default."""
    defaults = {name: _plain(value) for name, value in vars(NumericModel("")).items()}
    for name in sorted({*old, *new} - {"name", *vars(_Bounds())}):
        was, now = (model.get(name, defaults.get(name)) for model in (old, new))
        order = _STRICTEST_FIRST.get(name, ())
        if was != now and not (was in order and now in order[: order.index(was)]):
            yield name
    before, after = read_record(_Bounds, old), read_record(_Bounds, new)
    if after.convolution_offset > before.convolution_offset:
        yield "convolution_offset"
    if _allows_more(after.other_functions, before.other_functions):
        yield "other_functions"
    for name in sorted({*before.functions, *after.functions}):
        if _allows_more(*(m.functions.get(name, m.other_functions) for m in (after, before))):
            yield name


def _allows_more(new: Accuracy | None, old: Accuracy | None) -> bool:
    if new is None or old is None:  # an inherited bound is above a stated one for some arguments
        return new != old
    parts = ("ulps", "ulps_per_x", "absolute", "additive")
    return new.domain < old.domain or any(getattr(new, p) > getattr(old, p) for p in parts)
