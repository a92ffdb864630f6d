"""A model passes only if every node and output was judged, as the kernel that the model runs."""

import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import checked, perceptron, planted, wrapped, written

import kernelproof
from kernelproof.harness.checks.models.subjects import prepare

MICROSOFT = ', "com.microsoft": 1'
# The reference of Det takes at most 8 rows.
WITH_DET = "(float[6, 9, 9] x) => (float[6] y) { r = Relu(x)  p = Det(r)  y = Sigmoid(p) }"


def blamed(report):
    return [finding.node for finding in report.findings]


def status(report):
    return report.results[0].status


@pytest.mark.parametrize("factor", [1, 1.001, -100])
def test_a_node_with_no_reference_gets_a_second_opinion(tmp_path, factor):
    backend = wrapped(tmp_path, f"y[0] * {factor} if ops == ['Det'] else y[0]")
    report, _ = checked(written(tmp_path, WITH_DET), backend)
    if factor == 1:
        assert report.ok and "judged 3 nodes and the outputs, at 1 shape; 1 by onnx.re" in repr(
            report
        )
    else:
        assert blamed(report) == ["p"] and "against onnx.reference" in report.findings[0].message


def test_a_runtime_is_never_its_own_second_opinion(tmp_path):
    graph = "(float[3, 3] x) => (float[3, 3] y) { i = com.microsoft.Inverse(x)  y = Abs(i) }"
    path = written(tmp_path, graph, domains=MICROSOFT)
    for backend in ("onnxruntime", wrapped(tmp_path)):
        report, details = checked(path, backend)
        assert (status(report), report.avoid) == ("inconclusive", [])
        assert [node["name"] for node in details["unjudged_nodes"]] == ["i"]
    with pytest.raises(kernelproof.NoBackendWorks, match="no other runtime"):
        kernelproof.select_backend(path, "onnxruntime")


def test_another_runtime_gives_one_where_onnx_has_none(tmp_path):
    graph = """(float[2, 8] x) => (float[2, 4] y) {
        y = com.microsoft.FusedGemm<activation = "Relu">(x, w) }"""
    path = written(tmp_path, graph, domains=MICROSOFT, w=(8, 4))
    report, details = checked(path)
    assert (report.ok, details["second_opinions"]) == (True, {"y": "openvino"})
    assert blamed(checked(path, wrapped(tmp_path, "y[0] * 1.01"))[0]) == ["y"]


