"""Whether a decoder gives, one token at a time, what it gives in one pass.

Each of the backend's steps is held to the reference. So this asks only of the reference, and what
it finds is a fault of the model, on any backend.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kernelproof.core import Array, Tensors
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import LIBRARY
from kernelproof.core.results import OF_THE_MODEL, Finding
from kernelproof.harness.workers.model_tasks import Continued
from kernelproof.models.decoder import Decoding
from kernelproof.reference.machine import NeedsBackend
from kernelproof.reference.op import Kind
from kernelproof.reference.oracle.envelope import Envelope
from kernelproof.reference.registry import is_kind

from ..runs.runs import PROMPT_LENGTH
from ..trace.case import ModelCase
from ..trace.opinions import OpaqueFailed


def stepping_fault(prompt: ModelCase, decoding: Decoding) -> Finding | None:
    """Return how a step after the prompt differs from one pass over all those tokens."""
    trace, stop = prompt.trace, PROMPT_LENGTH + 1
    # A scale that is taken from the values depends on which tokens are there.
    is_dynamic = any(is_kind(op, Kind.CALIBRATES) for op in trace.nodes_by_op)
    is_dynamic |= any("Dynamic" in op for op, _ in trace.run.opaque.values())
    if is_dynamic or not decoding.is_understood:
        return None
    step = Continued(decoding.feeds(PROMPT_LENGTH, stop), decoding.caches)
    whole = replace(prompt, feeds=decoding.feeds(0, stop))
    with suppress(UsageError, OpaqueFailed, NeedsBackend):
        want, last = whole.trace.outputs, prompt.reference(step.after(trace.outputs))
        got = dict(_joined(want, trace.outputs, last)) if last else {}
        # In running order, the first cache that differs tells the layer.
        for wire in (wire for wire in prompt.model.wiring() if wire.name in got):
            if Envelope.roughly(want).compare(got, only=wire.name).mismatch and (
                mismatch := whole.envelope(LIBRARY).compare(got, only=wire.name).mismatch
            ):
                told = f"in the model itself, a step differs from one pass: {mismatch.message}"
                return Finding("state", None, told, wire.node, symptom=OF_THE_MODEL)
    return None


def _joined(want: Tensors, prompt: Tensors, step: Tensors) -> Iterator[tuple[str, Array]]:
    """Yield each output of the two runs together, if it has the shape that one pass gives it."""
    for name, x in want.items():
        first, last = prompt[name], step[name]
        if last.shape == x.shape:
            yield name, last
        elif first.ndim == last.ndim == x.ndim:
            for axis in (axis for axis in range(x.ndim) if last.shape[axis] != x.shape[axis]):
                with suppress(ValueError):
                    if (both := np.concatenate([first, last], axis)).shape == x.shape:
                        yield name, both
