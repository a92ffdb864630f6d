"""What `check_kernel` generates: values, axes, dtypes, sizes and time."""

import math
from functools import partial

import ml_dtypes
import numpy as np
import pytest

from kernelproof import KernelFailure, UsageError, Values, assert_close, check_kernel
from kernelproof.harness.checks.kernel_clock import Clock

quickly = partial(check_kernel, examples=60)
LOOKUP = {"table": "vocab width", "ids": "int64: tokens"}


def seen_by(formula, **options):
    """Return the inputs that a kernel gets."""
    seen = []

    def kernel(**inputs):
        seen.append(inputs)
        return formula(**inputs)

    check_kernel(kernel, formula, **options)
    return seen


def failure_of(call, *arguments, **options):
    with pytest.raises(KernelFailure) as caught:
        call(*arguments, **options)
    return caught.value


def lookup(table, ids):
    return table[np.maximum(ids, 0)]


def test_indices_reach_their_ends_repeats_runs_and_powers_of_two():
    seen = seen_by(lookup, shapes=LOOKUP, values={"ids": Values(0, "vocab", also=[-100])})
    pairs = [(len(each["table"]), each["ids"]) for each in seen if each["ids"].size > 8]
    assert all(((ids >= 0) & (ids < vocab) | (ids == -100)).all() for vocab, ids in pairs)
    assert any({0, vocab - 1, 4095, 4096, 4097} <= set(ids.tolist()) for vocab, ids in pairs)
    assert any(-100 in ids for _, ids in pairs)
    assert any(vocab > 3 and len(set(ids[ids >= 0].tolist())) <= 2 for vocab, ids in pairs)
    assert any((np.diff(ids) == 1).mean() > 0.6 and (np.diff(ids) < 0).any() for _, ids in pairs)


def test_a_failure_shrinks_within_its_values():
    def kernel(table, ids):
        return lookup(table, np.where(ids == 64, 63, ids))

    failure = failure_of(
        check_kernel, kernel, lookup, shapes=LOOKUP, values={"ids": Values(1, "vocab")}
    )
    assert failure.inputs["ids"].tolist() == [64] and failure.inputs["table"].shape == (65, 1)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_floats_stay_in_their_range_and_reach_its_ends(dtype):
    seen = seen_by(lambda x: -x, values={"x": Values(0.25, 2)}, dtypes=dtype, examples=60)
    values = np.concatenate([each["x"].ravel() for each in seen])
    assert values.min() == 0.25 and np.nextafter(values.max(), values.dtype.type(3)) == 2


def test_odd_values_are_a_note_unless_they_are_asked_for():
    def kernel(x):
        return np.where(np.abs(x) < 1e30, -x, 0)

    assert "note: with NaN, infinity or extreme inputs" in quickly(kernel, np.negative)
    assert "note" not in quickly(lambda x: -x, np.negative)
    for values in (Values(-math.inf, math.inf), Values(0, 1, also=[math.nan])):
        failure = failure_of(quickly, kernel, np.negative, values={"x": values})
        assert not abs(failure.inputs["x"].item()) < 1e30
    failure_of(quickly, kernel, "Neg")


def test_a_fault_that_first_shows_beside_odd_values_fails_if_it_stays_without_them():
    calls = []

    def kernel(x):
        calls.append(np.isfinite(x).all())
        return -x if all(calls) else x

    assert np.isfinite(failure_of(quickly, kernel, np.negative).inputs["x"]).all()


def test_a_fault_on_ordinary_values_comes_first():
    def kernel(x):
        return np.where(np.isnan(x) | (x.shape[1] > 5000), 0, -x)

    values = {"x": Values(-1, 1, also=[math.nan])}
    assert np.isfinite(
        failure_of(check_kernel, kernel, np.negative, values=values).inputs["x"]
    ).all()


def test_large_means_are_ordinary():
    def unshifted(x):
        powers = np.exp(x)
        return powers / powers.sum(-1, keepdims=True)

    failure = failure_of(quickly, unshifted, lambda x: unshifted(x - x.max(-1, keepdims=True)))
    assert 80 < np.abs(failure.inputs["x"]).max() < 8192