def levels(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(
        np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype
    )


def scales(*shape):
    return np.random.default_rng(shape).uniform(0.001, 0.004, shape).astype(np.float32)


QUANTISED = {
    "DynamicQuantizeMatMul": (
        "(float[3, 16] x) => (float[3, 8] y) { y = OP(x, w, s, z, b) }",
        {"w": levels(16, 8) // 2, "s": scales(8), "z": levels(8) // 2, "b": scales(8)},
    ),
    "MatMulIntegerToFloat": (
        "(uint8[3, 16] x) => (float[3, 8] y) { y = OP(x, w, a, s, z) }",
        {"w": levels(16, 8), "a": scales(), "s": scales(8), "z": levels()},
    ),
    "DynamicQuantizeLSTM": (
        """(float[6, 2, 8] x) => (float[6, 2, 2, 4] y) {
        y = OP<hidden_size = 4, direction = "bidirectional">(x, w, r, b, , , , , s, z, s, z) }""",
        {"w": levels(2, 8, 16), "r": levels(2, 4, 16), "b": scales(2, 32)}
        | {"s": scales(2), "z": levels(2)},
    ),
}


@pytest.mark.parametrize("op", QUANTISED)
def test_the_ops_of_onnxruntimes_quantisers_have_definitions(tmp_path, op):
    graph, weights = QUANTISED[op]
    graph = graph.replace("OP", f"com.microsoft.{op}")
    path = written(tmp_path, graph, domains=MICROSOFT, **weights)
    report, details = checked(path)
    assert (report.ok, details["second_opinions"]) == (True, {"y": "its definition in NumPy"})
    assert blamed(checked(path, wrapped(tmp_path, "y[0] * 1.03"))[0]) == ["y"]


def test_a_provider_that_ran_no_node_gets_no_pass(tmp_path):
    graph = "(float[2, 8] x) => (float[2, 8] y) { n = Neg(w)  a = Add(x, n)  y = Softmax(a) }"
    path = written(tmp_path, graph, w=(8,))
    assert checked(path)[0].ok
    report, details = checked(path, "onnxruntime:provider=AzureExecutionProvider")
    assert status(report) == "inconclusive" and "ran none of its nodes" in repr(report)
    assert {"Add", "Softmax"} <= {node["op"] for node in details["host_nodes"]}


@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_node_that_is_declined_alone_is_judged_inside_the_model(tmp_path, factor):
    graph = "(float[2, 8] x) => (float[2, 8] y) { m = Mul(x, w)  s = Sign(m)  y = Add(s, x) }"
    node = "if op == 'onnx.Mul': raise kernelproof.Unsupported('not alone')"
    backend = planted(tmp_path, node=node, graph=f"scale(model, 'w', {factor})")
    report, details = checked(written(tmp_path, graph, w=(8,)), backend)
    assert (blamed(report), details["node_counts"]["judged"]) == (["m"] * (factor != 1), 3)


def test_one_inside_a_loop_stays_unjudged(tmp_path):
    graph = """(float[3] x) => (float[3] y) <int64 n = {2}, bool go = {1}> {
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[3] v) => (bool more, float[3] next)
        { t = Tanh(v)  next = Neg(t)  more = Identity(c) }> }"""
    node = "if op == 'onnx.Tanh': raise kernelproof.Unsupported('not alone')"
    report, _ = checked(written(tmp_path, graph), planted(tmp_path, node=node))
    assert status(report) == "inconclusive" and "the node t could not be judged" in repr(report)


@pytest.mark.parametrize(
    ("condition", "opset", "batch", "is_wrong"),
    [
        ("model.opset_import[0].version == 15", 15, "2", True),
        ("model.opset_import[0].version == 15", 17, "2", False),
        ("model.graph.initializer", 17, "2", True),
        ("not model.graph.initializer", 17, "2", False),
        ("not axes[0].dim_value and axes[1].dim_value", 17, "n", True),
        ("not axes[0].dim_value", 17, "2", False),
    ],
    ids=["opset", "another opset", "constant", "fed", "free axis", "fixed axis"],
)
def test_a_node_alone_is_the_kernel_that_the_model_runs(
    tmp_path, condition, opset, batch, is_wrong
):
    graph = f"(float[{batch}, 8] x) => (float[{batch}, 4] y) {{ t = Tanh(x)  y = MatMul(t, w) }}"
    backend = wrapped(tmp_path, f"y[0] * 1.01 if 'MatMul' in ops and {condition} else y[0]")
    report, _ = checked(
        written(tmp_path, graph, opset=opset, w=(8, 4)), backend, out=tmp_path / "o"
    )
    assert [finding.op for finding in report.findings] == ["onnx.MatMul"] * is_wrong
    for finding in report.findings:  # its script writes the node in the same way
        ran = subprocess.run([sys.executable, tmp_path / "o" / finding.script], capture_output=True)
        assert b"FAULT" in ran.stdout, ran


def four_bits(folder, level):
    graph = f"""(float[1, 256] x) => (float[1, 64] y) {{ y = com.microsoft.MatMulNBits
        <K = 256, N = 64, bits = 4, block_size = 32, accuracy_level = {level}> (x, B, s) }}"""
    return written(folder, graph, opset=21, domains=MICROSOFT, B=levels(64, 8, 16), s=scales(512))


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_four_bit_weights_pass_at_the_accuracy_that_they_ask_for(tmp_path, backend):
    assert checked(four_bits(tmp_path, 4), backend)[0].ok


@pytest.mark.parametrize(("level", "factor"), [(4, 1.05), (0, 1.003)])
def test_and_fail_past_it(tmp_path, level, factor):
    backend = planted(tmp_path, node=f"y[0] = y[0] * np.float32({factor})")
    assert set(blamed(checked(four_bits(tmp_path, level), backend)[0])) == {"y"}


def dequantising(folder):
    graph = """(float[4, 256] x) => (float[4, 64] y) {
        d = DequantizeLinear<axis = 1>(w, s)  y = MatMul(x, d) }"""
    return written(folder, graph, opset=21, w=levels(256, 64, dtype=np.int8), s=scales(64))


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_runtime_is_held_to_the_dynamic_quantisation_that_an_app_gets(tmp_path, backend):
    report, details = checked(path := dequantising(tmp_path), backend)
    assert report.ok, report
    if backend == "onnxruntime":
        assert details["end_to_end"]["error"] > 1e-4
        assert not checked(path, planted(tmp_path, answer="y[0] = y[0] * np.float32(1.1)"))[0].ok


def test_openvino_loads_a_model_with_no_setting_of_ours(tmp_path, monkeypatch):
    from kernelproof.backends.onnx.openvino import OpenVino

    configs = []
    for backend in (OpenVino(), OpenVino(precision="f32")):
        compile_model = backend.core.compile_model
        spy = SimpleNamespace(
            read_model=backend.core.read_model,
            compile_model=lambda *given, c=compile_model: configs.append(given[2]) or c(*given),
        )
        monkeypatch.setattr(backend, "core", spy)
        backend.load_model(prepare(perceptron(tmp_path)).model.source)
    assert configs == [{}, {"INFERENCE_PRECISION_HINT": "f32"}]


@pytest.mark.parametrize(("source", "is_wrong"), [("s", False), ("c", True)])
def test_levels_may_move_only_after_a_node_that_blows_up_rounding(tmp_path, source, is_wrong):
    graph = f"""(float[16, 64] x) => (float[16, 64] y) {{
        m = Mul(x, w)  s = Sin(m)  c = Mul(x, v)  q, scale, zero = DynamicQuantizeLinear({source})
        d = DequantizeLinear(q, scale, zero)  y = Add(d, s) }}"""
    path = written(tmp_path, graph, w=np.linspace(1e4, 2e4, 64, dtype=np.float32), v=(64,))
    # One last place of w, as a reordered product gives, moves as many levels as this does to c.
    rewrite = "scale(model, 'w', 1 + 2**-23); scale(model, 'v', 1 + 0.01 * (np.arange(64) % 2))"
    report, _ = checked(path, planted(tmp_path, graph=rewrite))
    assert bool(report.avoid) == is_wrong, report


def test_a_shape_of_our_own_that_the_runtime_declines_is_no_fault(tmp_path):
    refusal = "if shapes[-1][0][0] == 2: raise {}('batch must be 1')"
    path = perceptron(tmp_path)
    report, _ = checked(path, planted(tmp_path, answer=refusal.format("kernelproof.Unsupported")))
    assert report.ok and "batch must be 1" in repr(report)
    assert checked(path, planted(tmp_path, answer=refusal.format("RuntimeError")))[0].avoid


@pytest.mark.parametrize("answer", ["y[0]", "y[0] * 0 + 777", "y[0] * 0", "y[0] * 1.05"])
def test_a_faulty_node_explains_only_its_own_share_of_the_output(tmp_path, answer):
    graph = "(float[4, 8] x) => (float[4, 8] y) { m = Mul(x, w)  y = Tanh(m) }"
    backend = planted(
        tmp_path,
        node="y[0] = y[0] * np.float32(1.001) if op == 'onnx.Mul' else y[0]",
        graph="scale(model, 'w', 1.001)",
        answer=f"y[0] = ({answer}).astype(np.float32)",
    )
    report, _ = checked(written(tmp_path, graph, w=(8,)), backend)
    assert blamed(report) == ["m", *[None] * (answer != "y[0]")]


@pytest.mark.parametrize(
    ("node", "twist"),
    [
        ("y = RandomNormalLike(x)", "y[0] * 1.5"),
        ("y = RandomUniformLike<low = -1.0>(x)", "abs(y[0])"),
        ("y = Dropout(x, ratio, training)", "y[0] * 0.75"),
    ],
)
def test_a_random_node_is_judged_by_its_distribution(tmp_path, node, twist):
    graph = f"(float[4, 8] x) => (float[4, 8] y) {{ {node} }}"
    path = written(tmp_path, graph, ratio=np.float32(0.3), training=np.True_)
    report, details = checked(path)
    assert (report.ok, details["node_counts"]["judged"]) == (True, 1)
    backend = planted(tmp_path, answer=f"y[0] = {twist} if y[0].size > 32 else y[0]")
    assert "wrong distribution" in checked(path, backend)[0].findings[0].message


def test_onnxruntime_draws_bernoulli_the_wrong_way_round(tmp_path):
    path = written(tmp_path, "(float[8] x) => (float[8] y) { p = Sigmoid(x)  y = Bernoulli(p) }")
    assert "mean 0.7" in checked(path)[0].findings[0].message
    evaluator = "onnx.reference.ReferenceEvaluator(model)"
    assert not checked(path, wrapped(tmp_path, session=evaluator))[0].avoid


def test_a_form_of_a_newer_opset_is_read(tmp_path):
    newest = onnx.defs.onnx_opset_version()
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [2, 3, 4])
    w = helper.make_tensor_value_info("w", TensorProto.FLOAT, [4, 5])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [2, 3, 5])
    graph = helper.make_graph([helper.make_node("Gemm", ["x", "w"], ["y"])], "g", [x, w], [y])
    for opset in (newest, 17):
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        onnx.save(model, tmp_path / f"{opset}.onnx")
    evaluator = "onnx.reference.ReferenceEvaluator(model)"
    report, _ = checked(tmp_path / f"{newest}.onnx", wrapped(tmp_path, session=evaluator))
    assert report.ok and "1 by openvino" in repr(report)
    with pytest.raises(kernelproof.UsageError, match="cannot run"):
        checked(tmp_path / "17.onnx")


def test_a_long_chain_overflows_no_stack(tmp_path):
    nodes = "  ".join(f"t{i + 1} = Relu(t{i})" for i in range(1100))
    assert checked(written(tmp_path, f"(float[2] t0) => (float[2] t1100) {{ {nodes} }}"))[0].ok
