"""Models that hold float8, 4-bit and blocked tensors."""

import ml_dtypes
import numpy as np
import pytest
from onnx_models import checked, planted, written

from kernelproof import evaluate

ROUND_TRIP = """(float[8, 32] x) => (float[8, 32] y) {
    a = MatMul(x, w)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)  y = Tanh(d) }"""


def round_trip(folder, dtype):
    zero = np.zeros((), getattr(ml_dtypes, dtype))
    return written(folder, ROUND_TRIP, opset=21, w=(32, 32), s=np.float32(0.11), z=zero)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e5m2", "int4", "uint4"])
def test_quantised_activations_are_judged_by_the_references(tmp_path, dtype):
    report, details = checked(model := round_trip(tmp_path, dtype))
    assert report.ok and details["node_counts"]["judged"] == 4 and "second_opinions" not in details
    wrong = "if op == 'onnx.QuantizeLinear': y[0] = np.roll(y[0], 1)"
    assert [f.node for f in checked(model, planted(tmp_path, node=wrong))[0].findings] == ["q"]


def test_a_backend_that_is_given_no_float8_has_those_nodes_judged_inside_the_model(tmp_path):
    report, details = checked(round_trip(tmp_path, "float8_e4m3fn"), "openvino:precision=f32")
    assert report.ok and details["node_counts"]["judged"] == 4


def test_a_quantised_embedding_is_judged_on_tokens_from_its_whole_table(tmp_path):
    rng = np.random.default_rng(0)
    graph = """(int64[1, 8] ids) => (float[1, 8, 64] y) {
        y = com.microsoft.GatherBlockQuantized<block_size = 32>(table, ids, scales) }"""
    table = rng.integers(-8, 8, (300, 64)).astype(ml_dtypes.int4)
    weights = {"table": table, "scales": rng.random((300, 2), "f")}
    model = written(tmp_path, graph, opset=21, domains=', "com.microsoft": 1', **weights)
    report, details = checked(model)
    assert report.ok and "second_opinions" not in details
    backend = planted(tmp_path, node="y[0] = y[0] * np.float32(1 + (inputs['indices'].max() > 99))")
    assert [finding.node for finding in checked(model, backend)[0].findings] == ["y"]


@pytest.mark.parametrize(
    ("attrs", "wanted"),
    [
        ({"to": 17}, [0.3125, 16, 20, 448, -448]),
        ({"to": 17, "saturate": 0}, [0.3125, 16, 20, np.nan, np.nan]),
        ({"to": 19, "saturate": 0}, [0.3125, 16, 20, 512, -np.inf]),
        ({"to": 23}, [0.5, 6, 6, 6, -6]),
    ],
)
def test_a_cast_to_a_narrow_float_rounds_to_even_and_saturates(attrs, wanted):
    (y,) = evaluate("onnx.Cast", {"input": np.float32([0.3, 17, 19, 500, -1e9])}, attrs)
    np.testing.assert_array_equal(y.astype(float), wanted)
