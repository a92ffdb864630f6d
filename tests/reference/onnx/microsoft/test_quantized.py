"""The quantised ops of com.microsoft: known answers, and wrong ones that must fail."""

import numpy as np
import pytest
from judging import f32, i32, outcome

from kernelproof import evaluate
from kernelproof.core.errors import InvalidCall

N_BITS = "com.microsoft.MatMulNBits"


def u8(values):
    return np.array(values, np.uint8)


def span(name, scale, zero):
    return {f"{name}_scale": f32(scale), f"{name}_zero_point": u8(zero)}


PAIR = {"A": u8([0, 14, 255]), "B": u8([7])} | span("A", 0.5, 10) | span("B", 0.25, 3)
UNARY = {"X": u8([0, 100, 110])} | span("X", 0.1, 100)
IMAGE = {"X": u8([[[10, 20], [12, 27]]])} | span("x", 1, 10) | span("y", 0.3, 1)
LOGITS = {"X": u8([[1, 1], [1, 2]]), "X_scale": f32(np.log(2)), "x_zero_point": u8(9)}
SHARES = LOGITS | span("y", 1 / 256, 0)
CHOICE = {"condition": np.array([True, False]), "X": u8([9]), "Y": u8([9])} | span("x", 1, 0)
PARTS = {"0": u8([9]), "1": f32(1), "2": u8(0), "3": u8([9]), "4": f32(2), "5": u8(4)}
GEMM = {"A": u8([[3, 5]]), "B": u8([[4, 1], [0, 9]]), "C": i32([10, -4])}
GEMM |= span("a", 0.5, 1) | span("b", [1, 2], [0, 1])


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "right"),
    [
        ("QLinearAdd", PAIR | span("C", 0.3, 20), {}, [7, 30, 255]),
        ("QLinearMul", PAIR | span("C", 0.3, 20), {}, [3, 27, 255]),
        ("QLinearSigmoid", UNARY | span("Y", 1 / 256, 0), {}, [0, 128, 187]),
        ("QLinearLeakyRelu", UNARY | span("Y", 0.1, 50), {"alpha": 0.2}, [30, 50, 60]),
        ("QLinearSoftmax", SHARES, {"opset": 13, "axis": 0}, [[128, 85], [128, 171]]),
        ("QLinearSoftmax", SHARES, {"opset": 11, "axis": 0}, [[51, 51], [51, 102]]),
        ("QLinearWhere", CHOICE | span("y", 2, 4) | span("z", 0.5, 1), {}, [19, 21]),
        ("QLinearConcat", span("Y", 0.5, 1) | PARTS, {"axis": 0}, [19, 21]),
        ("QLinearGlobalAveragePool", IMAGE, {}, [[[18], [33]]]),
        ("QLinearGlobalAveragePool", IMAGE, {"channels_last": 1}, [[[4, 46]]]),
        (
            "QLinearAveragePool",
            IMAGE,
            {"kernel_shape": [2], "pads": [0, 1]},
            [[[18, 34], [33, 58]]],
        ),
        (
            "QLinearAveragePool",
            IMAGE,
            {"kernel_shape": [2], "pads": [0, 1], "count_include_pad": 1, "channels_last": 1},
            [[[4, 46], [4, 29]]],
        ),
        ("QGemm", GEMM | span("y", 0.7, 5), {"alpha": 2}, [[31, 85]]),
    ],
)
def test_the_right_levels_pass_and_each_neighbour_fails(name, inputs, attrs, right):
    name, right = f"com.microsoft.{name}", u8(right)
    assert outcome(name, inputs, attrs, right) == "pass"
    for place in np.ndindex(right.shape):
        for step in (1, 255):
            wrong = right.copy()
            wrong[place] = (int(right[place]) + step) % 256
            assert outcome(name, inputs, attrs, wrong) == "value"


def test_a_half_may_go_to_either_neighbour_and_no_further():
    inputs = {"A": u8([2]), "B": u8([3])} | span("A", 1, 0) | span("B", 1, 0) | span("C", 2, 0)
    verdicts = [outcome("com.microsoft.QLinearAdd", inputs, {}, u8([y])) for y in (1, 2, 3, 4)]
    assert verdicts == ["value", "pass", "pass", "value"]


