"""The same seed gives the same cases, whatever else is loaded."""

import hashlib
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from kernelproof.reference.cases.generation import generate
from kernelproof.reference.cases.sampling import DTypeChoice
from kernelproof.reference.cases.traits import traits_of
from kernelproof.reference.registry import get_op

PINNED = {
    "Add": "97455e07dd8a5385",
    "Conv2D": "729c15cd3a4e3d67",
    "StridedSlice": "5ddf817c09705ac0",
    "StringSplit": "ded71c59f7cb05d0",
    "onnx.MatMul": "0464f1bdbac74586",
    "onnx.Resize": "6f4911f7b7511120",
}
DIGESTS = """
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.registry import get_op
print([case.digest() for case in generate(get_op({name!r}), 60, 3)])
"""


def digests(seed, name="Conv2D"):
    return [case.digest() for case in generate(get_op(name), 60, seed)]


def test_a_local_module_full_of_constants_changes_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(f"SIZES = {list(range(2, 300))}")
    printed = subprocess.run(
        [sys.executable, "-c", "import mine" + DIGESTS.format(name="Conv2D")],
        cwd=tmp_path,
        env=os.environ | {"PYTHONHASHSEED": "7", "CI": "true"},
        capture_output=True,
        text=True,
    )
    assert printed.stdout.strip() == str(digests(3))


@pytest.mark.parametrize("name", ["Prod", "SearchSorted", "onnx.Add"])
def test_the_cpus_vector_extensions_change_nothing(name):
    """NumPy's exp and sort vary with them, and a record must hold on every machine."""
    found = np.show_config(mode="dicts")["SIMD Extensions"].get("found", [])
    printed = subprocess.run(
        [sys.executable, "-c", DIGESTS.format(name=name)],
        env=os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(found)},
        capture_output=True,
        text=True,
    )
    assert printed.stdout.strip() == str(digests(3, name))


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


def test_rare_dtypes_get_a_few_cases_unless_they_are_all_that_is_asked_for():
    def dtypes(only, rare):
        choice = DTypeChoice.of(op := get_op("Add"), frozenset(), only, rare)
        return [case.inputs["a"].dtype.name for case in generate(op, 96, 0, choice)]

    assert dtypes((), {"int32"}).count("int32") == 6 < dtypes((), ()).count("int32")
    assert dtypes(["int32"], {"int32"}) == ["int32"] * 96


@pytest.mark.parametrize("name", ["onnx.MaxPool", "onnx.AveragePool"])
def test_a_dilated_pool_comes_with_no_other_choice(name):
    op, plain = get_op(name), {"auto_pad=NOTSET", "ceil_mode=0", "dilations>1", "window>1"}
    traits = (traits_of(op, case) for case in generate(op, 96, 0))
    assert any(own >= plain and not own & {"outputs=2", "wide-pads"} for own in traits)
