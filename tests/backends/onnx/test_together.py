"""Many small calls in one ONNX Runtime session."""

import numpy as np
from helpers import kernelproof

from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.case import Case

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
"""


def counting_sessions(monkeypatch):
    backend, made = OnnxRuntime(), []
    backend.run("onnx.Sub", CALLS[-1].inputs, {})
    prepare = backend.prepare
    monkeypatch.setattr(backend, "prepare", lambda model: made.append(model) or prepare(model))
    return backend, made


def test_each_call_gets_its_own_answer_from_one_session(monkeypatch):
    backend, made = counting_sessions(monkeypatch)
    backend.run_ahead(CALLS)
    for call in CALLS:
        assert np.array_equal(backend.run(call.op, call.inputs, {})[0], call.inputs["A"] - 1)
    assert [len(model.graph.node) for model in made] == [3]


def test_a_call_with_other_values_than_were_announced_runs_alone(monkeypatch):
    backend, made = counting_sessions(monkeypatch)
    backend.run_ahead(CALLS)
    other = {"A": np.float32([7]), "B": np.float32([2])}
    assert backend.run("onnx.Sub", other, {})[0] == 5 and len(made) == 2


def test_a_crash_among_many_calls_is_blamed_on_the_one_that_causes_it(tmp_path):
    (tmp_path / "mine.py").write_text(CRASHING)
    ran = kernelproof(tmp_path, "run", "--backend=mine.py:Crashing", "--suite=ops", "--op=onnx.Abs")
    (row,) = ran.report["results"]
    assert {finding["kind"] for finding in row["findings"]} == {"crash"}
    assert "[5]" in ran.stdout
