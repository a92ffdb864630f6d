"""`compare`, as a command and as a function."""

import numpy as np
import onnx
import pytest
from helpers import kernelproof
from huggingface_hub import hf_hub_download
from model_helpers import small_graph
from onnx import numpy_helper
from onnx_models import perceptron, written

import kernelproof as kp

SCALING = "(float[2, 8] x) => (float[2, 8] y) { y = Mul(x, w) }"


def scaling(folder, name, factor, graph=SCALING):
    return written(folder, graph, name, w=np.float32(factor))


@pytest.fixture
def pair(tmp_path):
    """A perceptron, and the same with its second weights rounded."""
    original = perceptron(tmp_path, "original")
    weights = {t.name: numpy_helper.to_array(t) for t in onnx.load(original).graph.initializer}
    return original, perceptron(tmp_path, "rounded", **weights | {"w2": weights["w2"].round(2)})


def test_a_model_is_itself(pair, tmp_path):
    ran = kernelproof(tmp_path, "compare", pair[0], pair[0], "--max-error", 0)
    (row,) = ran.report["results"]
    assert (ran.status, row["details"]["enters"], row["cases"]) == (0, None, 4)
    assert row["details"]["outputs"][0]["error"] == 0


def test_the_node_where_drift_enters_is_named_and_a_limit_fails_it(pair, tmp_path):
    report = kp.compare(*pair)
    assert (report.ok, report.enters) == (False, "m2")
    assert [point["node"] for point in report.drift if not point["error"]] == ["m1", "a1", "t1"]
    error = report.outputs["y"]["worst"]
    assert kp.compare(*pair, max_error=error * 1.01).ok
    ran = kernelproof(tmp_path, "compare", *pair, "--max-error", error * 0.99)
    assert (ran.status, ran.report["results"][0]["findings"][0]["node"]) == (1, "m2")


@pytest.mark.parametrize(
    ("factor", "figures"),
    [(1.25, {"error": 0.25, "cosine": 1, "top1": 1}), (-1, {"error": 2, "cosine": -1, "top1": 0})],
)
def test_the_figures_of_an_output(tmp_path, factor, figures):
    found = kp.compare(scaling(tmp_path, "a", 1), scaling(tmp_path, "b", factor)).outputs["y"]
    assert {name: found[name] for name in figures} == pytest.approx(figures, abs=1e-6)


def test_nan_fails_with_no_limit(tmp_path):
    assert not kp.compare(scaling(tmp_path, "a", 1), scaling(tmp_path, "b", np.nan))


def test_another_shape_fails_with_no_limit(tmp_path):
    graph = "(float[2, 8] x) => (float[2, 1] y) { y = ReduceMax<axes = [1]>(x) }"
    report = kp.compare(scaling(tmp_path, "a", 1), written(tmp_path, graph))
    assert [finding.kind for finding in report.findings] == ["shape"]


@pytest.mark.parametrize(
    ("outputs", "nodes", "status"),
    [
        ("float[1, 4] y, float[1, 4] z, float[1, 4] more", "y = Tanh(x)  more = Abs(x)", "pass"),
        ("float[1, 4] y", "y = Tanh(x)", "fail"),
        ("float[4, 1] y, float[1, 4] z", "t = Tanh(x)  y = Transpose(t)", "fail"),
    ],
    ids=["one more", "one lost", "a column"],
)
def test_a_lost_output_or_another_shape_fails_under_any_limit(tmp_path, outputs, nodes, status):
    graph = "(float[1, 4] x) => ({}) {{ z = Neg(x)  {} }}".format
    first = written(tmp_path, graph("float[1, 4] y, float[1, 4] z", "y = Tanh(x)"), "a")
    assert kp.compare(first, written(tmp_path, graph(outputs, nodes)), max_error=9).status == status


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (1.001, "fail"), (-1, "fail")])
def test_models_of_one_precision_must_agree_to_rounding(tmp_path, factor, status):
    weights = {"w": np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)}
    graph = "(float[2, 64] x) => (float[2, 64] y) {{ {} }}".format
    first = written(
        tmp_path, graph("m = MatMul(x, w)  y = Div(m, k)"), "a", **weights, k=np.float32(3)
    )
    second = written(tmp_path, graph("y = MatMul(x, w)"), w=weights["w"] * np.float32(factor / 3))
    report = kp.compare(first, second)
    assert report.status == status and report.outputs["y"]["error"] > 0


