"""Every op's bound says something: a wrong output fails, and a vast one is refused."""

from dataclasses import replace

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.dtypes import DTYPES
from kernelproof.core.errors import InvalidCall
from kernelproof.reference.bounds.bounded import Bounded
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.cases.traits import traits_of
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import all_ops, get_op

every_op = pytest.mark.parametrize("op", all_ops().values(), ids=list(all_ops()))
EXTREME = {"nan", "inf", "large", "tiny", "empty", "length>=512", "input=float16", "input=bfloat16"}
EXTREME |= {"accuracy_level=3", "accuracy_level=4"}  # these compute on 8 bits, as bfloat16 does
# In int16 these interpolate in a table, which rightly errs by more than two levels.
TABLES = {"tflite.EXP": 2.0**-3, "tflite.GELU": 2.0**-12}  # with a scale that holds their results


def expectations_of(op):
    return [Expectation.of(op, case) for case in generate(op, 120, seed=0) if case.size < 9000]


def caught(expectations, step):
    """For each output: does moving its largest element by `step` fail it, and has it ties?"""
    verdicts = []
    for expectation in expectations:
        for index, want in enumerate(expectation.outputs):
            got = [output.rounded() for output in expectation.outputs]
            if (pushed := push(want, step)) is not None:
                got[index] = pushed
                verdict = expectation.judge(got)
                # A comparison has only one other answer, which a flushed subnormal may give.
                is_tie = bool(want.accepts or (want.dtype == "bool" and verdict.notes))
                verdicts.append((verdict.mismatch is not None, is_tie))
    return verdicts


@np.errstate(all="ignore")
def push(want, step):
    """The output with one element moved; None if none has a value that is fixed and in range."""
    dtype, got = DTYPES[want.dtype], want.rounded()
    fixed = np.array(np.isfinite(want.errors))
    for part in want.open:
        fixed &= ~part.where
    if dtype.is_numeric:
        size = np.abs(want.value.astype(complex))
        stride = step(size, want.errors, dtype)
        moved, top = want.value + stride, np.inf if dtype.is_inexact else 2**53
        fixed &= dtype.is_bool or np.abs(want.value + 1.0 * stride) < min(dtype.largest, top)
    if not fixed.any():
        return None
    at = np.unravel_index(np.where(fixed, size if dtype.is_numeric else 0, -1).argmax(), got.shape)
    got[at] = got[at] + "?" if dtype.is_string else not got[at] if dtype.is_bool else moved[at]
    return got


def past_the_bound(size, error, dtype):
    if not dtype.is_inexact:
        return np.floor(error).astype(np.int64) + 1
    return 1.01 * error + 2 * dtype.eps * (size + error) + 2 * dtype.tiny


def one_percent(size, error, dtype):
    """Or two, for an integer, of which a rounding may give either neighbour."""
    if dtype.is_inexact and dtype.holds_levels:  # a float of 8 bits would round 1% away
        return (size + dtype.tiny) * dtype.eps
    return (size + 0.1) / 100 if dtype.is_inexact else 2


def is_tight(expectations):
    """This doesn't go by the op's own bound, so it fails one that is far too loose."""
    extreme = EXTREME | ({"input=int16"} if expectations[0].op.name in TABLES else set())
    ordinary = [each for each in expectations if not extreme & traits_of(each.op, each.case)]
    verdicts = [failed for failed, _ in caught(ordinary, one_percent)]
    return len(verdicts) >= 5 and np.mean(verdicts) >= 0.8


@every_op
def test_an_element_fails_just_past_its_bound_and_mostly_when_one_percent_off(op):
    verdicts = caught(expectations := expectations_of(op), past_the_bound)
    assert any(failed for failed, _ in verdicts)
    # Where an op accepts other answers to a tie, the push may land on one.
    assert all(failed or has_ties for failed, has_ties in verdicts)
    assert is_tight(expectations)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.parametrize(
    ("step", "gain", "passes"), [(128, 1, True), (512, 1, False), (128, 1.01, False)]
)
def test_a_table_for_int16_must_be_as_fine_as_litert_has_it(name, step, gain, passes):
    op, x_scale, y_scale = get_op(name), 2.0**-12, TABLES[name]
    levels, entries = np.arange(-(2**15), 2**15, 37), np.arange(-(2**15), 2**15 + 1, step)
    (table,) = op.expect(op.complete(Case(name, {"x": (entries * x_scale).astype(np.float32)})))
    got = np.rint(gain * np.interp(levels, entries, table.value) / y_scale).clip(max=2**15 - 1)
    case = Case(name, {"x": levels.astype(np.int16)}, {"x_scale": x_scale, "y_scale": y_scale})
    verdict = Expectation.of(op, op.complete(case)).judge([got.astype(np.int16)])
    assert (verdict.mismatch is None) == passes


@pytest.mark.parametrize("error", [1e30, np.inf, 100.0])
def test_an_exp_that_allows_anything_is_not_tight(error):
    def loose(x):
        return Bounded(7 * x.astype(float), "float32", error)

    assert not is_tight(expectations_of(replace(get_op("Exp"), reference=loose)))


@every_op
def test_an_op_states_the_size_of_an_output_that_outgrows_its_inputs(op):
    for case in generate(op, 80, seed=0):
        size = max((output.value.size for output in op.expect(case)), default=0)
        inputs = [np.prod(np.maximum(x.shape, 1)) for x in case.inputs.values()]
        if size > 1 + max([8, *inputs]):
            with pytest.raises(InvalidCall, match="past the limit"):
                op.expect_unvetted(case, limit=size - 1)


def test_the_limit_admits_an_output_of_its_own_size_and_ends_with_the_call():
    op, column = get_op("BatchMatMul"), np.ones((30, 1), np.float32)
    case = op.complete(Case(op.name, {"a": column, "b": column.T}))
    assert op.expect_unvetted(case, limit=900)[0].value.shape == (30, 30)
    with pytest.raises(InvalidCall, match="past the limit of 899 elements"):
        op.expect_unvetted(case, limit=899)
    assert op.expect(case)[0].value.size == 900
