"""Bounds that follow float16 storage, and opengl on a device that has nothing wider."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.numerics import GLSL, in_half_floats
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.search.attempt import attempt
from kernelproof.harness.search.subject import OpSubject
from kernelproof.harness.session import Session
from kernelproof.reference.registry import get_op

HALF = in_half_floats(GLSL)


def call(op, **inputs):
    arrays = {name: np.asarray(values, np.float32) for name, values in inputs.items()}
    return OpSubject.checked(get_op(op), Case(op, arrays, {}), HALF)


def verdict(subject, got, numerics=HALF):
    return subject.under(numerics).expectation.judge([np.asarray(got, np.float32)])


@pytest.fixture(scope="module")
def session():
    with Session(Settings(backends=("opengl",), profile="half-float", examples=40)) as session:
        yield session


def test_an_output_may_lose_one_rounding_and_no_more():
    third = call("RealDiv", a=[1], b=[3])
    assert not verdict(third, np.float16([1 / 3])).mismatch
    assert verdict(third, np.float16([1 / 3]), GLSL).mismatch
    assert verdict(third, [1 / 3 * (1 + 2**-8)]).mismatch


def test_the_reference_starts_from_the_rounded_inputs():
    floor = call("Floor", x=[2.9999])
    assert not verdict(floor, [3]).mismatch
    assert verdict(floor, [4]).mismatch


def test_a_dropped_term_still_shows():
    total = call("Sum", x=np.ones(2000))
    assert not verdict(total, 2000).mismatch
    assert verdict(total, 1999).mismatch


def test_an_overflow_is_a_note_and_excuses_only_its_own_element():
    square = call("Square", x=[300, 3])
    assert verdict(square, [65504, 9]).notes == {"beyond 65504, the range of float16"}
    assert verdict(square, [65504, 10]).mismatch


def test_opengl_really_stores_float16(session):
    (runner,) = session.runners
    outcome = attempt(runner, call("RealDiv", a=[1], b=[3]))
    assert outcome.answer.outputs[0][0] == np.float16(1 / 3)
    assert runner.info.numeric_model == "glsl, stored as float16"


@pytest.mark.parametrize(
    "op", ["Exp", "Softmax", "FusedConv2D", "Cumsum", "ArgMax", "Dilation2DBackpropInput"]
)
def test_a_correct_backend_raises_no_false_alarm(session, op):
    row = check_op(session, session.runners[0], op)
    assert (row.status, row.findings) == ("pass", ())
    assert row.unjudged < row.elements / 2