def test_gemm_without_an_output_range_gives_floats():
    assert outcome("com.microsoft.QGemm", GEMM, {}, f32([[9, 28]])) == "pass"
    assert outcome("com.microsoft.QGemm", GEMM, {}, f32([[9, 28.0001]])) == "value"
    with pytest.raises(InvalidCall, match="goes with y_zero_point"):
        evaluate("com.microsoft.QGemm", GEMM | {"y_scale": f32(1)})


@pytest.mark.parametrize(
    ("bits", "zero_points", "first", "last"),
    [
        (2, None, 1 - 2, 1 - 2),
        (4, None, 9 - 8, 9 - 8),
        (8, None, 0x39 - 128, 0x39 - 128),
        (2, u8([0b1100]), 1 - 0, 1 - 3),
        (4, u8([[0x52]]), 9 - 2, 9 - 5),
        (4, f32([[0.5, 1.25]]), 9 - 0.5, 9 - 1.25),
    ],
)
def test_weights_are_packed_low_bits_first_in_blocks(bits, zero_points, first, last):
    inputs = {
        "A": np.eye(17, dtype=np.float32)[[0, 16]],
        "B": np.full((1, 2, 2 * bits), 0x39, np.uint8),
    }
    inputs |= {"scales": f32([[2, -3]]), "bias": f32([100])}
    inputs |= {} if zero_points is None else {"zero_points": zero_points}
    (y,) = evaluate(N_BITS, inputs, {"K": 17, "N": 1, "bits": bits, "block_size": 16})
    assert y.tolist() == [[100 + 2 * first], [100 - 3 * last]]


def rounded_by_blocks(a, block, steps, rounding=np.rint):
    blocks = a.reshape(-1, block)
    step = np.abs(blocks).max(-1, keepdims=True) / steps
    return (rounding(blocks / step) * step).reshape(a.shape)


@pytest.mark.parametrize(
    ("change", "passing_levels"),
    [
        (lambda a: a, {0, 1, 2, 3, 4}),
        (lambda a: a.astype(np.float16), {2, 3, 4}),
        (lambda a: rounded_by_blocks(a, 32, 127), {3, 4}),
        (lambda a: rounded_by_blocks(a, 32, 127, np.floor), set()),
        (lambda a: rounded_by_blocks(a, 32, 7), set()),
        (lambda a: a * (np.arange(256) != 255), set()),
    ],
    ids=["float32", "float16", "int8", "int8 rounded down", "int4", "a dropped term"],
)
def test_each_accuracy_level_allows_its_own_loss(change, passing_levels):
    rng = np.random.default_rng(0)
    a, levels = (
        rng.standard_normal((16, 256), np.float32),
        rng.integers(0, 256, (24, 256), np.uint8),
    )
    levels[0] = 255  # a column of one sign, in which a bias adds up
    inputs = {"A": a, "B": levels.reshape(24, 8, 32), "scales": np.full((24, 8), 0.01, np.float32)}
    y = change(a).astype(np.float32) @ ((levels.T - np.float32(128)) * np.float32(0.01))
    attrs = {"K": 256, "N": 24, "bits": 8, "block_size": 32}
    verdicts = [outcome(N_BITS, inputs, attrs | {"accuracy_level": n}, y) for n in range(5)]
    assert verdicts == ["pass" if n in passing_levels else "value" for n in range(5)]


def test_level_4_allows_the_worst_case_where_roundings_all_go_one_way():
    a = f32([127, *[0.49] * 255])  # every element but the first rounds to 0
    inputs = {"A": a, "B": np.full((1, 1, 128), 0x99, np.uint8), "scales": f32([1])}
    attrs = {"K": 256, "N": 1, "block_size": 256, "accuracy_level": 4}
    assert outcome(N_BITS, inputs, attrs, f32([127])) == "pass"
    assert outcome(N_BITS, inputs, attrs, f32([120])) == "value"
