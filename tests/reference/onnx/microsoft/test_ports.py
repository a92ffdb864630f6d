"""The table of com.microsoft's ports, against ONNX Runtime's schemas and in each of its uses."""

import subprocess
import sys

import onnx
import pytest
from helpers import kernelproof
from judging import select_ops
from onnx import helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

from kernelproof.backends.onnx.one_node import one_node_model, stated_types
from kernelproof.models.onnx.microsoft import DOMAIN, PORTS, SCHEMAS
from kernelproof.models.onnx.opsets import UnknownNode, calls_of
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.signature import REQUIRED

THEIRS = {(schema.domain, schema.name): schema for schema in get_all_operator_schema()}
OPS = select_ops([f"{DOMAIN}.*"])
every_op = pytest.mark.parametrize("op", OPS, ids=[op.name for op in OPS])
recent = pytest.mark.skipif(
    len(THEIRS[DOMAIN, "GroupQueryAttention"].inputs) < 17, reason="older schemas lack ports"
)


def schema_of(op):
    return THEIRS[SCHEMAS[op].domain, SCHEMAS[op].name]


@recent
@pytest.mark.parametrize("op", PORTS)
def test_a_row_has_the_ports_of_onnxruntimes_schema(op):
    ours, theirs = SCHEMAS[op], schema_of(op)
    names = ["*" if port.option.name == "Variadic" else port.name for port in theirs.inputs]
    assert PORTS[op].inputs.split() == names[: len(ours.inputs)]
    for name, attribute in ours.attributes.items():
        assert attribute.type.name == theirs.attributes[name].type.name, name
    assert max(PORTS[op].places) < len(theirs.outputs)


@recent
@every_op
def test_a_reference_has_the_names_and_defaults_of_the_schema(op):
    assert op.family == "onnx"
    assert {port.name for port in op.signature.inputs} <= set(PORTS[op.name].inputs.split())
    for name, ours in op.signature.attrs.items():
        if name != "outputs":
            theirs = schema_of(op.name).attributes[name]
            assert name in SCHEMAS[op.name].attributes
            assert ours.default is REQUIRED or not theirs.required
            default = onnx.AttributeProto.FromString(theirs._default_value)
            if default.type and ours.default is not None:
                value = helper.get_attribute_value(default)
                value = value.decode() if isinstance(value, bytes) else pytest.approx(value)
                assert ours.default == value, name


@every_op
def test_a_call_comes_back_from_its_node_and_has_the_stated_types(op):
    for case in generate(op, 30, seed=0):
        model = one_node_model(op.name, case.inputs, case.attrs)
        (call,) = calls_of(model.graph.node[0], 17)
        assert call.op == op.name and call.inputs == {name: name for name in case.inputs}
        outputs = [output.rounded() for output in op.expect(op.complete(call.case(case.inputs)))]
        types = [(helper.np_dtype_to_tensor_dtype(x.dtype), x.ndim) for x in outputs]
        assert stated_types(model) == dict(zip(call.outputs, types, strict=True))


def node_of(op, inputs, outputs=("y",), **attrs):
    return helper.make_node(op, inputs, outputs, domain=DOMAIN, **attrs)


def test_a_node_may_skip_the_outputs_that_have_no_reference():
    (call,) = calls_of(node_of("SkipLayerNormalization", "xsg", ["y", "", "", "sum"]), 11)
    assert (call.outputs, call.attrs) == (("y", "sum"), {"outputs": 2})


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_the_norms_that_its_tools_write_into_the_standard_domain_are_read(op):
    assert calls_of(helper.make_node(op, "xs", "y"), 11)[0].op.endswith(f".{op}")


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (node_of("BeamSearch", "x"), "BeamSearch"),
        (node_of("Attention", "xw", num_heads=1, do_rotary=1), "attribute do_rotary"),
        (node_of("Attention", "xw", num_heads=1, unidirectional=2), "unidirectional=2"),
        (node_of("Attention", "xwbmpal", num_heads=1), "more than the 6 inputs"),
        (node_of("MultiHeadAttention", "q", num_heads=1), "without key"),
        (node_of("MultiHeadAttention", "qkv", "yk", num_heads=1), "outputs=2"),
        (node_of("SkipLayerNormalization", "xsg", ["y", "mean"]), "output 1"),
    ],
)
def test_a_form_that_the_reference_lacks_is_unknown(node, words):
    with pytest.raises(UnknownNode, match=words):
        calls_of(node, 17)


WRAPPER = """
import types
import onnx, onnxruntime

def prepare(model, device):
    onnx.checker.check_model(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [port.name for port in session.get_inputs()]
    def run(inputs):
        return [y * {factor} for y in session.run(None, dict(zip(names, inputs)))]
    return types.SimpleNamespace(run=run)
"""


def test_a_standard_backend_runs_these_ops_and_so_does_its_script(tmp_path):
    op, path = f"{DOMAIN}.SkipLayerNormalization", tmp_path / "wrapper.py"
    arguments = ("run", "--backend", path, "--suite", "ops", "--op", op, "--dtype", "float32")
    path.write_text(WRAPPER.format(factor=1))
    assert kernelproof(tmp_path, *arguments, "--examples", 20).row(op)["status"] == "pass"
    path.write_text(WRAPPER.format(factor="1.25"))
    assert kernelproof(tmp_path, *arguments, "--examples", 20).row(op)["status"] == "fail"
    script = min(tmp_path.glob(f"*/cases/*/{op}-*.py"))
    for ending in ("FAULT: wrong values", "OK"):
        done = subprocess.run([sys.executable, "-B", script], capture_output=True, text=True)
        assert done.stdout.strip().endswith(ending), done.stderr
        path.write_text(WRAPPER.format(factor=1))
