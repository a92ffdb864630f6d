"""`check` on a folder of samples, with a baseline of its own, and with the user's source lines."""

import numpy as np
import onnx
import pytest
from helpers import kernelproof
from onnx_models import checked, perceptron, planted, written

import kernelproof as kp


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "samples").mkdir()
    for index, x in enumerate(np.random.default_rng(0).normal(size=(30, 3, 32))):
        np.save(folder / f"{index:02}.npy", x[: 1 + index % 3] * (100 if index == 23 else 1))
    return folder


def test_every_sample_of_a_folder_is_judged(tmp_path, folder):
    model = perceptron(tmp_path)
    ran = kernelproof(tmp_path, "check", model, "--backend=onnxruntime", "--input", folder)
    assert ran.status == 0 and ran.report["results"][1]["details"]["samples"] == 30
    backend = planted(tmp_path, answer="y[0] = y[0] * (1.001 if inputs['x'].max() > 50 else 1)")
    (finding,) = checked(model, backend, inputs=folder)[0].findings
    assert finding.message.startswith("on the sample 23.npy")


def test_an_error_on_one_sample_names_it(tmp_path, folder):
    backend = planted(tmp_path, answer="assert inputs['x'].max() < 50")
    (finding,) = checked(perceptron(tmp_path), backend, inputs={"x": folder})[0].findings
    assert finding.kind == "error" and "23.npy" in finding.message


def test_a_sample_that_the_model_refuses_is_bad_input(tmp_path):
    model = written(tmp_path, "(int64[1] i) => (float[1, 2] y) { y = Gather(w, i) }", w=(4, 2))
    (folder := tmp_path / "samples").mkdir()
    for index in (1, 9):
        np.save(folder / f"{index}.npy", [index])
    ran = kernelproof(tmp_path, "check", model, "--backend=onnxruntime", "--input", folder)
    ran.assert_refused("9.npy")


def test_check_writes_a_baseline_that_excuses_only_what_it_found(tmp_path, folder):
    wrong = "y[0] = y[0] + np.float32(op in {})".format

    def check(ops, *flags):
        backend = planted(tmp_path, node=f"if op in {ops}: {wrong(ops)}")
        words = ("check", perceptron(tmp_path), "--backend", backend, "--input", folder)
        return kernelproof(tmp_path, *words, *flags)

    check(["onnx.Tanh"], "--update-baseline").assert_refused("add --baseline")
    assert check(["onnx.Tanh"], "--baseline=known.toml", "--update-baseline").status == 0
    assert check(["onnx.Tanh"], "--baseline=known.toml").status == 0
    assert check(["onnx.Tanh", "onnx.Add"], "--baseline=known.toml").status == 1


TRACE = """File "/project/train.py", line 40, in forward
    return self.net(x)
  File "/project/net.py", line 12, in forward
    x = self.act(x)  # <b>
  File "/venv/lib/python3.11/site-packages/torch/nn/modules/activation.py", line 392, in forward
    return torch.tanh(input)"""
SOURCE = {"module": "net.act", "file": "/project/net.py", "line": 12}
SOURCE["text"] = "x = self.act(x) # <b>"


def exported(path, name):
    """Give a node what `torch.onnx.export` records."""
    model = onnx.load(path)
    node = next(node for node in model.graph.node if node.output[0] == name)
    scopes = ": Top/net: Net/net.act: torch.nn.modules.activation.Tanh/tanh: aten.tanh.default"
    node.metadata_props.add(key="namespace", value=scopes)
    node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=TRACE)
    onnx.save(model, path)
    return path


def test_a_finding_has_the_innermost_source_line_that_is_the_users(tmp_path):
    backend = planted(tmp_path, node="if op == 'onnx.Tanh': y[0] = -y[0]")
    model = exported(perceptron(tmp_path), "t2")
    ran = kernelproof(tmp_path, "check", model, "--backend", backend)
    findings = ran.report["results"][0]["findings"]
    assert {each["node"]: each.get("source") for each in findings} == {"t1": None, "t2": SOURCE}
    assert "net.act at /project/net.py:12: x = self.act(x)" in repr(checked(model, backend)[0])


def test_drift_has_it_too(tmp_path):
    original = exported(perceptron(tmp_path, w2=np.eye(32, dtype="f")), "m2")
    report = kp.compare(original, perceptron(tmp_path, "other", w2=2 * np.eye(32, dtype="f")))
    assert report.causes[0]["source"] == SOURCE == vars(report.findings[0].source)
    assert [point["source"] for point in report.drift if point["node"] == "m2"] == [SOURCE]
    assert "m2: net.act at /project/net.py:12" in repr(report)
