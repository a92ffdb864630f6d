"""Judging a huge case on some of its rows, where each row of the outputs depends on its own alone.

Every element is compared with the reference's plain result. The bound is derived for the rows that
lie furthest from that, and for as many others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ...core import DTYPES, Array, Case, dtype_of
from ...core.errors import InvalidCall
from ...core.numerics import NumericModel
from ...reference.formulas.kernel_reference import KernelReference
from ..search.attempt import Outcome, conclude
from ..search.subject import OpSubject
from ..workers.op_tasks import Answer

MOST_WHOLE = 2**25  # of work, which is a few seconds and under 1 GB
_SAMPLED = 2**22  # of work
_BLOCK = 2**17  # elements, which the processor's cache holds


def on_some_rows(
    reference: KernelReference, case: Case, answer: Answer, numerics: NumericModel, work: int
) -> Outcome | None:
    """Return the outcome on some rows; None if the case doesn't fall into rows."""
    if (got := answer.outputs) is None or (lead := reference.op.lead(case)) is None:
        return None
    axes = [
        axis
        for axis, size in enumerate(lead.shape[:-1])
        if size > 2 and all(y.shape[axis : axis + 1] == (size,) for y in got)
    ]
    plain = _plain(reference, case) if axes else ()
    if [y.shape for y in plain] != [y.shape for y in got]:
        return None
    for axis in sorted(axes, key=lead.shape.__getitem__, reverse=True):
        rows = _chosen(got, plain, axis, max(lead.shape[axis] * _SAMPLED // work, 2))
        take = partial(np.take, indices=rows, axis=axis)
        op = replace(reference.on_rows(case, take), rule=None)
        for names in _along(case, lead, axis):
            part = case.with_inputs({name: take(case.inputs[name]) for name in names})
            if 2 * reference.least_work(part) > work:  # a weight, say, is what makes it huge
                continue
            if not (subject := OpSubject.if_valid(op, part, numerics)):
                continue
            subject.expectation = expected = replace(subject.expectation, rows=(axis, rows))
            # The rows stand alone if by themselves they give what they gave among the others.
            dtypes = (DTYPES[y.dtype].numpy for y in expected.outputs)
            own = expected.judge([take(y).astype(d) for y, d in zip(plain, dtypes, strict=True)])
            if not own.mismatch and all(own.evidence):
                return conclude(subject, answer._replace(outputs=tuple(map(take, got))))
    return None


def _plain(reference: KernelReference, case: Case) -> Sequence[Array]:
    with suppress(InvalidCall, ValueError, IndexError, TypeError):  # the whole case will say why
        return reference.plain(case)
    return ()


def _along(case: Case, lead: Array, axis: int) -> Iterator[list[str]]:
    """Yield the sets of inputs that may have these rows."""
    inputs = case.inputs
    alike = [name for name, x in inputs.items() if x.shape[axis : axis + 1] == (lead.shape[axis],)]
    yield alike
    if alike[1:]:
        yield [name for name in alike if inputs[name] is lead]


def _chosen(got: Sequence[Array], plain: Sequence[Array], axis: int, count: int) -> Array:
    """Return the rows furthest from the plain result, and as many that are evenly spread."""
    pairs = zip(got, plain, strict=True)
    worst = [np.argsort(-_distances(*pair, axis))[: -(-count // 2 // len(got))] for pair in pairs]
    spread = np.linspace(0, got[0].shape[axis] - 1, count // 2 + 1).astype(int)
    return np.unique(np.concatenate([*worst, spread]))


@np.errstate(all="ignore")
def _distances(got: Array, plain: Array, axis: int) -> Array:
    """Return each row's largest error, relative to the element and to the row's usual size."""
    got, plain = np.moveaxis(got, axis, 0), np.moveaxis(plain, axis, 0)
    wide = np.promote_types(plain.dtype, np.float32 if dtype_of(plain).is_float else np.float64)
    step, found = max(_BLOCK * len(got) // max(got.size, 1), 1), []
    for start in range(0, len(got), step):
        blocks = (x[start : start + step] for x in (got, plain))
        have, want = (x.astype(wide, copy=False).reshape(len(x), -1) for x in blocks)
        size = np.nan_to_num(np.abs(want), copy=False, posinf=0)
        errors = np.abs(have - want) / (size + size.mean(1, keepdims=True) / 16)
        if np.isnan(errors).any():
            is_same = (have == want) | (np.isnan(have) & np.isnan(want))
            errors = np.where(is_same, 0, np.nan_to_num(errors, nan=np.inf))
        found.append(errors.max(1, initial=0))
    return np.concatenate(found)
