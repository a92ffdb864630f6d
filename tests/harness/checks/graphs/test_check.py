"""The graphs suite, on optimisers with planted faults and on real ones."""

import numpy as np
import onnxruntime
import pytest
from fusing import Fusing
from graph_cases import graph_of
from helpers import ROOT, write_backend

from kernelproof.core.errors import UsageError
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.graphs.check import check_idiom
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session
from kernelproof.reference.family import short_name

FUSING = f"{ROOT}/benchmarks/mutation/fusing.py:Fusing"


def planted(name):
    return f"{ROOT}/tests/support/graph_cases.py:{name}"


def checked(backend, idiom, examples=None, *, in_process=True, **settings):
    settings = Settings(backends=(backend,), examples=examples, **settings)
    with Session(settings, in_process=in_process) as session:
        return check_idiom(session, session.start(session.runners[0]), idiom)


def ops_of(finding):
    return [short_name(node.op) for node in finding.witness.case.graph.nodes]


@pytest.mark.parametrize("idiom", ["conv-epilogue", "quantised-product", "layer-norm", "casts"])
def test_a_backend_that_fuses_and_reorders_soundly_passes(idiom):
    row = checked(FUSING, f"onnx.{idiom}", 50)
    assert row.status == "pass" and row.unjudged < row.elements / 10


def test_that_backend_does_rewrite():
    backend = Fusing()
    graph = graph_of(lambda g, x: (x @ g.weight([2, 2]) + 1) / 3, [[1, 2]])
    assert np.allclose(backend.run_graph(graph.graph, graph.case.inputs), graph.outputs)
    assert (
        backend.rewrites["factors distributed"] and backend.rewrites["factors folded into weights"]
    )


def test_one_fault_of_a_fusion_does_not_hide_its_second():
    row = checked(planted("TwoFaults"), "onnx.gemm-epilogue", 120)
    assert {tuple(ops_of(finding)) for finding in row.findings} == {("Gemm", "Sum")}
    needs = [{"Gemm:alpha", "Gemm:transB"} & set(finding.traits) for finding in row.findings]
    assert {"Gemm:alpha"} in needs and {"Gemm:transB"} in needs
    assert min(finding.witness.case.size for finding in row.findings) <= 5


def test_a_fusion_that_loses_precision_is_caught():
    row = checked(planted("HalfWeights"), "onnx.matmul-epilogue", 40)
    assert row.status == "fail" and ops_of(row.findings[0]) == ["MatMul", "Add"]


def test_a_node_that_is_wrong_alone_is_left_to_the_ops_suite():
    row = checked(planted("WrongAlone"), "onnx.clamps", 30)
    assert not row.findings and row.details["wrong_alone"]["onnx.Relu"] > 3


def test_a_missing_kernel_is_a_fault_only_if_the_graph_had_no_such_node():
    lacking = checked(planted("LacksRelu"), "onnx.clamps", 30)
    assert not lacking.findings and lacking.declined["Could not find an implementation"] > 3
    own = checked(planted("LacksItsOwnKernel"), "onnx.clamps", 30)
    assert (own.findings[0].kind, ops_of(own.findings[0])) == ("error", ["Relu", "Clip"])


def test_a_backend_that_refuses_every_graph_does_not_pass():
    assert checked(planted("RefusesGraphs"), "onnx.clamps", 20).status == "uncovered"


def test_a_crash_is_shrunk_too():
    (finding, *_) = checked(planted("Crashes"), "onnx.clamps", 3, in_process=False).findings
    assert (finding.kind, ops_of(finding)) == ("crash", ["Relu", "Clip"])


@pytest.mark.skipif(onnxruntime.__version__ != "1.32.0", reason="another release has other faults")
def test_a_real_fault_is_found_and_its_pass_is_named():
    row = checked("onnxruntime", "onnx.clamps", 60)
    (finding, *_) = (f for f in row.findings if "input=float64" in f.traits)
    assert (ops_of(finding), finding.optimizers) == (["Relu", "Clip"], ("FuseReluClip",))
    assert "FuseReluClip" in row.details["fired"] and "Pad_Fusion" not in row.details["fired"]
    assert checked("onnxruntime:optimize=off", "onnx.clamps", 60).status == "pass"


def test_a_chain_catches_what_only_a_tensor_left_on_the_device_shows(tmp_path):
    (tmp_path / "stale.py").write_text(
        "from kernelproof.backends.opencl.backend import OpenCL\n"
        "class Stale(OpenCL):\n"
        "    last = None\n"
        "    def execute(self, op, inputs, attrs):\n"
        "        wrong = op == 'Neg' and inputs['x'] is self.last\n"
        "        outputs = super().execute('Abs' if wrong else op, inputs, attrs)\n"
        "        self.last = outputs[0] if op == 'Sub' else None\n"
        "        return outputs\n"
    )
    row = checked(f"{tmp_path}/stale.py:Stale", "elementwise-chain", 60, in_process=False)
    assert ops_of(row.findings[0]) == ["Sub", "Neg"]


def test_a_backend_with_only_run_gets_no_row(tmp_path):
    assert checked(write_backend(tmp_path, "return []"), "elementwise-chain") is None


def test_an_op_selects_the_idioms_that_use_it_only_if_graphs_are_named():
    def selected(*ops, suites=()):
        session = Session(Settings(backends=("onnxruntime",), ops=ops, suites=suites))
        return [op.name for op in session.ops], [idiom.name for idiom in session.idioms]

    assert selected("onnx.gelu*") == ([], ["onnx.gelu", "onnx.gelu-tanh"])
    assert selected("onnx.Erf") == (["onnx.Erf"], [])
    assert "onnx.gelu" in selected("onnx.Erf", suites=("graphs",))[1]
    with pytest.raises(UsageError, match=r"onnx\.gelu"):
        selected("onnx.gelo")


@pytest.mark.parametrize(("check", "name"), [(check_op, "onnx.Neg"), (check_idiom, "onnx.gates")])
def test_minutes_add_cases_that_stay_off_the_record(monkeypatch, check, name):
    def row(minutes):
        settings = Settings(backends=("onnxruntime",), examples=10, minutes=minutes)
        with Session(settings, in_process=True) as session:
            session.pace.start_row()
            return check(session, session.start(session.runners[0]), name)

    ticks = iter(range(0, 10**6, 10))
    clock = type("Clock", (), {"monotonic": staticmethod(lambda: next(ticks))})
    monkeypatch.setattr("kernelproof.harness.pace.time", clock)
    plain, longer = row(None), row(1)
    assert plain.cases == 10 and 50 < longer.cases < 150
    assert longer.record.blocks == plain.record.blocks
