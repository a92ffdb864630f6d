"""Opsets, constant weights, threads, dtypes and providers, on the real onnxruntime."""

import numpy as np
import onnx
import pytest
from helpers import kernelproof, write_backend

from kernelproof.backends.onnx import providers
from kernelproof.backends.onnx.one_node import one_node_model
from kernelproof.backends.onnx.opsets import at_opset, versions
from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.dtypes import DTYPES
from kernelproof.core.errors import Unavailable, Unsupported

X = np.float32([[1, -2], [3, 4]])
SUM = ("onnx.ReduceSum", {"data": X, "axes": np.int64([1])})
KEEP = {"keepdims": 1, "noop_with_empty_axes": 0}


@pytest.fixture
def backend():
    class Watched(OnnxRuntime):
        def prepare(self, model):
            self.model = model
            return super().prepare(model)

    return Watched()


def test_every_version_from_opset_11_is_offered(backend):
    assert versions("onnx.MaxPool", 23) == (11, 12, 22)
    assert backend.setups("onnx.MaxPool")[0][:2] == ["opset-11", "opset-12"]
    assert "opset-25" in backend.setups("onnx.Reshape")[0]


def test_an_older_opset_gets_its_own_form_of_the_call(backend):
    backend.set_up(frozenset({"opset-11"}))
    assert backend.run(*SUM, KEEP)[0].tolist() == [[-1], [7]]
    (node,) = backend.model.graph.node
    assert backend.model.opset_import[0].version == 11 and list(node.input) == ["data"]
    assert {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}["axes"] == [1]


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        (*SUM, KEEP | {"noop_with_empty_axes": 1}),
        ("onnx.Softmax", {"input": X}, {"axis": 0}),
        ("onnx.Pad", {"data": X, "pads": np.int64([1] * 4)}, {"mode": "wrap"}),
    ],
)
def test_a_call_that_an_opset_cannot_say_runs_at_the_usual_one(backend, op, inputs, attrs):
    assert at_opset(op, 11, inputs, attrs) is None
    backend.set_up(frozenset({"opset-11"}))
    backend.run(op, inputs, attrs)
    assert backend.model.opset_import[0].version > 11


def test_a_runtime_that_stops_at_an_older_opset_gets_that(backend):
    backend.newest_opset = 21
    assert "onnx.RMSNormalization" not in backend.ops()
    backend.run("onnx.Cos", {"input": X}, {})
    assert backend.model.opset_import[0].version == 11
    with pytest.raises(Unsupported, match="an opset after 21"):
        backend.run("onnx.Cos", {"input": X.astype(DTYPES["bfloat16"].numpy)}, {})


def test_weights_are_constant_only_when_set_up(backend):
    for setup, initializers in ((set(), 0), ({"constant-weights", "threaded"}, 1)):
        backend.set_up(frozenset(setup))
        assert (backend.run("onnx.MatMul", {"A": X, "B": X}, {})[0] == X @ X).all()
        assert (len(backend.model.graph.initializer), backend.threads > 1) == (initializers,) * 2


def test_bfloat16_goes_in_and_comes_out(backend):
    x = X.astype(DTYPES["bfloat16"].numpy)
    (y,) = backend.run("onnx.Transpose", {"data": x}, {"perm": None})
    assert y.dtype == x.dtype and (y == x.T).all()


def test_a_provider_that_fell_back_to_the_cpu_gets_no_credit(backend):
    model = one_node_model("onnx.Abs", {"X": X}, {})
    backend.provider = providers.CUDA  # this build lacks it, and falls back as one with it does
    with pytest.raises(Unavailable, match="fell back to the CPU"), pytest.warns(UserWarning):
        backend._session(model.SerializeToString(), backend.session_options())


def test_cuda_is_held_to_tf32_unless_that_is_off():
    assert providers.numerics_of(providers.CUDA, {}).precision == "tf32"
    assert providers.numerics_of(providers.CUDA, {"use_tf32": "0"}).precision is None


def test_options_reach_the_session():
    options = OnnxRuntime(**{"session.disable_prepacking": "1"}).session_options()
    assert options.get_session_config_entry("session.disable_prepacking") == "1"


SETUPS = """
def setups(self, op): return [["packed"], ["threaded"]]
def set_up(self, words): self.packed = "packed" in words
"""


def test_a_fault_of_one_setup_is_named_by_it_and_replays(tmp_path):
    mine = write_backend(
        tmp_path, "return [inputs['x'] * (not self.packed)]", ["Identity"], more=SETUPS
    )
    words = ("--backend", mine, "--suite", "ops", "--op", "Identity", "--dtype", "float32")
    ran = kernelproof(tmp_path, "run", *words)
    finding = ran.row("Identity")["findings"][0]
    assert "packed" in finding["traits"] and ran.case(finding)["setup"] == ["packed"]
    assert kernelproof(tmp_path, "replay", ran.out / finding["case"], *words[:2]).status == 1


def test_dtype_selects_cases_and_refuses_what_is_unknown_or_unclaimed(tmp_path):
    def run(dtype, more=""):
        mine = write_backend(tmp_path, "return [abs(inputs['X'])]", ["onnx.Abs"], more=more)
        words = ("--backend", mine, "--suite", "ops", "--op", "onnx.Abs", "--dtype", dtype)
        return kernelproof(tmp_path, "run", *words)

    ran = run("bfloat16", "extra_dtypes = {'bfloat16'}")
    assert (ran.status, ran.row("onnx.Abs")["record"]["dtypes"]) == (0, ["bfloat16"])
    run("bfloat16").assert_refused("not among its extra_dtypes", status=3)
    run("bf16").assert_refused("unknown dtype 'bf16'")
    run("float32", "extra_dtypes = {'bfloat'}").assert_refused("extra_dtypes", "bfloat16")


def test_a_fault_of_one_choice_at_one_opset_is_found(tmp_path):
    """No generated case has both. ONNX Runtime can't load a stated float16 at opset 28."""
    words = ("--backend=onnxruntime", "--suite=ops", "--op=onnx.DequantizeLinear")
    (row,) = kernelproof(tmp_path, "run", *words).report["results"]
    (finding,) = row["findings"]
    assert {"opset-28", "output_dtype=10"} <= set(finding["traits"])
