"""The step-by-step bound of the recurrent ops, on long runs that are right and wrong."""

import numpy as np
import pytest

from kernelproof.core.case import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
every_op = pytest.mark.parametrize("name", GATES)


def layer(name, steps=100, hidden=128, gain=1.0):
    rng, rows = np.random.default_rng(0), GATES[name] * hidden
    inputs = {
        "X": rng.normal(size=(steps, 2, 64)),
        "W": rng.normal(0, 0.1, (1, rows, 64)),
        "R": rng.normal(0, gain * hidden**-0.5, (1, rows, hidden)),
        "B": rng.normal(0, 0.1, (1, 2 * rows)),
    }
    return {key: x.astype(np.float32) for key, x in inputs.items()}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def computed(name, inputs, dtype=np.float32):
    """Y, Y_h and Y_c as a backend gives them that works in `dtype`."""
    x, (w,), (r,), (b,) = (inputs[key].astype(dtype) for key in "XWRB")
    h = c = np.zeros((x.shape[1], r.shape[1]), dtype)
    rows, (fed_bias, bias) = [], np.split(b, 2)
    for fed in x @ w.T + fed_bias:
        recalled = h @ r.T + bias
        sums = np.split(fed + recalled, GATES[name], 1)
        if name == "RNN":
            h = np.tanh(sums[0])
        elif name == "GRU":
            last = np.s_[:, -h.shape[1] :]
            candidate = np.tanh(fed[last] + sigmoid(sums[1]) * recalled[last])
            h = candidate + sigmoid(sums[0]) * (h - candidate)
        else:
            c = sigmoid(sums[2]) * c + sigmoid(sums[0]) * np.tanh(sums[3])
            h = sigmoid(sums[1]) * np.tanh(c)
        rows.append(h)
    outputs = [np.stack(rows)[:, None], h[None], c[None]][: 2 + (name == "LSTM")]
    return [y.astype(np.float32) for y in outputs]


def expectation(name, inputs, **attrs):
    op = get_op(f"onnx.{name}")
    attrs |= {"outputs": 2 + (name == "LSTM")} | (
        {"linear_before_reset": 1} if name == "GRU" else {}
    )
    return Expectation.of(op, op.complete(Case(op.name, inputs, attrs)))


@every_op
def test_a_long_run_is_judged_throughout_and_passes_only_if_it_is_right(name):
    inputs = layer(name)
    expected, right = expectation(name, inputs), computed(name, inputs)
    verdict = expected.judge(right)
    assert not verdict.mismatch and not verdict.notes
    assert verdict.unjudged < verdict.elements / 200
    one_bias = inputs["B"] * np.float32([1, 0]).repeat(inputs["B"].size // 2)
    wrong = {
        "zeros": [np.zeros_like(y) for y in right],
        "a dropped bias": computed(name, inputs | {"B": one_bias}),
        "float16": computed(name, inputs, np.float16),
        "a stale last state": [*right[:-1], computed(name, inputs | {"X": inputs["X"][:-1]})[-1]],
    }
    for fault, got in wrong.items():
        assert expected.judge(got).mismatch, fault
    # The last steps are held as tightly as the first.
    late = np.concatenate([right[0][:-1], wrong["float16"][0][-1:]])
    assert "at [99, " in expected.judge([late, *right[1:]]).mismatch.message


@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_two_swapped_gates_fail(name):
    inputs = layer(name)
    order = np.r_[128:256, :128, 256 : 128 * GATES[name]]
    swapped = {key: inputs[key][:, order] for key in "WR"}
    swapped["B"] = inputs["B"].reshape(2, -1)[:, order].reshape(1, -1)
    assert expectation(name, inputs).judge(computed(name, inputs | swapped)).mismatch


@every_op
def test_nan_must_reach_every_later_step(name):
    inputs = layer(name, steps=3, hidden=4)
    clean = computed(name, inputs)
    inputs["X"][0, 0, 0] = np.nan
    expected = expectation(name, inputs)
    verdict = expected.judge(computed(name, inputs))
    assert not (verdict.mismatch or verdict.unjudged)
    assert expected.judge(clean).mismatch


@pytest.mark.parametrize(("activation", "must_keep"), [("Relu", True), ("ThresholdedRelu", False)])
def test_only_a_threshold_may_turn_nan_into_zero(activation, must_keep):
    inputs = layer("RNN", steps=1, hidden=2)
    inputs["X"][:] = np.nan
    zeros = [np.zeros_like(y) for y in computed("RNN", inputs)]
    verdict = expectation("RNN", inputs, activations=[activation]).judge(zeros)
    assert bool(verdict.mismatch) == must_keep


def test_a_chaotic_run_may_leave_the_reference_but_not_its_own_path():
    inputs = layer("RNN", steps=200, gain=4)
    expected, right = expectation("RNN", inputs), computed("RNN", inputs)
    assert np.abs(right[1] - expected.outputs[1].value).max() > 1
    assert not expected.judge(right).mismatch
    assert expected.judge([right[0], expected.outputs[1].rounded()]).mismatch


def test_a_reversed_sequence_starts_at_its_own_end_and_what_follows_is_open():
    inputs = layer("RNN", steps=5, hidden=3)
    lengths = {"sequence_lens": np.int32([3, 3])}
    expected = expectation("RNN", inputs | lengths, direction="reverse")
    rows, last = computed("RNN", inputs | {"X": inputs["X"][2::-1]})
    zeros, ones = (
        expected.judge([np.concatenate([rows[::-1], np.full_like(rows[:2], fill)]), last])
        for fill in (0, 1)
    )
    assert not (zeros.mismatch or zeros.notes or ones.mismatch) and ones.notes
    rows, last = computed("RNN", inputs | {"X": inputs["X"][::-1]})
    assert expected.judge([rows[::-1], last]).mismatch


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"activations": ["Swish"]}, "must be among"),
        ({"activations": ["Affine"]}, "needs alpha and beta"),
        ({"activations": ["Relu"], "activation_alpha": [1]}, "left over"),
        ({"direction": "bidirectional"}, r"inputs.W: must have shape \[2, 3, 64\]"),
        ({"hidden_size": 4}, "attrs.hidden_size"),
    ],
)
def test_an_invalid_layer_is_refused(attrs, words):
    with pytest.raises(InvalidCall, match=words):
        expectation("RNN", layer("RNN", steps=2, hidden=3), **attrs)


@pytest.mark.parametrize(("x", "is_judged"), [(np.inf, False), (2.0, True)])
def test_an_infinite_gate_times_a_state_of_zeros_is_open(x, is_judged):
    ones = np.ones((1, 3, 1), np.float32)
    inputs = {"X": np.full((1, 1, 1), x, np.float32), "W": ones, "R": ones}
    got = [np.full(shape, -np.inf, np.float32) for shape in [(1, 1, 1, 1), (1, 1, 1)]]
    verdict = expectation("GRU", inputs, activations=["Relu", "Relu"]).judge(got)
    assert bool(verdict.mismatch) == is_judged
