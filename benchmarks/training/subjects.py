"""Each training kernel with its plain reference, its shapes and its faults."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import fused
import torch
from torch.nn import functional

from kernelproof import Values


def rms_norm(x, weight):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + fused.EPSILON) * weight


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, weight.shape, weight, bias, fused.EPSILON)


def softmax(x):
    return torch.softmax(x, -1)


def cross_entropy(logits, labels):
    return functional.cross_entropy(logits, labels)


def rotary(x, positions):
    angles = positions[:, None] * fused.frequencies(x.shape[-1] // 2)
    cos, sin = angles.cos()[:, None].to(x.dtype), angles.sin()[:, None].to(x.dtype)
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


def product(a, b):
    return a @ b


def attention(q, k, v):
    return torch.softmax(q @ k.mT / math.sqrt(q.shape[-1]), -1) @ v


def embedding(weight, ids):
    return functional.embedding(ids, weight)


def swiglu(gate, up):
    return functional.silu(gate) * up


@dataclass(frozen=True)
class Subject:
    build: Callable[..., Any]
    reference: Callable[..., Any]
    shapes: Mapping[str, str]
    forward_faults: tuple[str, ...] = ()
    backward_faults: tuple[str, ...] = ()
    values: Mapping[str, Values] = field(default_factory=dict)


ROWS = {"x": "rows width"}
SUBJECTS = (
    Subject(
        *(fused.rms_norm, rms_norm, ROWS | {"weight": "width"}),
        ("epsilon outside the root", "row stride ignored"),
        ("upstream gradient's strides ignored", "dweight summed in 16 bits"),
    ),
    Subject(
        *(fused.layer_norm, layer_norm, ROWS | {"weight": "width", "bias": "width"}),
        ("variance in one pass",),
        ("means over the padded width", "dbias misses the last tile"),
    ),
    Subject(
        *(fused.softmax, softmax, ROWS),
        ("maximum starts at zero",),
        ("backward sums 4,096 columns",),
    ),
    Subject(
        *(fused.cross_entropy, cross_entropy, {"logits": "rows vocab", "labels": "int64: rows"}),
        ("label on a chunk's edge missed", "ignored rows counted"),
        ("ignored rows get a gradient", "upstream gradient taken for 1"),
        {"labels": Values(0, "vocab", also=[fused.IGNORED])},
    ),
    Subject(
        *(fused.rotary, rotary, {"x": "tokens heads 2*half", "positions": "int64: tokens"}),
        ("positions taken for consecutive", "angles in 16 bits"),
        ("positions saved as int16",),
        {"positions": Values(0, 65_536)},
    ),
    Subject(
        *(fused.split_k_product, product, {"a": "m k", "b": "k n"}),
        ("remainder of the split dropped", "partial products stored in 16 bits"),
        ("saved input's strides ignored",),
    ),
    Subject(
        *(fused.flash_attention, attention, {"q": "h m d", "k": "h n d", "v": "h n d"}),
        ("output not rescaled", "last tile's padding unmasked"),
        ("dk keeps the last tile of queries",),
    ),
    Subject(
        *(fused.embedding, embedding, {"weight": "vocab width", "ids": "int64: tokens"}),
        ("ids read as int16",),
        ("repeated ids overwrite", "repeated ids add up in 16 bits"),
        {"ids": Values(0, "vocab")},
    ),
    Subject(
        *(fused.swiglu, swiglu, {"gate": "rows width", "up": "rows width"}),
        backward_faults=("slope overflows for a closed gate",),
    ),
)
