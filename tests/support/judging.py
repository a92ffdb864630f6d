"""Short ways to put made-up outputs before the judge."""

from fnmatch import fnmatchcase

import numpy as np

from kernelproof.core.case import Case
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import all_ops, get_op


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def outcome(name, inputs, attrs, *got, model=LIBRARY):
    """The kind of the mismatch; or else "note", "unjudged" for no bound, or "pass"."""
    op = get_op(name)
    case = op.complete(Case(name, inputs, attrs))
    verdict = (expectation := Expectation.of(op, case, model)).judge(got)
    if verdict.mismatch:
        return verdict.mismatch.kind
    unbounded = any(np.isinf(y.error).any() or y.any_shape for y in expectation.outputs)
    return "note" if verdict.notes else "unjudged" if verdict.unjudged and unbounded else "pass"


def select_ops(globs):
    chosen = [op for name, op in all_ops().items() if any(fnmatchcase(name, g) for g in globs)]
    assert chosen
    return chosen
