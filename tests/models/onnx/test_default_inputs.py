"""The inputs that an ONNX model gets with no help."""

import numpy as np
import pytest
from onnx_models import written
from PIL import Image

from kernelproof.core.errors import UsageError
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.harness.checks.models.trace.inputs import other_shapes

CONVOLUTION = "(float[n, c, h, w] x) => (float[n, 2, a, b] y) { y = Conv(x, k) }"


def shapes(case):
    return {name: list(x.shape) for name, x in case.feeds.items()}


def passing_on(folder, ports, **options):
    first = ports.partition(",  ")[0]
    graph = f"({ports}) => ({first.rpartition(' ')[0]} y) {{ y = Identity({first.split()[-1]}) }}"
    return prepare(written(folder, graph), **options)


def test_a_convolution_tells_the_channels_and_a_picture_is_not_negative(tmp_path):
    case = prepare(written(tmp_path, CONVOLUTION, k=(2, 3, 3, 3)))
    assert shapes(case) == {"x": [1, 3, 128, 128]}
    assert case.feeds["x"].min() >= 0
    assert [shapes(other) for other in other_shapes(case)] == [{"x": [2, 3, 96, 96]}]


def test_other_floats_have_both_signs_unless_that_gives_nan(tmp_path):
    assert passing_on(tmp_path, "float[1, 64] x").feeds["x"].min() < 0
    root = written(tmp_path, "(float[1, 64] x) => (float[1, 64] y) { y = Sqrt(x) }")
    assert prepare(root).feeds["x"].min() >= 0


def test_audio_gets_a_second_at_its_rate(tmp_path):
    case = passing_on(tmp_path, "float[a, b] input,  float[2, c, 8] state, int64 sr")
    assert shapes(case) == {"input": [1, 16000], "state": [2, 1, 8], "sr": []}
    assert case.feeds["sr"] == 16000


def test_a_decoder_runs_with_a_filled_cache_and_an_empty_one(tmp_path):
    case = passing_on(
        tmp_path,
        "int64[batch, new] input_ids,  int64[batch, all] attention_mask, "
        "int64[batch, new] position_ids, float[batch, 2, old, 4] past_key",
    )
    forms = [case, *other_shapes(case)]
    assert [x.feeds["past_key"].shape[2] for x in forms] == [8, 3, 0]
    assert [x.feeds["attention_mask"].shape for x in forms] == [(1, 16), (2, 8), (1, 8)]
    assert [x.feeds["position_ids"][0, 0] for x in forms] == [8, 3, 0]


def test_other_sizes_are_tried_before_it_gives_up(tmp_path):
    graph = "(float[batch, n] x) => (float[batch, 2] y) { a = Abs(x)  y = MatMul(a, w) }"
    assert shapes(prepare(written(tmp_path, graph, w=(224, 2)))) == {"x": [1, 224]}
    with pytest.raises(UsageError, match="--shape"):
        prepare(written(tmp_path, graph, w=(223, 2)))


def test_empty_inputs_and_float64_are_valid(tmp_path):
    (x,) = passing_on(tmp_path, "double[0, 3] x").feeds.values()
    assert (x.shape, x.dtype) == ((0, 3), np.float64)


def test_a_picture_fits_a_channels_first_input_of_any_size(tmp_path):
    Image.new("RGB", (7, 5), (255, 0, 0)).save(tmp_path / "red.png")
    model = written(tmp_path, CONVOLUTION, k=(2, 3, 3, 3))
    x = prepare(model, inputs={"x": tmp_path / "red.png"}).feeds["x"]
    assert (x.shape, x[0, :, 0, 0].tolist()) == ((1, 3, 5, 7), [1, 0, 0])


@pytest.mark.parametrize(("dtype", "most", "past"), [("float16", 65504, 7e4), ("uint8", 255, 256)])
def test_a_value_that_overflows_its_input_is_refused(tmp_path, dtype, most, past):
    assert passing_on(tmp_path, f"{dtype}[1] x", inputs={"x": [most]}).feeds["x"] == most
    with pytest.raises(UsageError, match=dtype):
        passing_on(tmp_path, f"{dtype}[1] x", inputs={"x": [past]})


def test_a_vast_output_is_refused_by_its_real_size(tmp_path):
    graph = "(float[40000, 1] a, float[1, 40000] b) => (float[40000, 40000] y) { y = Add(a, b) }"
    with pytest.raises(UsageError, match="limit"):
        prepare(written(tmp_path, graph))
