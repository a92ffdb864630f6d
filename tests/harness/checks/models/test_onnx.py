"""`kernelproof check` on ONNX models, with the real runtimes."""

import textwrap

import numpy as np
import onnx
import pytest
from helpers import kernelproof
from huggingface_hub import hf_hub_download

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.models.check import ModelCheck
from kernelproof.harness.checks.models.subjects import full_check, prepare
from kernelproof.harness.session import Session
from kernelproof.models.onnx.builder import OnnxBuilder
from kernelproof.models.onnx.builtin import classifier

WRONG_SOFTMAX = """
    from kernelproof.backends.onnx.runtime import OnnxRuntime

    class Mine(OnnxRuntime):
        name = "mine"

        def run(self, op, inputs, attrs):
            outputs = super().run(op, inputs, attrs)
            return [outputs[0] * 1.001] if op == "onnx.Softmax" else outputs
"""
WRONG_CONVOLUTION = """
    import kernelproof
    from kernelproof.reference.registry import all_ops

    class Mine(kernelproof.Backend):
        name = "mine"

        def ops(self):
            return {name for name in all_ops() if "." not in name}

        def run(self, op, inputs, attrs):
            outputs = kernelproof.evaluate(op, inputs, attrs)
            return [outputs[0] * 1.001] if op == "FusedConv2D" else outputs
"""
WRONG_OPTIMISER = """
    from dataclasses import replace
    import onnx
    from kernelproof.backends.onnx.runtime import OnnxRuntime

    class Mine(OnnxRuntime):
        name = "mine"

        def load_model(self, source):
            model = onnx.load(source.path)
            for node in model.graph.node:
                if node.op_type == "Clip" and ({always} or not source.disabled):
                    node.input[1] = ""  # as if it were fused into the convolution, and forgotten
            return super().load_model(replace(source, path="", data=model.SerializeToString()))
"""


def backend(folder, source):
    (folder / "mine.py").write_text(textwrap.dedent(source))
    return f"{folder / 'mine.py'}:Mine"


def judged(case, argument):
    with Session(Settings(backends=(argument,))) as session:
        return ModelCheck.of(session, session.start(session.runners[0]), case).judge()


@pytest.fixture(scope="module")
def vision(tmp_path_factory):
    path = tmp_path_factory.mktemp("modèles à") / "model.onnx"
    onnx.save(classifier().proto(), path, save_as_external_data=True, location="model.data")
    return path


@pytest.fixture(scope="module")
def minilm():
    return prepare(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def test_the_command_checks_a_model_with_external_data(vision, tmp_path):
    options = ("--shape", "2,3,32,32", "--backend", "onnxruntime.backend")
    ran = kernelproof(tmp_path, "check", vision, *options)
    assert ran.status == 0, ran.stdout + ran.stderr
    assert [row["status"] for row in ran.report["results"]] == ["pass", "pass"]


@pytest.mark.parametrize("name", ["openvino", "opengl"])
def test_a_vision_model_passes(vision, name):
    row = judged(prepare(vision), name)
    assert (row.findings, row.status) == ((), "pass")
    assert {"stem", "attention", "logits"} <= {node["name"] for node in row.details["nodes"]}


@pytest.mark.parametrize("name", ["onnxruntime", "opencl"])
def test_minilm_passes(minilm, name):
    with Session(Settings(backends=(name,))) as session:
        rows = full_check(session, session.runners[0], minilm)
    assert [(row.findings, row.status) for row in rows] == [((), "pass")] * 2
    assert len(rows[0].details["nodes"]) > 250
    assert "worst" in rows[0].details["end_to_end"]


def test_a_wrong_op_is_blamed_on_exactly_its_nodes(minilm, tmp_path):
    row = judged(minilm, backend(tmp_path, WRONG_SOFTMAX))
    nodes = [n.name for n in onnx.load(minilm.subject).graph.node if n.op_type == "Softmax"]
    assert len(nodes) == 6
    assert [(f.op, f.node) for f in row.findings] == [("onnx.Softmax", node) for node in nodes]


def test_a_wrong_core_op_is_blamed_on_the_onnx_nodes(vision, tmp_path):
    row = judged(prepare(vision), backend(tmp_path, WRONG_CONVOLUTION))
    assert {f.op for f in row.findings} == {"FusedConv2D"}
    assert [f.node for f in row.findings] == ["stem", "pointwise"]


@pytest.mark.parametrize("always", [False, True])
def test_a_fault_is_the_optimisers_only_if_it_goes_with_that_off(vision, tmp_path, always):
    row = judged(prepare(vision), backend(tmp_path, WRONG_OPTIMISER.format(always=always)))
    (finding,) = row.findings
    assert finding.message.startswith("only under graph optimisation") != always
    assert (finding.kind, finding.node) == ("value", "Clip6")
    assert all(node["ok"] for node in row.details["nodes"])


def test_the_models_suite_has_a_model_for_onnx_backends(tmp_path):
    ran = kernelproof(tmp_path, "run", "--suite", "models", "--backend", "onnxruntime")
    assert ran.row("onnx-classifier")["status"] == "pass"


def test_what_has_no_lowering_is_missing_with_its_nodes(tmp_path):
    net = OnnxBuilder()
    first = net.add("Hardmax", net.input("x", [2, 3]), name="first")
    second = net.add("Hardmax", net.add("Neg", first), name="second")
    large = net.add("Add", net.add("ArgMax", second), np.int64(2**40), name="large")
    net.output(large, [1, 3], "int64")
    onnx.save(net.proto(), tmp_path / "model.onnx")
    row = judged(prepare(tmp_path), "opencl")
    assert [(f.kind, f.op) for f in row.findings] == [
        ("missing", "onnx.Add"),
        ("missing", "onnx.Hardmax"),
    ]
    assert row.details["missing"] == {"onnx.Add": ["large"], "onnx.Hardmax": ["first", "second"]}
