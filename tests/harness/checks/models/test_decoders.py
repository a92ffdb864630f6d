"""Language models with a cache: their sizes, their steps, and faults that only a step shows."""

import json

import numpy as np
import onnx
import pytest
from onnx_models import checked, decoder, planted, written

from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.decoder import caches_of
from kernelproof.models.reading import read_model

IS_A_STEP = "inputs['input_ids'].shape[1] == 1"


def test_a_decoder_runs_a_prompt_and_steps_on_the_cache_that_it_returned(tmp_path):
    # The first value of each cache that it is given must be the one that it last returned.
    is_foreign = "not np.array_equal(inputs['past.key'], self.last)"
    answer = f"y[0] = y[0] * (2 if {IS_A_STEP} and {is_foreign} else 1); self.last = y[1]"
    report, _ = checked(decoder(tmp_path), planted(tmp_path, answer=answer))
    assert report.ok and "2 steps on its own cache" in repr(report)


@pytest.mark.parametrize("cached", [8, 9])
def test_an_answer_that_is_wrong_only_in_one_step_fails(tmp_path, cached):
    answer = (
        f"y[0] = y[0] * (1.001 if inputs['past.key'].shape[2] == {cached} and {IS_A_STEP} else 1)"
    )
    (finding,) = checked(decoder(tmp_path), planted(tmp_path, answer=answer))[0].findings
    assert finding.message.startswith(f"on one token, after {cached} in its cache")


def test_a_kernel_that_is_wrong_only_for_one_token_is_placed(tmp_path):
    node = "y[0] = y[0] * (1.01 if op == 'onnx.Softmax' and y[0].shape[2] == 1 else 1)"
    answer = f"y[0] = y[0] * (1.01 if {IS_A_STEP} else 1)"
    report, _ = checked(decoder(tmp_path), planted(tmp_path, node=node, answer=answer))
    assert "weights" in [finding.node for finding in report.findings]


@pytest.mark.parametrize(
    ("fault", "node"), [("positions ignore the cache", "present.key"), ("no causal mask", "logits")]
)
def test_a_model_whose_steps_differ_from_one_pass_is_itself_at_fault(tmp_path, fault, node):
    report, _ = checked(decoder(tmp_path, fault=fault))
    assert [finding.node for finding in report.findings] == [node]
    assert "Faulty model" in repr(report) and "Avoid" not in repr(report)


def test_the_verdict_says_if_steps_were_not_compared_with_one_pass(tmp_path):
    path = decoder(tmp_path)
    assert "not compared" not in repr(checked(path)[0])
    graph = (model := onnx.load(path)).graph
    for ports, name in ((graph.input, "state"), (graph.output, "negated")):
        ports.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [3]))
    graph.node.append(onnx.helper.make_node("Neg", ["state"], ["negated"]))
    onnx.save(model, path)
    assert "not compared with one pass, as the meaning of an input" in repr(checked(path)[0])


def test_steps_that_the_runtime_declines_are_no_fault(tmp_path):
    answer = f"{IS_A_STEP} and (_ for _ in ()).throw(kernelproof.Unsupported('no steps'))"
    report, _ = checked(decoder(tmp_path), planted(tmp_path, answer=answer))
    assert report.ok and "no steps" in repr(report) and "own cache" not in repr(report)


def test_outputs_that_an_exporter_named_after_their_nodes_are_paired_by_the_graph(tmp_path):
    text = onnx.printer.to_text(onnx.load(path := decoder(tmp_path)))
    text = text.replace('"present.key"', "cat_1").replace('"present.value"', "cat_2")
    onnx.save(onnx.parser.parse_model(text), path)
    assert caches_of(read_model(path)) == {"past.key": "cat_1", "past.value": "cat_2"}


CACHE = "float[batch, 2, past_length, kv_cache_dim]"
GROUPED = f"""(float[batch, length, 64] embeds, {CACHE} past_key, {CACHE} past_value,
    int32[batch] last, int32 total) => (float[batch, length, 32] y) <float[batch, length, 32] a> {{
    a, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
        embeds, , , past_key, past_value, last, total)
    y = Identity(a) }}"""


def test_the_size_of_a_head_comes_from_the_graph(tmp_path):
    model = read_model(written(tmp_path, GROUPED, domains=', "com.microsoft": 1'))
    assert model.inputs[1].suggested == (None, 2, None, 8)


@pytest.mark.parametrize(
    ("name", "config", "size"),
    [
        ("config.json", {"num_attention_heads": 4, "hidden_size": 20}, 5),
        ("config.json", {"num_attention_heads": 4, "hidden_size": 20, "head_dim": 6}, 6),
        (
            "genai_config.json",
            {"model": {"decoder": {"num_attention_heads": 4, "head_size": 7}}},
            7,
        ),
        ("config.json", ["no", "sizes"], 8),
    ],
)
def test_or_else_from_the_configuration_beside_it(tmp_path, name, config, size):
    (tmp_path / name).write_text(json.dumps(config))
    model = written(tmp_path, f"({CACHE} past_key) => ({CACHE} y) {{ y = Neg(past_key) }}")
    assert prepare(model).feeds["past_key"].shape == (1, 2, 8, size)


def test_under_a_loose_tolerance_the_nodes_of_a_step_are_judged_too(tmp_path):
    text = onnx.printer.to_text(onnx.load(path := decoder(tmp_path)))
    product = "com.microsoft.MatMulNBits<K=8, N=50, block_size=16, accuracy_level=4>(mixed, b, s)"
    model = onnx.parser.parse_model(text.replace("MatMul (mixed, wo)", product))
    model.opset_import.add(domain="com.microsoft", version=1)
    rng = np.random.default_rng(0)
    weights = {"b": rng.integers(0, 256, (50, 1, 8), "u1"), "s": rng.random(50, "f")}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in weights.items())
    onnx.save(model, path)
    assert checked(path)[0].ok
    node = "if op == 'onnx.Softmax' and y[0].shape[2:3] == (1,): y[0] = y[0] * np.float32(1.001)"
    (finding,) = checked(path, planted(tmp_path, node=node))[0].findings
    assert finding.node == "weights" and finding.message.startswith("on one token")
