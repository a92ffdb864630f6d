"""The bare `check` takes both sides of what steers a model, and judges its warm-up too."""

import numpy as np
import pytest
from onnx_models import checked, perceptron, planted, written

from kernelproof.harness.checks.models.subjects import prepare

LOOP = """(int64[1] k, float[N, 3] x) => (float[N, 3] y) <bool go = {1}> {
    n = Squeeze(k)
    y = Loop(n, go, x) <body = b (int64 i, bool c, float[N, 3] v) => (bool d, float[N, 3] u) {
        d = Identity(c)  u = Add(v, v)
    }>
}"""
BRANCH = """(float[2, 3] x, {port}) => (float[2, 3] y) <float zero = {{0}}, int64 five = {{5}}> {{
    {condition}
    y = If(c) <then_branch = a () => (float[2, 3] p) {{ p = Tanh(x) }},
               else_branch = b () => (float[2, 3] q) {{ q = Exp(x) }}>
}}"""
BY_SUM = "s = ReduceSum <keepdims = 0> (k)  c = Greater(s, zero)"
MODELS = {
    "no trips": (LOOP, "inputs['k'] == 0"),
    "several trips": (LOOP, "inputs['k'] > 1"),
    "a flag": (BRANCH.format(port="bool k", condition="c = Identity(k)"), "not inputs['k']"),
    "a threshold": (
        BRANCH.format(port="int64 k", condition="c = Greater(k, five)"),
        "inputs['k'] > 5",
    ),
    "data": (BRANCH.format(port="float[40] k", condition=BY_SUM), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_fault_on_the_other_path_is_found(tmp_path, name):
    graph, condition = MODELS[name]
    path = written(tmp_path, graph)
    report, _ = checked(path)
    assert report and report.results[1].details["other_paths"], report
    if not condition:
        condition = f"inputs['k'].sum() * {prepare(path).feeds['k'].sum()} < 0"
    report, _ = checked(path, planted(tmp_path, answer=f"y[0] = y[0] + np.float32({condition})"))
    assert not report and "with k " in report.findings[0].message


def test_an_input_that_was_given_or_steers_nothing_is_left_alone(tmp_path):
    report, _ = checked(written(tmp_path, LOOP), inputs={"k": np.array([2])})
    assert report and "other_paths" not in report.results[1].details


def test_a_wrong_answer_on_zeros_fails(tmp_path):
    fault = "y[0] = y[0] + np.float32(not inputs['x'].any())"
    report, _ = checked(perceptron(tmp_path), planted(tmp_path, answer=fault))
    assert not report and "the warm-up on zeros" in report.findings[0].message


def test_an_answer_that_zeros_leave_undefined_is_not_held_against_it(tmp_path):
    graph = "(float[2, 3] x) => (float[2, 3] y) { y = Div(x, x) }"
    backend = planted(tmp_path, answer="y[0] = np.nan_to_num(y[0])")
    assert checked(written(tmp_path, graph), backend)[0]


@pytest.mark.parametrize(("length", "kept"), [(1, 1), (2, 1), (3, 2), (8, 6)])
def test_a_mask_hides_a_key_and_keeps_one(tmp_path, length, kept):
    graph = f"(bool[1, {length}] mask) => (bool[1, {length}] y) {{ y = Not(mask) }}"
    assert prepare(written(tmp_path, graph)).feeds["mask"].sum() == kept
