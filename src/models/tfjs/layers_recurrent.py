"""Recurrent layers, unrolled over their input's steps, and the layers that wrap others."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...reference.machine import Tensor
from ...reference.op import require
from .layer import KINDS, Layer, activate, kind, project
from .ops import Ops


def _gate(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return activate(ops, x, layer.get("recurrent_activation", "hard_sigmoid"))


def _squash(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    return activate(ops, x, layer.get("activation", "tanh"))


def _blend(ops: Ops, share: Tensor, a: Tensor, b: Tensor) -> Tensor:
    rest = ops.binary("Sub", 1, share)
    return ops("Add", ops("Multiply", share, a), ops("Multiply", rest, b))


def _step(ops: Ops, layer: Layer, x: Tensor, states: list[Tensor]) -> list[Tensor]:
    """The next states, of which the first is the output."""
    hidden, recurrent = states[0], layer.weight("recurrent_kernel")
    fed = project(ops, x, layer.weight("kernel"))
    if (bias := layer.optional("bias", "use_bias")) is not None:
        fed = ops("Add", fed, bias)
    if layer.kind == "GRU":
        units = hidden.shape[-1]
        gates, candidate = ops.all("SplitV", recurrent, numOrSizeSplits=[2 * units, units], axis=1)
        *fed_gates, fed_candidate = ops.all("SplitV", fed, numOrSizeSplits=3, axis=1)
        recalled = ops.all("SplitV", project(ops, hidden, gates), numOrSizeSplits=2, axis=1)
        update, reset = (
            _gate(ops, layer, ops("Add", *pair)) for pair in zip(fed_gates, recalled, strict=True)
        )
        new = ops("Add", fed_candidate, project(ops, ops("Multiply", reset, hidden), candidate))
        return [_blend(ops, update, hidden, _squash(ops, layer, new))]
    total = ops("Add", fed, project(ops, hidden, recurrent))
    if layer.kind == "SimpleRNN":
        return [_squash(ops, layer, total)]
    admit, keep, new, emit = ops.all("SplitV", total, numOrSizeSplits=4, axis=1)
    admitted = ops("Multiply", _gate(ops, layer, admit), _squash(ops, layer, new))
    cell = ops("Add", ops("Multiply", _gate(ops, layer, keep), states[1]), admitted)
    return [ops("Multiply", _gate(ops, layer, emit), _squash(ops, layer, cell)), cell]


@kind("SimpleRNN GRU LSTM")
def recurrent(ops: Ops, layer: Layer, x: Tensor, *initial: Tensor) -> list[Tensor]:
    require(not layer.get("reset_after"), "TensorFlow.js has no GRU with reset_after")
    zeros = np.zeros((x.shape[0], layer.get("units")), np.float32)
    states: list[Tensor] = list(initial) or [zeros] * (2 if layer.kind == "LSTM" else 1)
    steps = ops.all("Unpack", x, axis=1)
    masks: list[Any] = [None] * len(steps)
    if layer.mask is not None:
        masks = ops.all(
            "Unpack", ops.view(ops.cast(layer.mask, "float32"), *x.shape[:2], 1), axis=1
        )
    outputs = []
    for step, mask in list(zip(steps, masks, strict=True))[
        :: -1 if layer.get("go_backwards") else 1
    ]:
        new = _step(ops, layer, step, states)
        states = (
            new
            if mask is None
            else [_blend(ops, mask, *pair) for pair in zip(new, states, strict=True)]
        )
        outputs.append(states[0])
    output = ops("Pack", *outputs, axis=1) if layer.get("return_sequences") else outputs[-1]
    return [output, *states] if layer.get("return_state") else [output]


def _wrapped(layer: Layer) -> Layer:
    inner = layer.get("layer")
    return replace(layer, kind=inner["class_name"], config=inner["config"])


@kind("Bidirectional")
def bidirectional(ops: Ops, layer: Layer, x: Tensor, *initial: Tensor) -> list[Tensor]:
    inner, half, results = _wrapped(layer), len(initial) // 2, []
    for way, states in (("forward", initial[:half]), ("backward", initial[half:])):
        backwards = bool(inner.get("go_backwards")) != (way == "backward")
        weights = {name: value for name, value in layer.weights.items() if name.startswith(way)}
        directed = replace(
            inner, config={**inner.config, "go_backwards": backwards}, weights=weights
        )
        results.append(recurrent(ops, directed, x, *states))
    (ahead, *ahead_states), (behind, *behind_states) = results
    if inner.get("return_sequences"):
        behind = ops("Reverse", behind, dims=[1])
    match layer.config.get("merge_mode", "concat"):
        case "concat":
            merged = [ops.concat([ahead, behind], len(ahead.shape) - 1)]
        case "sum":
            merged = [ops("Add", ahead, behind)]
        case "ave":
            merged = [ops.binary("Multiply", 0.5, ops("Add", ahead, behind))]
        case "mul":
            merged = [ops("Multiply", ahead, behind)]
        case _:
            merged = [ahead, behind]
    return [*merged, *ahead_states, *behind_states]


@kind("TimeDistributed")
def time_distributed(ops: Ops, layer: Layer, x: Tensor) -> Tensor:
    inner = replace(_wrapped(layer), mask=None)
    outputs = [KINDS[inner.kind](ops, inner, step) for step in ops.all("Unpack", x, axis=1)]
    return ops("Pack", *(y[0] if isinstance(y, list) else y for y in outputs), axis=1)
