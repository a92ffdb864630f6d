"""What `assert_close` and `check_kernel` say when they fail."""

from collections.abc import Sequence

import numpy as np

from ...core import Array, distance, dtype_of
from ...core.mismatch import Mismatch
from ...reference.oracle.expectation import Expectation
from .findings import as_rows, witness_rows

_FIXES = {
    "dtype": "return that dtype; or give the kernel inputs in its own, as with `dtypes`; "
    "or end a formula with .astype",
    "shape": "return the shapes that the reference does, and several results as a tuple",
}


def describe_failure(
    expectation: Expectation, mismatch: Mismatch, got: Sequence[Array] | None
) -> str:
    places = range(len(got)) if got and mismatch.kind == "value" else ()
    rows = [row for place in places for row in worst_elements(expectation, got or (), place)]
    rows += witness_rows(expectation.witness(got))
    rows += [("fix", _FIXES[mismatch.kind])] if mismatch.kind in _FIXES else []
    return "\n".join([f"{expectation.case.op}: {mismatch.message}", *as_rows(rows)])


@np.errstate(all="ignore")
def worst_elements(
    expectation: Expectation, got: Sequence[Array], index: int
) -> list[tuple[str, str]]:
    """Return a row for the finite element of an output that lies furthest past its bound."""
    want, have = expectation.outputs[index], got[index]
    gap = distance(want.rounded(), have)
    past = (gap > expectation.allowed(index, got)) & np.isfinite(gap) & (gap > want.error)
    if dtype_of(have).is_real and past.any():
        shares = np.where(past, gap / want.errors, 0)
        place = np.unravel_index(np.argmax(np.where(shares == shares.max(), gap, 0)), gap.shape)
        bound = want.errors[place]
        times = f"{shares[place]:.3g} times its bound of {bound:.2g}"
        against = times if bound else "and must be exact"
        return [("worst", f"{expectation.index_of(place)} is off by {gap[place]:.2g}, {against}")]
    return []


def too_little(name: str, cause: str, declines: bool = False) -> str:
    """Return the message for a kernel with no verdict, and what would give it one."""
    fix = (
        'name what the kernel takes, with `dtypes` or as in sizes={"width": [64, 256]}'
        if declines
        else "keep long sums in float32, and use values that neither overflow nor cancel"
    )
    return "\n".join([f"{name}: inconclusive: {cause}", *as_rows([("fix", fix)])])
