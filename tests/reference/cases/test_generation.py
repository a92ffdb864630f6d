"""The same seed gives the same cases, whatever else is loaded."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from kernelproof.reference.cases.generation import generate
from kernelproof.reference.cases.traits import traits_of
from kernelproof.reference.registry import get_op

PINNED = {
    "Add": "27e549c5d226191f",
    "Conv2D": "9ed7dee3c6d78d3c",
    "StridedSlice": "11f8514f536028fa",
    "StringSplit": "a19341f5b115400d",
    "onnx.MatMul": "005a18dd1969a3c9",
    "onnx.Resize": "0470a2a836b22b3b",
}
DIGESTS = """
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.registry import get_op
print([case.digest() for case in generate(get_op("Conv2D"), 60, 3)])
"""


def digests(seed, examples=60):
    return [case.digest() for case in generate(get_op("Conv2D"), examples, seed)]


def test_a_local_module_full_of_constants_changes_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(f"SIZES = {list(range(2, 300))}")
    printed = subprocess.run(
        [sys.executable, "-c", "import mine" + DIGESTS],
        cwd=tmp_path,
        env=os.environ | {"PYTHONHASHSEED": "7", "CI": "true"},
        capture_output=True,
        text=True,
    )
    assert printed.stdout.strip() == str(digests(3))


def test_a_choice_among_functions_does_not_depend_on_where_they_lie_in_memory():
    op, held = get_op("ScatterNd"), []

    def leaking(draw):
        held.append(call := op.strategy(draw))  # so that no address is used twice
        return call

    plain, moved = (generate(each, 200, 0) for each in (op, replace(op, strategy=leaking)))
    assert [case.digest() for case in plain] == [case.digest() for case in moved]


def test_boundary_cases_come_first_and_the_rest_follow_the_seed():
    one, other = digests(1), digests(2)
    assert one[:30] == other[:30]
    assert not set(one[30:]) & set(other[30:])


def test_the_default_run_reaches_the_hard_inputs():
    op = get_op("Sum")
    cases = list(generate(op, 400, 0))
    reached = set().union(*(traits_of(op, case) for case in cases))
    assert len(cases) == 400
    assert {"scalar", "empty", "rank>=6", "nan", "inf", "huge", "tiny", "large-int"} <= reached
    assert max(max(case.inputs["x"].shape, default=0) for case in cases) > 2000


@pytest.mark.parametrize(("name", "pinned"), PINNED.items())
def test_a_seed_gives_the_cases_that_it_always_has(name, pinned):
    """If a library's upgrade changes these, users' baselines meet new cases."""
    joined = "".join(case.digest() for case in generate(get_op(name), 60, 0))
    assert hashlib.sha256(joined.encode()).hexdigest()[:16] == pinned
