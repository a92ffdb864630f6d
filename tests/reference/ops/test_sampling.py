"""Multinomial accepts honest samples and rejects skewed ones."""

import numpy as np
import pytest
from judging import f32, i32, outcome

CHANCES = [0.5, 0.3, 0.2, 0]


def judged(sample, chances=CHANCES):
    attrs = {"numSamples": len(sample), "normalized": True}
    return outcome("Multinomial", {"logits": f32([chances])}, attrs, i32([sample]))


def drawn(chances, seed=0, count=4000):
    return np.random.default_rng(seed).choice(len(chances), count, p=chances)


@pytest.mark.parametrize("count", [1, 10, 4000])
def test_honest_samples_pass(count):
    assert {judged(drawn(CHANCES, seed, count)) for seed in range(50)} == {"pass"}


def test_a_skewed_sample_fails():
    assert judged(drawn([0.42, 0.38, 0.2, 0])) == "value"


def test_a_skew_spread_thinly_over_many_classes_fails():
    even, tilted = np.full(500, 1 / 500), np.repeat([0.6, 0.4], 250) / 250
    assert (judged(drawn(even), even), judged(drawn(tilted), even)) == ("pass", "value")


@pytest.mark.parametrize("stray", [3, 4, -1])
def test_one_impossible_class_fails(stray):
    assert judged([stray, *drawn(CHANCES)]) == "value"
