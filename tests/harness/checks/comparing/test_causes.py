"""The nodes that `compare` names, and what keeping them wins back."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnx_models import perceptron, written

import kernelproof as kp
from kernelproof.harness.checks.comparing.causes import _worth_keeping


def quantised(original, path, bits, others=0):
    """Save a model with the weights of some MatMul nodes rounded to so many bits."""
    model = onnx.load(original)
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        width = bits.get(node.name or node.output[0], others)
        if node.op_type == "MatMul" and node.input[1] in weights and width:
            w = numpy_helper.to_array(tensor := weights[node.input[1]])
            step = np.abs(w).max(0) / (2 ** (width - 1) - 1)
            tensor.CopyFrom(numpy_helper.from_array(np.rint(w / step) * step, tensor.name))
    onnx.save(model, path)
    return path


def test_what_is_left_is_the_error_of_a_model_that_keeps_those_nodes(tmp_path):
    original, bits = perceptron(tmp_path), {"m1": 5, "m2": 12, "m3": 3}
    x = {"x": np.random.default_rng(0).normal(size=(4, 32))}
    causes = kp.compare(original, quantised(original, tmp_path / "all.onnx", bits), inputs=x).causes
    assert [cause["node"] for cause in causes] == ["m3", "m1", "m2"]

    def error(**bits):
        other = quantised(original, tmp_path / "some.onnx", bits)
        return kp.compare(original, other, inputs=x).outputs["y"]["error"]

    left, alone = [error(m1=5, m2=12), error(m2=12), 0], [error(m3=3), error(m1=5), error(m2=12)]
    assert [cause["left"] for cause in causes] == pytest.approx(left, rel=0.01)
    assert [cause["alone"] for cause in causes] == pytest.approx(alone, rel=0.01)


def test_a_node_that_amplifies_an_error_is_not_its_cause(tmp_path):
    graph = """(float[4, 32] x) => (float[4, 32] y) {
        m = MatMul(x, w)  phase = Mul(m, k)  wave = Sin(phase)  y = Neg(wave) }"""
    original = written(tmp_path, graph, w=(32, 32), k=np.float32(100))
    report = kp.compare(original, quantised(original, tmp_path / "other.onnx", {"m": 10}))
    assert [cause["node"] for cause in report.causes] == [report.enters] == ["m"]
    assert "It grows most at wave, which only amplifies it" in repr(report)


def test_a_large_error_that_reaches_no_output_is_not_named(tmp_path):
    graph = """(float[4, 32] x) => (float[4, 32] y) {
        a = MatMul(x, v)  faint = Mul(a, k)  b = MatMul(x, w)  y = Add(faint, b) }"""
    original = written(tmp_path, graph, v=(32, 32), w=(32, 32), k=np.float32(1e-9))
    report = kp.compare(original, quantised(original, tmp_path / "other.onnx", {"a": 2, "b": 8}))
    assert [cause["node"] for cause in report.causes] == ["b"]


def test_a_node_whose_output_was_renamed_is_blamed_and_not_the_next(tmp_path):
    graph = "(float[4, 32] x) => (float[4, 32] y) {{ {0} = MatMul(x, w)  y = Softmax({0}) }}"
    original, renamed = (written(tmp_path, graph.format(n), n, w=(32, 32)) for n in ("m", "m_q"))
    report = kp.compare(original, quantised(renamed, tmp_path / "other.onnx", {"m_q": 4}))
    assert [(cause["node"], cause["counterpart"]) for cause in report.causes] == [("m", "m_q")]
    assert "spread" not in repr(report)


def test_a_renamed_tensor_that_means_something_else_is_not_matched(tmp_path):
    graph = """(float[4, 32] x) => (float[4, 32] y) {{
        {0} = Mul(x, a)  scaled = Mul({0}, b)  y = MatMul(scaled, w) }}"""
    two, three = np.float32(2), np.float32(3)
    original = written(tmp_path, graph.format("p"), "first", a=two, b=three, w=(32, 32))
    moved = written(tmp_path, graph.format("q"), "second", a=three, b=two, w=(32, 32))
    report = kp.compare(original, quantised(moved, tmp_path / "other.onnx", {"y": 8}))
    assert [point["tensor"] for point in report.drift] == ["scaled", "y"]


def test_an_error_that_is_spread_over_many_nodes_is_said_to_be(tmp_path):
    nodes = " ".join(f"t{n + 1} = MatMul(t{n}, w{n})" for n in range(40))
    rng = np.random.default_rng(0)
    turns = {f"w{n}": np.linalg.qr(rng.normal(size=(32, 32)))[0].astype("f") for n in range(40)}
    original = written(tmp_path, f"(float[4, 32] t0) => (float[4, 32] t40) {{ {nodes} }}", **turns)
    report = kp.compare(original, quantised(original, tmp_path / "other.onnx", {}, others=8))
    assert "keeping a few wins back little" in repr(report)


def test_the_cause_is_looked_for_in_the_worst_sample(tmp_path):
    graph = "(float[8] x) => (float[8] y) { n = Neg(x)  c = Max(n, least)  y = Neg(c) }"
    models = (written(tmp_path, graph, f"at{n}", least=np.float32(-n)) for n in (99, 6))
    (folder := tmp_path / "samples").mkdir()
    for index in range(9):
        np.save(folder / f"{index}.npy", np.full(8, 12 if index == 7 else 1))
    assert kp.compare(*models, inputs=folder).findings[0].node == "c"


@pytest.mark.parametrize(
    ("errors", "count"), [([0.3, 0.02, 0.005, 0.07, 0.1, 0.04], 2), ([0.3, 0.2, 0.25, 0.1], 3)]
)
def test_a_node_is_named_only_if_keeping_it_beats_every_shorter_list(errors, count):
    assert _worth_keeping(errors) == count


LAYERS = (
    "/encoder/layer.1/intermediate/dense/MatMul",
    "/encoder/layer.3/attention/self/value/MatMul",
    "/encoder/layer.4/output/dense/MatMul",
)


@pytest.mark.parametrize(("coarse", "others"), [(LAYERS[1:2], 0), (LAYERS, 0), (LAYERS, 8)])
def test_the_coarse_layers_of_minilm_are_named_and_no_others(tmp_path, coarse, others):
    original = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    other = quantised(original, tmp_path / "coarse.onnx", dict.fromkeys(coarse, 3), others)
    report = kp.compare(original, other, samples=1)
    assert sorted(cause["node"] for cause in report.causes) == sorted(coarse)
    assert report.causes[-1]["left"] < report.outputs["last_hidden_state"]["error"] / 3
