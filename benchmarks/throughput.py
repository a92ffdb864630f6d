"""Judged cases per CPU-second against onnxruntime, beside three other ways to test it.

python benchmarks/throughput.py [CASES]

Every contestant runs in this one invocation, with its imports done before its clock starts.
kernelproof's clock includes its worker, start-up and all.
"""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")

import math
import resource
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np
import onnx
import onnxruntime
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnxruntime import backend as onnxruntime_backend
from tabulate import tabulate

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session
from kernelproof.harness.workers.runner import Runner as Backend
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.op import Op
from kernelproof.reference.registry import get_op

BASELINE = str(Path(__file__).parents[1] / "baselines")
Shapes = list[Hashable]  # one entry for each case that was judged
CASES = 10_000
LIKE_SIZE = 1000  # elements; the plain tests reach about as many
RUNTIME = OnnxRuntime()
FLOATS = st.floats(-100, 100, width=32)


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    def spent() -> float:
        parties = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        return sum(sum(resource.getrusage(party)[:2]) for party in parties)

    start = spent()
    return work(), spent() - start


def run_and_compare(op: str, first: np.ndarray, second: np.ndarray) -> Hashable:
    """What a plain test does with a case: one runtime call, NumPy, and a flat tolerance."""
    if op == "onnx.Add":
        inputs, want = {"A": first, "B": second}, first + second
    else:
        windows = np.lib.stride_tricks.sliding_window_view(first, second.shape[2:], (2, 3))
        inputs, want = {"X": first, "W": second}, np.einsum("nchwij,mcij->nmhw", windows, second)
    (got,) = RUNTIME.run(op, inputs, {})
    assert np.allclose(got, want, rtol=1e-3, atol=0.5)
    return first.shape, second.shape


def conv_shapes(size: Callable[[int, int], int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    channels, rows, columns = size(1, 5), size(1, 3), size(1, 3)
    image = (size(1, 2), channels, size(rows, 9), size(columns, 9))
    return image, (size(1, 5), channels, rows, columns)


def plain_hypothesis(op: str, cases: int) -> Shapes:
    seen: Shapes = []

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=cases,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.data())
    def test(data: st.DataObject) -> None:
        if op == "onnx.Add":
            pairs = hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=6)
            shapes = data.draw(pairs).input_shapes
        else:
            shapes = conv_shapes(lambda low, high: data.draw(st.integers(low, high)))
        arrays = (data.draw(hnp.arrays(np.float32, shape, elements=FLOATS)) for shape in shapes)
        seen.append(run_and_compare(op, *arrays))

    test()
    return seen


def numpy_only(op: str, cases: int) -> Shapes:
    """The limit: no shrinking and no isolation, and each shape filled as often as ours."""
    rng, seen = np.random.default_rng(0), []
    while len(seen) < cases:
        shapes = conv_shapes(lambda low, high: int(rng.integers(low, high + 1)))
        if op == "onnx.Add":
            shapes = (tuple(rng.integers(1, 7, rng.integers(6))),) * 2
        for _ in range(get_op(op).fills):
            arrays = (np.asarray(rng.standard_normal(shape), np.float32) for shape in shapes)
            seen.append(run_and_compare(op, *arrays))
    return seen


class LikeSizes(Session):
    """A session with no tensors larger than the plain test's."""

    def cases(self, op: Op, runner: Backend) -> Iterator[Any]:
        subjects = super().cases(replace(op, model_sized=0), runner)
        return (subject for subject in subjects if subject.case.size <= LIKE_SIZE)


def with_kernelproof(ops: str, examples: int | None, *, like: bool = False) -> int:
    """How many cases were judged. If `like`, they are small and float32, as the others' are."""
    settings = Settings(backends=("onnxruntime",), ops=(ops,), examples=examples, baseline=BASELINE)
    with (
        LikeSizes(replace(settings, dtypes=("float32",))) if like else Session(settings) as session
    ):
        results = [check_op(session, session.runners[0], op.name) for op in session.ops]
    return sum(result.cases - sum(result.declined.values()) for result in results if result)


def compare(op: str, cases: int) -> list[list[Any]]:
    generated = generate(get_op(op), cases, 0)
    shapes = {tuple(x.shape for x in case.inputs.values()) for case in generated}
    judged, seconds = timed(lambda: with_kernelproof(op, cases))
    rates = {"kernelproof, all sizes": (judged / seconds, len(shapes) / seconds)}
    judged, seconds = timed(lambda: with_kernelproof(op, cases, like=True))
    rates["kernelproof"] = (judged / seconds, math.nan)
    for name, contestant, count in (
        ("plain Hypothesis", plain_hypothesis, cases // 5),  # about as long as ours
        ("NumPy only", numpy_only, cases),
    ):
        seen, seconds = timed(lambda: contestant(op, count))  # noqa: B023
        rates[name] = (len(seen) / seconds, len(set(seen)) / seconds)
    return [[op, name, *rate, rates["kernelproof"][0] / rate[0]] for name, rate in rates.items()]


def node_tests() -> float:
    """Cases per CPU-second of ONNX's own node tests, counting those that onnxruntime runs."""
    with warnings.catch_warnings(action="ignore"):
        tests = load_model_tests(kind="node")
    onnxruntime.set_default_logger_severity(4)

    def run() -> int:
        judged = 0
        for test in tests:
            with suppress(Exception):
                prepared = onnxruntime_backend.prepare(test.model)
                for inputs, wanted in test.data_sets:
                    arrays = [
                        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x
                        for x in inputs
                    ]
                    got = prepared.run(arrays)
                    judged += 1
                    Runner.assert_similar_outputs(wanted, got, test.rtol, test.atol)
        return judged

    judged, seconds = timed(run)
    return float(judged / seconds)


def main(cases: int) -> None:
    rows = [*compare("onnx.Add", cases), *compare("onnx.Conv", cases)]
    judged, seconds = timed(lambda: with_kernelproof("onnx.*", None))
    theirs = node_tests()
    rows += [["all ops", "kernelproof", judged / seconds, None, 1]]
    rows += [["all ops", "ONNX's node tests", theirs, None, judged / seconds / theirs]]
    headers = ["op", "tester", "cases/CPU-s", "distinct shapes/CPU-s", "kernelproof's ratio"]
    print(tabulate(rows, headers, "github", floatfmt=("", "", ".0f", ".0f", ".2f")))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else CASES)
