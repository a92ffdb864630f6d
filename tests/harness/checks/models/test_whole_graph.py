"""The end-to-end test: what it catches, where it places that, and what it lets pass."""

import numpy as np
import pytest
from helpers import kernelproof
from onnx_models import checked, perceptron, planted, written

from kernelproof.harness.checks.models.outputs.causes import first_wrong
from kernelproof.harness.checks.models.trace.observer import Sketch
from kernelproof.harness.search.passes import needed_passes
from kernelproof.models.model import Wire
from kernelproof.reference.op import Kind


def test_a_pass_prints_its_error_and_a_tolerance_near_that(tmp_path):
    report, details = checked(perceptron(tmp_path))
    figures = details["end_to_end"]
    assert report.passed == ["onnxruntime"]
    assert 0 < figures["error"] < figures["allowed"] < 30 * figures["error"]
    assert f"error {figures['error']:.2g}, tolerance {figures['allowed']:.2g}" in repr(report)


@pytest.mark.parametrize(("weight", "node"), [("w1", "m1"), ("b2", "a2"), ("w3", "m3")])
def test_a_weight_that_is_off_by_a_ten_thousandth_is_placed(tmp_path, weight, node):
    backend = planted(tmp_path, graph=f"scale(model, {weight!r}, 1.0001)")
    report, details = checked(perceptron(tmp_path), backend)
    assert [(f.kind, f.node) for f in report.findings] == [("value", node)]
    assert all(each["ok"] for each in details["nodes"])


def test_a_fault_among_masked_scores_is_placed_at_an_old_opset(tmp_path):
    graph = """(float[2, 32, 32] x) => (float[2, 32, 32] y) {
        scores = Mul(x, s)  masked = Add(scores, mask)  p = Softmax<axis = 2>(masked)
        y = MatMul(p, w) }"""
    mask = np.finfo(np.float32).min * np.float32(np.arange(32) > 24)
    model = written(tmp_path, graph, opset=11, s=np.float32(2), mask=mask, w=(32, 32))
    report, _ = checked(model, planted(tmp_path, graph="scale(model, 's', 1.01)"))
    assert [finding.node for finding in report.findings] == ["scores"]


def test_a_fault_in_every_output_is_blamed_on_no_node(tmp_path):
    graph = "(float[8] x) => (float[8] y) { a = Tanh(x)  b = Exp(x)  y = Mul(a, b) }"
    report, _ = checked(written(tmp_path, graph), planted(tmp_path, answer="y = [-a for a in y]"))
    assert [(finding.kind, finding.node) for finding in report.findings] == [("value", None)]


def test_a_fault_behind_a_saturated_output_is_found(tmp_path):
    model = perceptron(tmp_path, last="Sigmoid", b3=np.full(32, 40, np.float32))
    assert checked(model)[0].ok
    (finding,) = checked(model, planted(tmp_path, graph="scale(model, 'w2', 1.1)"))[0].findings
    assert finding.node == "m2"
    assert "the output y hides it" in finding.message


def test_a_session_that_keeps_its_first_shape_is_found(tmp_path):
    stale = planted(tmp_path, answer="y[0] = y[0] * (shapes[-1] == shapes[0])")
    judged, warmed = checked(perceptron(tmp_path), stale)[0].results
    assert (judged.status, [f.kind for f in warmed.findings]) == ("pass", ["state"])
    assert "x [2, 32], only after other inputs" in warmed.findings[0].message


@pytest.fixture
def quantised(tmp_path):
    graph = """(float[8, 32] x) => (float[8, 32] y) <float s = {0.02}, uint8 z = {128}> {
        m1 = MatMul(x, w1)  q1 = QuantizeLinear(m1, s, z)  d1 = DequantizeLinear(q1, s, z)
        t = Tanh(d1)  m2 = MatMul(t, w2)  a2 = Add(m2, b2)
        q2 = QuantizeLinear(a2, s, z)  y = DequantizeLinear(q2, s, z)
    }"""
    return written(tmp_path, graph, w1=(32, 32), w2=(32, 32), b2=(32,))


@pytest.mark.parametrize(
    "fault", [{}, {"answer": "y[0] = -y[0]"}, {"graph": "scale(model, 'b2', 0.98)"}], ids=str
)
def test_a_quantised_model_is_judged(quantised, tmp_path, fault):
    report, _ = checked(quantised, planted(tmp_path, **fault))
    assert report.run.exit_status == bool(fault), report


