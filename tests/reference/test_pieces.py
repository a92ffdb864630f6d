"""Windows that are unfolded a few taps at a time give what they give when unfolded at once."""

import numpy as np
import pytest
from judging import select_ops

from kernelproof.reference.cases.generation import generate
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.shared import windows

OPS = select_ops(["*Pool*", "*Conv*", "Dilation*", "*LRN*"])


def open_elements(output):
    return [(part.reason, np.broadcast_to(part.where, output.value.shape)) for part in output.open]


@pytest.mark.parametrize("most", [1, 150])
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_pieces_give_the_same_values_bounds_and_ties(op, most, monkeypatch):
    cases = [case for case in generate(op, 50, seed=0) if case.size < 3000]
    expectations = [Expectation.of(op, case) for case in cases]
    monkeypatch.setattr(windows, "_MOST_UNFOLDED", most)
    assert len(cases) > 20
    for expectation in expectations:
        got = [output.rounded() for output in expectation.outputs]
        others = [np.roll(output, 1) for output in got]
        for whole, pieced in zip(expectation.outputs, op.expect(expectation.case), strict=True):
            judged = np.isfinite(whole.errors)
            # Another order of summation moves a float64 by far less than any bound.
            share = 1 if whole.dtype == "float64" else 1e-6
            room = share * np.where(judged, whole.errors, 0)
            assert np.isclose(pieced.value, whole.value, 0, room, equal_nan=True)[judged].all()
            # A root's bound is a difference of two values, each with a rounding of float64.
            last_places = 2.0**-50 * np.abs(whole.value) if "LpPool" in op.name else 0
            noise = np.where(judged, np.nan_to_num(last_places, posinf=0), 0)
            assert np.isclose(pieced.errors, whole.errors, 1e-9, noise, equal_nan=True).all()
            np.testing.assert_equal(open_elements(pieced), open_elements(whole))
            for answer in (got, others) if whole.accepts else ():
                with np.errstate(all="ignore"):
                    np.testing.assert_equal(pieced.accepts(answer), whole.accepts(answer))


@pytest.mark.parametrize(("most", "count"), [(1, 20), (12, 12), (60, 2), (120, 1)])
def test_pieces_hold_each_tap_once_and_stay_within_their_size(most, count, monkeypatch):
    monkeypatch.setattr(windows, "_MOST_UNFOLDED", most)
    x = np.arange(35).reshape(1, 5, 7, 1)
    pieces = list(windows.Patches(x, [windows.window(5, 4), windows.window(7, 5)]))
    whole = np.lib.stride_tricks.sliding_window_view(x[0, ..., 0], (4, 5)).reshape(1, 2, 3, 20, 1)
    assert len(pieces) == count
    assert max(piece.seen.size for piece in pieces) <= max(most, 6)
    np.testing.assert_equal(np.concatenate([piece.seen for piece in pieces], -2), whole)
    for piece in pieces:
        np.testing.assert_equal(piece.cells, whole[..., piece.taps, :])