def test_axes_may_be_expressions():
    shapes = {"x": "g*h k", "packed": "int32: h k / 8", "starts": "n+1", "scales": "n k/group"}
    options = {"shapes": shapes, "sizes": {"group": [16, 32]}, "examples": 60}
    seen = seen_by(lambda x, packed, starts, scales: -x, **options)
    for x, packed, starts, scales in ([y.shape for y in each.values()] for each in seen):
        assert x[1] == 8 * packed[1] and x[1] in (16 * scales[1], 32 * scales[1])
        assert starts[0] == scales[0] + 1 and not x[0] % (packed[0] or 1)
    assert len({each["packed"].shape for each in seen}) > 5

    def kernel(x, packed, starts, scales):
        return x if x.shape[1] > 40 else -x

    failure = failure_of(check_kernel, kernel, lambda x, packed, starts, scales: -x, **options)
    assert failure.inputs["x"].shape in ((1, 48), (1, 64)) and failure.inputs["starts"].size <= 2


def test_a_formula_may_cast_to_float8_and_add_at_indices():
    def formula(x, ids):
        total = np.zeros_like(x)
        np.add.at(total, ids, x)
        return total, np.clip(x, -400, 400).astype(ml_dtypes.float8_e4m3fn)

    def overwriting(x, ids):
        total = np.zeros_like(x)
        total[ids] += x
        return total, formula(x, ids)[1]

    shapes = {"x": "n d", "ids": "int64: n"}
    quickly(formula, formula, shapes=shapes)
    assert "output 0" in str(failure_of(quickly, overwriting, formula, shapes=shapes))


def test_a_huge_case_is_judged_on_rows_only_if_they_stand_alone():
    x = np.random.default_rng(0).standard_normal((2000, 4000), np.float32)
    got = -x
    assert "derived for" in assert_close(np.negative, {"x": x}, got)
    got[1234, 7] = 0
    assert "at [1234, 7]" in str(failure_of(assert_close, np.negative, {"x": x}, got))
    assert "derived for" not in assert_close(lambda x: x[::-1], {"x": x}, x[::-1])


def test_time_goes_to_the_cases_that_fit(monkeypatch):
    now, seen = [0.0], []
    monkeypatch.setattr("time.monotonic", lambda: now[0])

    def kernel(x):
        seen.append(x.shape)
        now[0] += 0.01 * len(x)
        return -x

    summary = check_kernel(kernel, np.negative, seconds=5)
    assert now[0] <= 5.5 and "did not fit in the time" in summary
    assert max(rows for rows, _ in seen) < 500 and max(width for _, width in seen) == 66_001


def test_a_clock_with_no_limit_allows_anything():
    for seconds, allows in ((math.inf, True), (1, False)):
        clock = Clock(seconds)
        clock.note([1], 0.5)
        assert clock.allows([100], 1) == allows


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"values": {"ids": (0, 4)}}, "must be a kernelproof.Values"),
        ({"values": {"idz": Values(0, 4)}}, "unknown input 'idz'"),
        ({"values": {"ids": Values(0, "vocb")}}, "unknown axis 'vocb'"),
        ({"values": {"ids": Values(0.2, 0.7)}}, "no int64 lies"),
        ({"values": {"ids": Values(0, 2, also=[0.5])}}, "0.5 is no int64"),
        ({"values": [Values(0, 4)]}, "must name each input"),
        ({"shapes": LOOKUP | {"ids": "int64: n/0"}}, "is no axis"),
        ({"shapes": LOOKUP | {"ids": "int64: 2**n"}}, "is no axis"),
        ({"shapes": LOOKUP | {"ids": "int64: n/8"}, "sizes": {"n": 12}}, "leaves a remainder"),
        ({"seconds": -1}, "seconds: must be"),
    ],
)
def test_bad_input_says_which_and_how_to_mend_it(options, words):
    with pytest.raises(UsageError) as refusal:
        check_kernel(lookup, lookup, **{"shapes": LOOKUP, **options})
    assert words in str(refusal.value) and "\n" not in str(refusal.value)


@pytest.mark.parametrize("given", [(2, 1), (0, "n+"), (0, math.nan), (None, 1)])
def test_a_range_that_makes_no_sense_is_refused(given):
    with pytest.raises(UsageError, match=r"^Values: "):
        Values(*given)