@pytest.mark.parametrize(("value", "is_low"), [(2.5001, True), (2.8, False)])
def test_one_level_is_a_low_finding_only_at_a_tie(tmp_path, value, is_low):
    graph = """(float[2] x) => (float[2] y) <float s = {1}, uint8 z = {0}> {
        q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z)
    }"""
    backend = planted(tmp_path, node="y[0] = y[0] - (y[0] == 3) if 'Quant' in op else y[0]")
    report, _ = checked(written(tmp_path, graph), backend, inputs={"x": [value, 90]})
    assert [(f.node, f.severity) for f in report.findings] == [("q", "low" if is_low else "high")]
    assert (report.ok, report.avoid) == (is_low, [] if is_low else ["mine"])


@pytest.mark.parametrize(("ulps", "is_low"), [(2, True), (64, False)])
def test_a_node_just_past_its_bound_is_a_low_finding(tmp_path, ulps, is_low):
    model = written(tmp_path, "(float[4] x) => (float[4] y) { y = Mul(x, x) }")
    backend = planted(tmp_path, node=f"y[0] = y[0] + {ulps} * np.spacing(y[0])")
    report, _ = checked(model, backend, inputs={"x": np.full(4, 1.1)})
    assert [f.harmless for f in report.findings] == [is_low]
    assert ("Avoid" in repr(report)) != is_low


@pytest.fixture
def chaotic(tmp_path):
    """A last place of `m` decides `s`."""
    graph = """(float[8, 32] x) => (float[8, 32] y) <float vast = {1e8}> {
        m = MatMul(x, w1)  phase = Mul(m, vast)  s = Sin(phase)  y = MatMul(s, w2)
    }"""
    return written(tmp_path, graph, w1=(32, 32), w2=(32, 32))


@pytest.mark.parametrize("weight", ["", "w1", "w2"])
def test_a_model_that_blows_up_rounding_is_judged_on_both_sides_of_that(chaotic, tmp_path, weight):
    report, details = checked(chaotic, planted(tmp_path, graph=f"scale(model, {weight!r}, 1.001)"))
    assert report.run.exit_status == bool(weight), report
    assert weight or details["end_to_end"]["allowed"] < 1e-4


def test_with_no_output_judged_the_verdict_is_inconclusive(chaotic, tmp_path):
    # It shows no tensor but its output, so nothing can be judged past the sine.
    blind = "assert len(model.graph.output) == 1; scale(model, 'w1', 1 + 2e-7)"
    ran = kernelproof(tmp_path, "check", chaotic, "--backend", planted(tmp_path, graph=blind))
    assert (ran.status, ran.report["results"][0]["status"]) == (3, "inconclusive")
    assert "Inconclusive: mine" in ran.stdout
    assert "Passed" not in ran.stdout


def test_an_error_where_no_bound_holds_does_not_widen_the_tolerance(tmp_path):
    graph = "(float16[2, 4096] x) => (float16[2, 1] y) { y = ReduceMean<axes = [1]>(x) }"
    model, inputs = written(tmp_path, graph), {"x": np.full((2, 4096), 100)}
    assert checked(model, inputs=inputs)[0].run.exit_status != 1
    halved = planted(tmp_path, node="y[0] = y[0] / 2", answer="y[0] = y[0] / 2")
    assert checked(model, halved, inputs=inputs)[0].run.exit_status == 1


@pytest.mark.parametrize("start", range(0, 64, 9))
def test_the_search_for_the_first_wrong_wire_halves_the_graph(start):
    chain = [Wire(str(n), f"node {n}", "Neg", (str(n - 1),), Kind.OTHER) for n in range(64)]
    asked = []

    def is_wrong(name):
        asked.append(name)
        return int(name) >= start

    assert first_wrong(chain, "63", {wire.name for wire in chain}, is_wrong) is chain[start]
    assert len(asked) <= 7


def test_the_passes_that_are_named_are_all_needed():
    names = list("abcdefgh")
    assert needed_passes(names, lambda off: "f" in off) == ["f"]
    assert needed_passes(names, lambda off: {"b", "g"} <= set(off)) == ["b", "g"]
    assert needed_passes(names, lambda off: False) == []


@pytest.mark.parametrize("changed", [1, 100_000])
def test_a_sketch_keeps_a_relative_distance(changed):
    rng = np.random.default_rng(0)
    want = rng.normal(size=100_000)
    have = want + (np.arange(want.size) < changed) * rng.normal(size=want.size)
    folded = [Sketch.of(x).values for x in (want, have)]
    true, kept = (np.linalg.norm(b - a) / np.linalg.norm(a) for a, b in ((want, have), folded))
    assert kept == pytest.approx(true, rel=0.1)  # 4.5 of its deviations, and seeded
