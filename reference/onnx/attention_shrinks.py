"""Moves that simplify a case of any attention op, where several inputs must change together."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...core import Array, Case

_PASTS = ("past", "past_key", "past_value")
_MASKS = ("attn_mask", "attention_bias", "mask_index", "key_padding_mask")
_ROTATION = ("cos_cache", "sin_cache", "position_ids")


def attention_shrinks(case: Case) -> Iterator[Case]:
    yield from (_one_head(case, size) for size in (1, 8, 16))  # some runtimes refuse the smaller
    if any(name in case.inputs for name in _PASTS):
        yield _without_past(case)
    if "cos_cache" in case.inputs:
        yield _without(case, _ROTATION).with_attrs({"do_rotary": 0, "rotary_interleaved": 0})


def _without(case: Case, names: tuple[str, ...]) -> Case:
    return replace(case, inputs={name: x for name, x in case.inputs.items() if name not in names})


def _one_head(case: Case, size: int) -> Case:
    def cut(name: str, x: Array) -> Array:
        if name in ("weights", "bias") or (name == "query" and "key" not in case.inputs):
            return x[..., : 3 * size]  # queries, keys and values side by side
        if name in ("attn_mask", "attention_bias"):
            return x[..., :1, :, :] if x.ndim > 2 else x
        if name in ("cos_cache", "sin_cache"):
            return x[:, : size // 2]
        if name in ("Q", "K", "V", "query", "key", "value", *_PASTS):
            return x[..., :1, :, :size] if x.ndim > 3 else x[..., :size]
        return x

    attrs = {name: 1 for name, value in case.attrs.items() if name.endswith("heads") and value}
    unstated = {"qkv_hidden_sizes": None} if "qkv_hidden_sizes" in case.attrs else {}
    inputs = {name: cut(name, x) for name, x in case.inputs.items()}
    return case.with_inputs(inputs).with_attrs(attrs | unstated)


def _without_past(case: Case) -> Case:
    inputs = case.inputs
    new = next(inputs[name] for name in ("K", "key", "query", "input") if name in inputs).shape[-2]
    changed = {n: x[..., -new:] for n, x in inputs.items() if n in _MASKS and x.ndim > 1}
    for name, value in (("seqlens_k", new - 1), ("total_sequence_length", new)):
        if name in inputs:
            changed[name] = np.full_like(inputs[name], value)
    return _without(case.with_inputs(changed), _PASTS)
