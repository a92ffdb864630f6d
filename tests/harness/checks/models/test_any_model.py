"""Models with nodes that have no reference, random ops, loops and old opsets."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import checked, planted, written

from kernelproof.harness.checks.models.subjects import prepare

MICROSOFT = ', "com.microsoft": 1'
# The reference of Det takes at most 8 rows.
WITH_DET = "(float[4, 9, 9] x) => (float[4] y) { t = Tanh(x)  d = Det(t)  y = Mul(d, w) }"


@pytest.mark.parametrize(
    ("graph", "nodes"),
    [
        (WITH_DET, ["d"]),
        (
            """(float[2, 3] x) => (float[2, 3] y) {
                s = SplitToSequence(x)  c = ConcatFromSequence<axis = 0>(s)  y = Neg(c) }""",
            ["s", "c"],
        ),
        (
            "(float[2, 3] x) => (float[2, 3] y) <int64 n = {3}> { e = Expand(x, n)  y = Neg(e) }",
            ["e"],
        ),
    ],
    ids=["standard", "a sequence", "off the specification"],
)
def test_a_node_without_a_reference_is_judged_by_a_second_opinion(tmp_path, graph, nodes):
    report, details = checked(written(tmp_path, graph, domains=MICROSOFT, w=(4,)))
    assert report.ok, report
    assert details["second_opinions"] == dict.fromkeys(nodes, "onnx.reference")
    assert details["node_counts"]["judged"] == graph.count(" = ") - graph.count("<")


def test_a_fault_after_such_a_node_is_found(tmp_path):
    backend = planted(tmp_path, graph="scale(model, 'w', 1.001)")
    report, _ = checked(written(tmp_path, WITH_DET, w=(4,)), backend)
    assert [finding.node for finding in report.findings] == ["y"]


def test_an_op_that_the_backend_lacks_too_is_a_missing_kernel(tmp_path):
    graph = "(float[2] x) => (float[2] y) { y = mine.Frobnicate(x) }"
    report, _ = checked(written(tmp_path, graph, domains=', "mine": 1'))
    assert [(f.kind, f.op, f.node) for f in report.findings] == [
        ("missing", "mine.Frobnicate", "y")
    ]


@pytest.mark.parametrize("factor", [1, 1.001])
def test_random_ops_are_pinned_so_that_runs_compare(tmp_path, factor):
    graph = """(float[4, 8] x) => (float[4, 8] y, int32[4, 2] drawn) {
        n = RandomNormalLike(x)  u = RandomUniform<shape = [8]>()  p = Sigmoid(x)  b = Bernoulli(p)
        s = Sum(x, n, u, b)  y = Mul(s, w)  drawn = Multinomial<sample_size = 2>(x)
    }"""
    backend = planted(tmp_path, graph=f"scale(model, 'w', {factor})")
    report, details = checked(written(tmp_path, graph, w=(8,)), backend)
    # onnxruntime draws Bernoulli with the chance 1 - p. The rest is judged all the same.
    assert [finding.op for finding in report.findings] == ["onnx.Bernoulli"] + [None] * (
        factor != 1
    )
    assert {"n", "u", "drawn"} <= {node["name"] for node in details["nodes"] if node["ok"]}


LOOP = """(float[3] x) => (float[3] y, float[n, 3] steps) <int64 trips = {%d}, bool go = {1}> {
    y, steps = Loop(trips, go, x) <body = body (int64 i, bool c, float[3] v)
        => (bool more, float[3] next, float[3] kept) <int64 last = {2}> {
        next = Add(v, x)  kept = Tanh(v)  more = Less(i, last)
    }>
}"""
SCAN = """(float[3] h, float[3, 5] x) => (float[3] y, float[3, 5] steps) {
    y, steps = Scan(h, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        scan_input_directions = [1], body = body (float[3] v, float[3] item)
        => (float[3] next, float[3] kept) { next = Add(v, item)  kept = Tanh(next) }>
}"""


@pytest.mark.parametrize("graph", [LOOP % 0, LOOP % 2, LOOP % 9, SCAN], ids=["0", "2", "9", "scan"])
def test_loops_give_what_onnxruntime_gives(tmp_path, graph):
    case = prepare(path := written(tmp_path, graph))
    theirs = onnxruntime.InferenceSession(path).run(None, dict(case.feeds))
    for ours, other in zip(case.trace.outputs.values(), theirs, strict=True):
        np.testing.assert_allclose(ours, other, atol=1e-6, strict=True)


def test_a_wrong_node_in_a_loop_is_found(tmp_path):
    assert checked(path := written(tmp_path, LOOP % 9))[0].ok
    backend = planted(tmp_path, node="y[0] = y[0] * 1.01 if op == 'onnx.Tanh' else y[0]")
    assert [finding.node for finding in checked(path, backend)[0].findings] == ["kept"]


def test_nodes_on_a_branch_that_is_not_taken_are_counted_apart(tmp_path):
    graph = """(float[2] x, bool flag) => (float[2] y) { y = If(flag) <
        then_branch = yes () => (float[2] a) { a = Neg(x) },
        else_branch = no () => (float[2] c) { b = Abs(x)  c = Exp(b) }> }"""
    report, details = checked(written(tmp_path, graph), inputs={"flag": True})
    assert details["node_counts"] == {"judged": 1, "unjudged": 0, "not_taken": 2, "no_kernel": 1}
    assert "1/1 right, 2 not taken" in repr(report)


def test_a_model_of_an_old_opset_is_judged(tmp_path):
    graph = """(float[2, 4] x) => (float[2, 2] y) {
        c = Clip<min = -0.5, max = 0.5>(x)  y = Slice<starts = [1], ends = [3], axes = [1]>(c) }"""
    report, details = checked(written(tmp_path, graph, opset=9))
    assert (report.ok, details["node_counts"]["judged"]) == (True, 2)
