"""ONNX Runtime, OpenVINO and anyone's onnx.backend.base.Backend, on the real packages."""

import sys
import textwrap

import numpy as np
import pytest
from helpers import kernelproof

from kernelproof.backends.catalog import parse_backend
from kernelproof.backends.loading import load_backend
from kernelproof.core.errors import Unavailable, Unsupported, UsageError
from kernelproof.core.settings.options import Settings

X = np.float32([1, -2])
EVALUATOR = """
    from onnx.backend.base import Backend, BackendRep
    from onnx.reference import ReferenceEvaluator

    class Prepared(BackendRep):
        def __init__(self, model):
            self.evaluator = ReferenceEvaluator(model)

        def run(self, inputs):
            return self.evaluator.run(None, dict(zip(self.evaluator.input_names, inputs)))

    class Mine(Backend):
        @classmethod
        def prepare(cls, model, device="CPU"):
            super().prepare(model, device)  # ONNX's checker
            node = model.graph.node[0]
            if node.op_type == "Floor":
                raise NotImplementedError("no Floor yet")
            if node.op_type == "Or":
                node.op_type = "Xor"
            return Prepared(model)
"""


def load(argument):
    return load_backend(parse_backend(argument, Settings()))


@pytest.fixture
def mine(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    path = tmp_path / "evaluating.py"
    path.write_text(textwrap.dedent(EVALUATOR))
    return path


RUNTIMES = [
    "onnxruntime",
    "onnxruntime:optimize=off,weights=constant",
    "openvino",
    "openvino:weights=constant",
    "onnxruntime.backend",
    "onnxruntime.backend.backend:OnnxRuntimeBackend",
]


@pytest.mark.parametrize("argument", RUNTIMES)
def test_a_kept_session_never_answers_for_other_parameters(argument):
    backend, data = load(argument), np.float32([[1, 2], [3, 4]])
    for axis, keep, scale in ((0, 0, 1), (0, 0, 2), (1, 0, 1), (1, 1, 1)):
        inputs = {"data": data * scale, "axes": np.array([axis])}
        (total,) = backend.run("onnx.ReduceSum", inputs, {"keepdims": keep})
        np.testing.assert_array_equal(total, inputs["data"].sum(axis, keepdims=keep), strict=True)
    for addend in (X, 2 * X):
        assert (backend.run("onnx.Add", {"A": X, "B": addend}, {})[0] == X + addend).all()


@pytest.mark.parametrize("argument", ["onnxruntime", "openvino", "onnxruntime.backend"])
def test_inputs_reach_the_node_when_one_is_skipped_or_passed_on(argument):
    backend = load(argument)
    (clipped,) = backend.run("onnx.Clip", {"input": X, "max": np.array(0, np.float32)}, {})
    assert clipped.tolist() == [0, -2]
    kept, mask = backend.run("onnx.Dropout", {"data": X}, {"outputs": 2})
    assert (kept.tolist(), mask.tolist()) == ([1, -2], [True, True])


def test_cases_of_one_shape_share_a_session(monkeypatch):
    backend, built = load("onnxruntime"), []
    assert backend.newest_opset >= 23
    prepare = backend.prepare
    monkeypatch.setattr(backend, "prepare", lambda model: built.append(model) or prepare(model))
    for x in (X, -X, X[:1]):
        backend.run("onnx.Abs", {"X": x}, {})
    assert len(built) == 2


def test_a_refusal_is_uncovered_and_any_other_error_is_not():
    backend = load("onnxruntime")
    for _ in range(2):
        with pytest.raises(Unsupported, match="Could not find an implementation"):
            backend.run("onnx.Trilu", {"input": np.ones((2, 2), np.int8)}, {})
    with pytest.raises(Exception, match="Incompatible dimensions") as caught:
        backend.run("onnx.Add", {"A": X, "B": np.float32([1, 2, 3])}, {})
    assert not isinstance(caught.value, Unsupported)
    with pytest.raises(Unsupported, match="Unsupported padding mode"):
        load("openvino").run("onnx.Pad", {"data": X, "pads": np.array([1, 1])}, {"mode": "wrap"})


def test_onnxruntime_lists_its_kernels_and_functions_only():
    ops = load("onnxruntime").ops()
    assert {"onnx.Conv", "onnx.HardSwish"} <= ops
    assert "onnx.ImageDecoder" not in ops


def test_openvino_states_the_precision_that_it_runs_at():
    backend = load("openvino")
    assert ") at f32" in backend.device().name  # and then bf16 in models, where the CPU has that
    a = np.full((16, 16), 1 + 2**-12, np.float32)  # which neither bf16 nor f16 holds
    assert (backend.run("onnx.MatMul", {"A": a, "B": np.eye(16, dtype="f")}, {})[0] == a).all()
    assert load("openvino:precision=bf16").device().details["precision"] == "bf16"


@pytest.mark.parametrize(
    ("argument", "error", "words"),
    [
        ("onnxruntime:provider=Nope", Unavailable, "choose from .*CPUExecutionProvider"),
        ("onnxruntime:optimize=maybe", UsageError, "on or off"),
        ("openvino:device=Nope", Unavailable, "choose from CPU"),
        ("openvino:precision=f8", UsageError, "f32 or f16 or bf16"),
        ("onnxruntime.backend:device=CUDA", Unavailable, "doesn't support the device CUDA"),
        ("onnxruntime.backend:provider=x", UsageError, "unknown option"),
        ("onnx", UsageError, "unknown backend 'onnx'.*onnxruntime"),
    ],
)
def test_a_bad_argument_says_what_to_choose(argument, error, words):
    with pytest.raises(error, match=words):
        load(argument)


@pytest.mark.parametrize(("name", "module"), [("onnxruntime", "runtime"), ("openvino", "openvino")])
def test_a_missing_package_gives_the_install_command(name, module, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, f"kernelproof.backends.onnx.{module}", raising=False)
    with pytest.raises(Unavailable, match=f"`pip install onnx {name}`"):
        load(name)


def test_telemetry_is_off_before_anyones_backend_is_imported(mine, monkeypatch):
    switches = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT")
    for switch in switches:
        monkeypatch.delenv(switch, raising=False)
    mine.write_text(f"import os\nfor name in {switches}: os.environ[name]\n{mine.read_text()}")
    assert load(f"{mine}:Mine").name == "Mine"


def test_a_file_may_be_the_backend_or_hold_one(mine):
    source = mine.read_text()
    assert load(str(mine)).run("onnx.Neg", {"X": X}, {})[0].tolist() == [-1, 2]
    mine.write_text(f"{source}\nclass Other(Mine): pass")
    with pytest.raises(UsageError, match="name the class too"):
        load(str(mine))
    mine.write_text(f"{source}\nclass Other(Mine): pass\nprepare = Other.prepare")
    assert load(str(mine)).run("onnx.Neg", {"X": X}, {})[0].tolist() == [-1, 2]


def test_a_run_on_a_standard_backend_tells_right_from_wrong_and_absent(mine, tmp_path):
    ops = [word for name in ("And", "Or", "Floor") for word in ("--op", f"onnx.{name}")]
    ran = kernelproof(tmp_path, "run", "--suite", "ops", "--backend", mine, *ops, "--examples", 20)
    statuses = [ran.row(f"onnx.{name}")["status"] for name in ("And", "Or", "Floor")]
    assert (ran.status, statuses) == (1, ["pass", "fail", "uncovered"]), ran.stdout + ran.stderr
    (finding,) = ran.row("onnx.Or")["findings"]
    assert ran.case(finding)["inputs"]["A"]["values"] == [True]


def test_an_unwritten_product_is_the_same_finding_on_every_run(tmp_path):
    def unwritten(*more):
        words = ("--backend", "onnxruntime", "--suite", "ops", "--op", "onnx.MatMulInteger")
        findings = kernelproof(tmp_path, "run", *words, *more).row("onnx.MatMulInteger")["findings"]
        return [finding for finding in findings if "empty" in finding["traits"]]

    alone = unwritten()
    assert {finding["symptom"]["varies"] for finding in alone} == {True}
    assert unwritten("--op", "onnx.MatMul") == alone
