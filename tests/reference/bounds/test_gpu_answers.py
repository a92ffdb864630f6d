"""Answers that an NVIDIA H100 gave, which are legal, each beside a wrong one."""

from dataclasses import replace

import numpy as np
import pytest
from judging import f32, outcome

from kernelproof.backends.torch.numerics import numerics_of
from kernelproof.core.numerics import FLOAT16, GLSL, WGSL


def test_a_shader_in_half_floats_is_held_to_wgsls_column_for_them():
    half, x = replace(WGSL, name="half", precision="float16"), f32([7.0])
    # It rounds x·log2(e) to float16, and gives 1092 for 1096.6.
    assert outcome("Exp", {"x": x}, {}, f32([1092]), model=half) == "pass"
    assert outcome("Exp", {"x": x}, {}, f32([1076]), model=half) == "value"
    assert outcome("Exp", {"x": x}, {}, f32([1092]), model=FLOAT16) == "value"
    assert outcome("Exp", {"x": x}, {}, f32([1096.5]), model=WGSL) == "value"
    thirds = {"a": f32([1]), "b": f32([3])}
    for ulps, verdict in ((2.4, "pass"), (4, "value")):
        got = f32([(1 + ulps * 2**-10) / 3])
        assert outcome("RealDiv", thirds, {}, got, model=half) == verdict


def test_a_quantised_result_is_open_where_its_real_overflows_half_floats():
    half = replace(WGSL, name="half", precision="float16")

    def judged(x, model):
        scales = {"x_scale": 1, "y_scale": 1}
        return outcome("tflite.EXP", {"x": np.int8([x])}, scales, np.int8([-128]), model=model)

    assert judged(12, half) != "value"
    assert judged(10, half) == judged(12, WGSL) == "value"


@pytest.mark.parametrize("place", range(3000, 3400, 7))
def test_a_shaders_asinh_may_be_infinite_only_where_its_formula_cancels(place):
    x = f32([*range(1, 32), -place])
    got = np.arcsinh(x)
    got[-1] = -np.inf  # log(x + sqrt(x² + 1))
    assert outcome("Asinh", {"x": x}, {}, got, model=GLSL) != "value"
    assert outcome("Asinh", {"x": x}, {}, got) == "value"
    x[-1] = -place / 100
    assert outcome("Asinh", {"x": x}, {}, got, model=GLSL) == "value"


def test_a_shader_may_multiply_out_the_slope_of_elu():
    inputs = {"dy": f32([np.inf]), "y": f32([-2])}
    assert outcome("EluGrad", inputs, {}, f32([np.nan]), model=GLSL) != "value"
    assert outcome("EluGrad", inputs, {}, f32([np.nan])) == "value"


def test_the_gradient_of_a_convolution_may_use_tf32_where_only_convolutions_may():
    cuda = numerics_of("cuda", tf32_products=False, tf32_convolutions=True)
    inputs = {"grad_output": f32([[[1]]]), "input": f32([[[0.8]]]), "weight": f32([[[1]]])}
    attrs = {"stride": [1], "padding": [0], "dilation": [1], "output_padding": [0]}
    attrs |= {"transposed": False, "groups": 1, "bias_sizes": [1]}

    def judged(of_weight, **model):
        got = f32([[[1]]]), f32([[[of_weight]]]), f32([1])
        return outcome("aten.convolution_backward.default", inputs, attrs, *got, **model)

    assert judged(0.7998047, model=cuda) == "pass"
    assert judged(0.7998047) == judged(0.797, model=cuda) == "value"


def test_a_group_norm_may_fold_its_mean_into_its_bias():
    inputs = {"input": f32([[[3.22e-08, 8.914354e-08]]]), "bias": f32([1])}
    call = "aten.group_norm.default", inputs, {"num_groups": 1, "eps": 1e-5}
    assert outcome(*call, f32([[[0.999991, 1.000009]]])) == "pass"
    assert outcome(*call, f32([[[0.999991, 1.0000087]]])) == "value"


@pytest.mark.parametrize(("size", "is_wrong"), [(2e19, False), (1e19, True)])
def test_a_variance_may_overflow_only_where_welfords_merge_does(size, is_wrong):
    x = f32([1, size])
    variance = outcome("aten.var.correction", {"self": x}, {}, f32(np.inf))
    norm = outcome("aten.layer_norm.default", {"input": x}, {"normalized_shape": [2]}, f32([0, 0]))
    assert (variance == "value", norm == "value") == (is_wrong, is_wrong)


@pytest.mark.parametrize(("size", "is_wrong"), [(1.2e19, False), (1e18, True)])
def test_the_same_holds_for_onnxs_norms(size, is_wrong):
    inputs = {"X": f32([[[size, -size]]]), "scale": f32([1]), "bias": f32([0])}
    got = outcome("onnx.GroupNormalization", inputs, {"num_groups": 1}, f32([[[0, 0]]]))
    assert (got == "value") == is_wrong


@pytest.mark.parametrize(("size", "is_wrong"), [(32800, False), (16000, True)])
def test_a_product_of_three_may_overflow_in_its_first_pair(size, is_wrong):
    factors = [[1, 1]], [[size], [size]], [[0]]
    inputs = {str(place): np.float16(x) for place, x in enumerate(factors)}
    call = "aten.einsum.default", inputs, {"equation": "ij,jk,kd->id"}
    assert (outcome(*call, np.float16([[np.nan]])) == "value") == is_wrong


def test_a_scatter_may_add_each_term_to_its_start():
    def judged(start, terms, got):
        inputs = {"self": start, "index": np.zeros(len(terms), np.int64), "src": terms}
        return outcome("aten.scatter_add.default", inputs, {"dim": 0}, got)

    start, terms = f32([1, 1]), np.full(8, 2**-24, np.float32)
    assert judged(start, terms, start) == "pass"  # every term is lost
    assert judged(start, terms, f32([1 - 2**-20, 1])) == "value"
    assert judged(start, terms, f32([1, 1 + 2**-23])) == "value"
    half = np.float16
    assert judged(half([-32800]), half([-32800, 2048]), half([-np.inf])) != "value"
    assert judged(half([-30000]), half([-30000, 2048]), half([-np.inf])) == "value"