@pytest.mark.parametrize("last", ["Identity", "Sigmoid"])
@pytest.mark.parametrize(
    ("change", "status"),
    [(np.positive, "measured"), (np.negative, "fail"), (np.zeros_like, "fail"), (np.flip, "fail")],
    ids=["rounded", "negated", "zero", "unrelated"],
)
def test_a_lower_precision_is_measured_while_it_is_the_same_function(
    tmp_path, last, change, status
):
    w = np.random.default_rng(0).normal(0, 0.2, (64, 64)).astype(np.float32)
    graph = f"""(float[2, 64] x) => (float[2, 64] y) {{
        c = Cast<to = 1>(w)  m = MatMul(x, c)  y = {last}(m) }}"""
    models = written(tmp_path, graph, "a", w=w), written(tmp_path, graph, w=change(w).astype("f2"))
    report = kp.compare(*models)
    assert (report.status, report.ok) == (status, status == "measured")
    assert "Passed" not in repr(report)


def test_a_limit_holds_for_the_worst_sample(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    models = scaling(tmp_path, "a", 1), scaling(tmp_path, "b", 1, SCALING.replace("Mul", "Min"))
    for index in range(100):
        np.save(folder / f"{index:02}.npy", np.full((2, 8), 1.25 if index == 70 else 1))
    report = kp.compare(*models, inputs={"x": folder}, max_error=0.05)
    assert (
        report.outputs["y"]["error"] < 0.05
        and "0.2 in the sample 70.npy" in repr(report)
        and not report
    )
    assert kp.compare(*models, inputs={"x": folder}, max_error=0.21).status == "pass"


def test_each_file_of_a_folder_is_a_sample(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    models = scaling(tmp_path, "a", 1), scaling(tmp_path, "b", 1, SCALING.replace("Mul", "Min"))
    kernelproof(tmp_path, "compare", *models, "--input", folder).assert_refused("holds no")
    for index, value in enumerate([0.5] * 5 + [2]):
        np.save(folder / f"{index}.npy", np.full((2, 8), value))
    every, first = (kp.compare(*models, inputs={"x": folder}, samples=n) for n in (None, 5))
    assert (every.run.results[0].cases, every.outputs["y"]["worst"]) == (6, 0.5)
    assert first.outputs["y"]["error"] == 0


def test_models_that_share_no_inputs_are_refused(tmp_path):
    other = written(tmp_path, "(float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }")
    kernelproof(tmp_path, "compare", scaling(tmp_path, "a", 1), other).assert_refused("inputs")


def test_a_model_is_compared_with_its_form_in_another_format(tmp_path):
    graph = """(float[1, 4] x) => (float[1, 4] y) <float[1, 4] w = {2, -4, 6, 1}> {
        m = Mul(x, w)  r = Relu(m)  y = Exp(r) }"""
    report = kp.compare(small_graph().save(tmp_path / "tfjs"), written(tmp_path, graph))
    assert [figures["error"] for figures in report.outputs.values()] == [0]


def test_minilm_drifts_from_its_quantised_embeddings_on():
    files = (f"onnx/model{form}.onnx" for form in ("", "_quantized"))
    report = kp.compare(*(hf_hub_download("Xenova/all-MiniLM-L6-v2", f) for f in files), samples=1)
    assert report.enters.startswith("/embeddings/position_embeddings/")
    assert {cause["op"] for cause in report.causes} == {"onnx.Gather", "onnx.MatMul"}
    assert (report.ok, report.status) == (True, "measured")
    assert 0.01 < report.outputs["last_hidden_state"]["error"] < 0.5
