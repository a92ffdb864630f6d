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
from .end_to_end import Evidence


def add_stepping(seen: Evidence, prompt: ModelCase, decoding: Decoding) -> None:
    """Add how a step after the prompt differs from one pass, or why the two weren't compared."""
    trace = prompt.trace
    is_dynamic = any(is_kind(op, Kind.CALIBRATES) for op in trace.nodes_by_op)
    if is_dynamic or any("Dynamic" in op for op, _ in trace.run.opaque.values()):
        obstacle = "it takes a scale from the values"  # and so from which tokens are there
    elif not decoding.is_understood:
        obstacle = "the meaning of an input is unknown"
    else:
        with suppress(UsageError, OpaqueFailed, NeedsBackend):
            seen.findings += filter(None, [_stepping_fault(prompt, decoding)])
            return
        obstacle = "the reference can't run both"
    seen.remarks.append(f"its steps were not compared with one pass, as {obstacle}")


def _stepping_fault(prompt: ModelCase, decoding: Decoding) -> Finding | None:
    before, stop = prompt.trace.outputs, PROMPT_LENGTH + 1
    step = Continued(decoding.feeds(PROMPT_LENGTH, stop), decoding.caches)
    whole = replace(prompt, feeds=decoding.feeds(0, stop))
    want, last = whole.trace.outputs, prompt.reference(step.after(before))
    if not (got := dict(_joined(want, before, last)) if last else {}):
        raise UsageError("no output of a step can be compared")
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
