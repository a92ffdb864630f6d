"""Calling a kernel on PyTorch tensors in every layout, forward and backward."""

import dis
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..core import Array, Case, dtype_of, identical
from ..core.arrays import as_array
from ..core.errors import InputChanged, KernelproofError, MemoryFault, Unsupported
from ..core.mismatch import Mismatch
from ..core.numerics import NumericModel
from ..core.symptom import Symptom
from ..core.text import one_line, plural
from ..harness.checks.evidence import Size, longest_axis
from ..harness.checks.kernel_call import Kernel
from ..harness.workers.op_tasks import Answer
from .function import Function, Parts
from .passes import Forward
from .reference import UPSTREAM
from .tensors import Layout, Placed, as_torch

_LAYOUTS = [each for each in Layout if each not in (Layout.CONTIGUOUS, Layout.EXPANDED)]
_MOST_COPIED = 2**22  # elements


def layouts_of(case: Case) -> dict[str, Layout]:
    """Return the layout of each tensor that isn't contiguous. A case holds them as its setup."""
    return {
        name: Layout(layout) for name, _, layout in (w.partition(":") for w in sorted(case.setup))
    }


def with_layouts(case: Case, layouts: dict[str, Layout]) -> Case:
    return replace(case, setup=frozenset(f"{name}:{layout}" for name, layout in layouts.items()))


class TorchKernel(Kernel):
    def __init__(
        self, kernel: Callable[..., Any], numerics: NumericModel, reference: Function
    ) -> None:
        super().__init__(kernel, numerics)
        self._reference = reference
        self._refused = 0  # cases that it took only with contiguous inputs
        self._limit = self._judged = ""

    def dealt(self, case: Case, rng: np.random.Generator, is_large: bool) -> Case:
        """Give half of the cases other layouts, and a few an upstream gradient of ones.

        A large one is mostly contiguous, since its size has one case and tuned code takes those.
        """
        floats = (x for x in case.inputs.values() if dtype_of(x).is_float)
        is_ones = all((x > 0).all() for x in floats) if is_large else rng.random() < 1 / 8
        seed = 0 if is_ones else int(rng.integers(1, 1000))
        layouts: dict[str, Layout] = {}
        if rng.random() < (1 / 5 if is_large else 1 / 2) and case.size <= _MOST_COPIED:
            for name, x in case.inputs.items():
                fitting = [each for each in _LAYOUTS if each.fits(x.shape)]
                layouts[name] = fitting[rng.integers(len(fitting))]
            layouts[UPSTREAM] = _LAYOUTS[rng.integers(len(_LAYOUTS))]
            layouts = {name: each for name, each in layouts.items() if rng.random() < 2 / 3}
        if not seed and rng.random() < 1 / 2:
            layouts[UPSTREAM] = Layout.EXPANDED
        if not self._reference.backward:
            seed, layouts = 1, {name: each for name, each in layouts.items() if name != UPSTREAM}
        return with_layouts(case.with_attrs({UPSTREAM: seed}), layouts)

    def remarks(self) -> Sequence[str]:
        refused = f"it refused inputs that aren't contiguous in {plural(self._refused, 'case')}"
        return [self._judged, refused if self._refused else "", self._limit]

    def _call(self, case: Case, soil: Callable[[], None]) -> Answer:
        arrays, layouts = [*case.inputs.values()], layouts_of(case)
        parts = self._reference.parts(arrays)
        self._judged = f"it was judged on {', '.join(parts.names([*case.inputs]))}"
        placed, forward = self._forward_if_taken(case, parts, layouts)
        if (count := len(forward.outputs)) != len(parts.returned):
            told = f"it returned {plural(count, 'tensor')}, and the reference {len(parts.returned)}"
            return Answer(mismatch=Mismatch("shape", told, Symptom("output count")))
        _require_unchanged(case, forward, parts)
        # Before the backward pass, which may use their memory.
        got = [_copied(y) for y in (*forward.outputs, *(forward.inputs[i] for i in parts.written))]
        gradients: list[torch.Tensor | None] = [None] * len(forward.leaves)
        if [(tuple(y.shape), y.dtype) for y in forward.outputs] == list(parts.returned):
            seed, layout = case.attrs[UPSTREAM], layouts.get(UPSTREAM, Layout.CONTIGUOUS)
            gradients = forward.gradients([
                self._placed(dy, layout).tensor() for dy in self._reference.upstream(parts, seed)
            ])  # fmt: skip
        for name, each in zip(case.inputs, placed, strict=True):
            if each.has_stray_writes():
                raise MemoryFault(f"it wrote outside the elements of {name}")
        for place, gradient in zip(forward.leaves, gradients, strict=True):
            got.append(np.zeros_like(arrays[place]) if gradient is None else _copied(gradient))
        return Answer(tuple(got))

    def _placed(self, values: torch.Tensor, layout: Layout) -> Placed:
        if layout is Layout.EXPANDED and values.numel() and not (values == values.ravel()[0]).all():
            layout = Layout.CONTIGUOUS
        return Placed(values, layout, self._reference.device)

    def _forward_if_taken(
        self, case: Case, parts: Parts, layouts: dict[str, Layout]
    ) -> tuple[list[Placed], Forward]:
        """Run the forward pass. A kernel may refuse a layout or a very long axis on purpose."""
        try:
            return self._forward(case, parts, layouts)
        except Exception as error:
            if not _is_refusal(error):
                raise
            if layouts.keys() - {UPSTREAM}:
                contiguous = self._forward_if_taken(case, parts, {})
                self._refused += 1
                return contiguous
            if longest_axis(case) < Size.VERY_LONG.value:
                raise
            self._limit = f"it refused an axis of {longest_axis(case):,}: {one_line(error, 100)}"
            raise Unsupported(self._limit) from None

    def _forward(
        self, case: Case, parts: Parts, layouts: dict[str, Layout]
    ) -> tuple[list[Placed], Forward]:
        placed = [
            self._placed(as_torch(x), layouts.get(name, Layout.CONTIGUOUS))
            for name, x in case.inputs.items()
        ]
        forward = Forward.of([each.tensor() for each in placed], parts.differentiated)
        forward.run(self.function, "kernel")
        return placed, forward


def _is_refusal(error: Exception) -> bool:
    """Say whether an exception comes from a `raise` or an `assert`, and not from a failed call."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_raised = last and last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_own = not (error.__cause__ or isinstance(error, MemoryFault | KernelproofError))
    return bool(is_raised and is_own)


def _copied(tensor: torch.Tensor) -> Array:
    """Return a result as an array that the kernel can't change by using its buffer again."""
    return np.array(as_array(tensor))


def _require_unchanged(case: Case, forward: Forward, parts: Parts) -> None:
    """Raise InputChanged for an overwritten input that it neither returned nor had to change."""
    returned = {y.untyped_storage().data_ptr() for y in forward.outputs}
    for place, (name, was) in enumerate(case.inputs.items()):
        now = forward.inputs[place]
        may_change = place in parts.written or now.untyped_storage().data_ptr() in returned
        if not may_change and not identical(as_array(now), was):
            raise InputChanged(name)
