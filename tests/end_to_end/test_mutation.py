"""A sample of the mutation benchmark; `tox -e mutants` and `tox -e false-alarms` run it all."""

from false_alarms import judged_and_alarms
from mutants import MUTANTS
from score import caught, results


def test_a_sample_of_mutants_is_caught():
    sample = list(MUTANTS)[::9]
    assert [name for name, result in results(0, sample).items() if not caught(result)] == []


def test_backends_that_differ_legitimately_raise_no_alarm():
    judged, alarms = judged_and_alarms("numpy", examples=40, seed=0)
    assert alarms == []
    assert min(judged.values()) > 0
