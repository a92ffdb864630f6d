"""Many small calls in one ONNX Runtime session."""

import numpy as np
import pytest
from helpers import kernelproof

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core import DTYPES, Case
from kernelproof.core.errors import Unsupported

CALLS = [
    Case("onnx.Sub", {"A": np.full(size, value, np.float32), "B": np.ones(size, np.float32)})
    for size in (1, 2, 3)
    for value in range(size)
]
CRASHING = """
import os
from kernelproof.backends.onnx.runtime import OnnxRuntime

class Crashing(OnnxRuntime):
    def run_ahead(self, calls):
        if any(call.inputs["X"].shape[:1] == (5,) for call in calls):
            os.abort()

    def run(self, op, inputs, attrs):
        if op == "onnx.Abs" and inputs["X"].shape[:1] == (5,):
            os.abort()
        return super().run(op, inputs, attrs)

class CrashingTogether(Crashing):
    run = OnnxRuntime.run
"""


def counting_nodes(monkeypatch):
    """Return a backend, and a list that gets the number of nodes of each session."""
    backend, nodes = OnnxRuntime(), []
    _, prepare = backend.newest_opset, backend.prepare
    monkeypatch.setattr(backend, "prepare", lambda m: nodes.append(len(m.graph.node)) or prepare(m))
    return backend, nodes


def gather(size, index):
    inputs = {"data": np.arange(size, dtype=np.float32), "indices": np.int64([index])}
    return Case("onnx.Gather", inputs, {"axis": 0})


def test_each_call_gets_its_own_answer_and_all_but_the_first_share_a_session(monkeypatch):
    backend, nodes = counting_nodes(monkeypatch)
    finished = backend.run_ahead(CALLS)
    for call in CALLS:
        assert np.array_equal(finished[call][0], call.inputs["A"] - 1)
    assert nodes == [1, 2]


def test_a_call_with_no_kernel_is_declined_as_it_is_alone():
    call = Case("onnx.Erf", {"input": np.ones(2, DTYPES["bfloat16"].numpy)})
    with pytest.raises(Unsupported) as alone:
        OnnxRuntime().run(call.op, call.inputs, {})
    refusal = OnnxRuntime().run_ahead([call, *CALLS])[call]
    assert isinstance(refusal, Unsupported) and refusal.args == alone.value.args


def test_a_call_that_raises_is_left_to_run_and_spoils_no_other(monkeypatch):
    backend, nodes = counting_nodes(monkeypatch)
    first, *others = [Case("onnx.Neg", {"X": np.ones(size, np.float32)}) for size in range(1, 5)]
    backend.run_ahead([gather(1, 0), first])
    bad, good = gather(2, 7), gather(3, 1)
    finished = backend.run_ahead([bad, good, *others])
    assert bad not in finished and finished[good][0] == [1]
    assert finished.keys() == {good, *others} and nodes[2:] == [5, 1, 1, 3]


def test_a_subclass_that_changes_run_gets_every_call():
    class Negating(OnnxRuntime):
        def run(self, op, inputs, attrs):
            return [-y for y in super().run(op, inputs, attrs)]

    assert not Negating().run_ahead(CALLS) and OnnxRuntime().run_ahead(CALLS)


def test_a_crash_among_many_calls_is_blamed_on_the_one_that_causes_it(tmp_path):
    (tmp_path / "mine.py").write_text(CRASHING)
    ran = kernelproof(tmp_path, "run", "--backend=mine.py:Crashing", "--suite=ops", "--op=onnx.Abs")
    (row,) = ran.report["results"]
    assert {finding["kind"] for finding in row["findings"]} == {"crash"}
    assert "[5]" in ran.stdout


def test_a_crash_that_no_call_repeats_alone_still_fails_the_op(tmp_path):
    (tmp_path / "mine.py").write_text(CRASHING)
    backend = "--backend=mine.py:CrashingTogether"
    (row,) = kernelproof(tmp_path, "run", backend, "--suite=ops", "--op=onnx.Abs").report["results"]
    (finding,) = row["findings"]
    assert (row["status"], finding["kind"]) == ("fail", "flaky")
    assert "calls at once" in finding["message"] and "SIGABRT" in finding["message"]
