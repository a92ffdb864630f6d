"""Attention on a cache that is quantised, shared between layers, or reordered by beams."""

import numpy as np
import pytest
from onnx_models import checked, planted, written

import kernelproof as kp
from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.case import Case
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

GROUPED, MULTI_HEAD = (f"com.microsoft.{n}Attention" for n in ("GroupQuery", "MultiHead"))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def is_right(name, inputs, attrs, answered=None, change=lambda outputs: outputs):
    """Judge ONNX Runtime's answer to a call, or to one with the `answered` inputs in its place."""
    case = get_op(name).complete(Case(name, inputs, attrs))
    got = OnnxRuntime().run(name, {**case.inputs, **(answered or {})}, case.attrs)
    verdict = Expectation.of(get_op(name), case).judge(change(list(got)))
    assert verdict.unjudged < verdict.elements / 20
    return verdict.mismatch is None


def quantised_call(bits, past, new):
    held = np.random.default_rng(0).integers(0, 256, (1, 1, past, 2 * bits), np.uint8)
    inputs = {"query": normal(1, new, 32), "key": normal(1, new, 16), "value": -normal(1, new, 16)}
    inputs |= dict.fromkeys(("past_key", "past_value"), held if bits == 4 else held.view(np.int8))
    inputs |= {
        "seqlens_k": np.int32([past + new - 1]),
        "total_sequence_length": np.int32([past + new]),
    }
    inputs |= dict.fromkeys(("k_scale", "v_scale"), np.float32([3 / 2 ** (bits - 1)]))
    attrs = dict.fromkeys(("k_quant_type", "v_quant_type"), "PER_TENSOR")
    return inputs, attrs | {"num_heads": 2, "kv_num_heads": 1, "kv_cache_bit_width": bits}


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("past", "new"), [(5, 1), (0, 4)])
def test_a_quantised_cache_is_held_to_its_levels_and_scales(bits, past, new):
    inputs, attrs = quantised_call(bits, past, new)
    assert is_right(GROUPED, inputs, attrs)
    for scale in ("k_scale", "v_scale"):
        assert not is_right(GROUPED, inputs, attrs, {scale: inputs[scale] * np.float32(1.001)})

    def one_level_off(outputs):
        outputs[2][0, 0, -1, 3] ^= 1
        return outputs

    assert not is_right(GROUPED, inputs, attrs, change=one_level_off)


@pytest.mark.parametrize(("past", "is_allowed"), [(0, True), (2, False)])
def test_only_a_first_prompt_may_read_its_keys_before_they_are_quantised(past, is_allowed):
    inputs, attrs = quantised_call(8, past, 3)
    plain = {name: x for name, x in inputs.items() if "scale" not in name}
    plain |= {name: inputs[name] * inputs["k_scale"] for name in ("past_key", "past_value")}
    y = kp.evaluate(GROUPED, plain, {"num_heads": 2, "kv_num_heads": 1})[0]
    assert is_right(GROUPED, inputs, attrs, change=lambda got: [y, *got[1:]]) is is_allowed


def test_with_no_new_keys_the_queries_attend_to_the_past_alone():
    inputs = {"query": normal(1, 2, 8), "key": normal(1, 0, 8), "value": normal(1, 0, 8)}
    inputs |= {"past_key": normal(1, 1, 3, 8), "past_value": -normal(1, 1, 3, 8)}
    inputs |= {"seqlens_k": np.int32([2]), "total_sequence_length": np.int32([3])}
    attrs = {"num_heads": 1, "kv_num_heads": 1}
    assert is_right(GROUPED, inputs, attrs)
    assert not is_right(GROUPED, inputs, attrs, {"seqlens_k": np.int32([1])})


def test_each_earlier_token_comes_from_the_beam_that_is_named():
    inputs = dict.fromkeys(("query", "key", "value"), normal(4, 1, 4))
    inputs |= {"past_key": normal(4, 1, 3, 4), "past_value": -normal(4, 1, 3, 4)}
    beams = np.int32([[[1, 0, 0], [0, 0, 0]], [[1, 1, 0], [0, 1, 0]]])
    inputs |= {"past_sequence_length": np.int32([2]), "cache_indirection": beams}
    attrs = {"num_heads": 1, "outputs": 4}
    assert is_right(MULTI_HEAD, inputs, attrs)
    assert not is_right(MULTI_HEAD, inputs, attrs, {"cache_indirection": 1 - beams})


@pytest.mark.parametrize(("dtype", "bits"), [("int8", 8), ("uint8", 4)])
def test_a_model_with_a_quantised_cache_is_judged_by_the_references(tmp_path, dtype, bits):
    cache = f"{dtype}[batch, 2, past_length, kv_cache_dim]"
    graph = f"""(float[batch, length, 128] embeds, {cache} past_key, {cache} past_value,
        int64[batch, total_length] attention_mask) => (float[batch, length, 64] y,
        {dtype}[batch, 2, ?, ?] present_key, {dtype}[batch, 2, ?, ?] present_value) {{
        sizes = Shape<start = 1>(attention_mask)  total = Cast<to = 6>(sizes)
        rows = Shape<end = 1>(attention_mask)  end = Sub(total, one)  last = Expand(end, rows)
        y, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 4,
            kv_num_heads = 2, k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR",
            kv_cache_bit_width = {bits}>(
                embeds, , , past_key, past_value, last, total, , , , , , s, s)
    }}"""
    constants = {"one": np.int32(1), "s": np.float32([1.1 / 2 ** (bits - 1)])}
    model = written(tmp_path, graph, domains=', "com.microsoft": 1', **constants)
    report, _ = checked(model)
    assert report.ok and "2 steps on its own cache" in repr(report)
    assert "opinion" not in repr(report)
    wrong = "y[0] = y[0] * np.float32(1.001)"
    node = f"if 'Attention' in op: {wrong}"
    assert not checked(model, planted(tmp_path, node=node, answer=wrong))[0].ok
