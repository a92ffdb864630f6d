"""A node at an old opset means what ONNX Runtime makes of that very node."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import kernelproof
from kernelproof.backends.onnx.runtime import OnnxRuntime
from kernelproof.core.errors import UsageError
from kernelproof.models.onnx.opsets import UnknownNode, calls_of

X = np.random.default_rng(0).normal(size=(2, 1, 4, 6)).astype(np.float32)
NOTHING = np.zeros(0, np.float32)


def floats(values):
    return np.array(values, np.float32)


def node_of(op, inputs=1, outputs=1, **attrs):
    names = [f"in{index}" for index in range(inputs)]
    return helper.make_node(op, names, [f"out{index}" for index in range(outputs)], **attrs)


def on_onnxruntime(node, opset, tensors):
    constants = [numpy_helper.from_array(x, name) for name, x in tensors.items()]
    outputs = map(helper.make_empty_tensor_value_info, node.output)
    graph = helper.make_graph([node], "old", [], list(outputs), constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
    return OnnxRuntime(optimize="off").prepare(model)({})


def on_the_references(node, opset, tensors):
    known = dict(tensors)
    for call in calls_of(node, opset):
        case = call.case(known)
        outputs = kernelproof.evaluate(case.op, case.inputs, case.attrs)
        known |= zip(call.outputs, outputs, strict=True)
    return [known[name] for name in node.output]


NEAREST = {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "mode": "nearest"}
RELU = {"hidden_size": 2, "activations": ["Relu"]}
OLD_NODES = [
    *((op, 11, [X], 1, {}) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    *(("Softmax", opset, [X], 1, {"axis": axis}) for opset in (12, 13) for axis in (0, 2, -2, -1)),
    ("Softmax", 13, [X], 1, {}),
    ("ReduceSum", 11, [X], 1, {"axes": [0, -1], "keepdims": 0}),
    ("ReduceSum", 13, [X, np.array([2])], 1, {}),
    ("ReduceMean", 17, [X], 1, {"axes": [-1]}),
    ("ReduceMax", 12, [X], 1, {}),
    ("Squeeze", 11, [X], 1, {"axes": [1]}),
    ("Squeeze", 11, [X], 1, {}),
    ("Unsqueeze", 12, [X], 1, {"axes": [-1, 0]}),
    ("Split", 11, [X], 2, {"axis": 3, "split": [2, 4]}),
    ("Split", 11, [X], 3, {"axis": -1}),
    ("Split", 13, [X], 2, {"axis": 2}),
    ("Split", 13, [X, np.array([1, 3])], 2, {"axis": 2}),
    ("Split", 18, [X], 2, {"axis": 2, "num_outputs": 2}),
    ("Clip", 11, [X, floats(0), floats(0.5)], 1, {}),
    ("Pad", 11, [X, np.array([0, 0, 1, 2, 0, 0, 2, 0])], 1, {"mode": "reflect"}),
    ("Dropout", 11, [X], 1, {"ratio": 0.25}),
    ("BatchNormalization", 11, [X, *floats([[2], [3], [0.5], [4]])], 1, {"epsilon": 0.5}),
    ("MaxPool", 11, [X], 2, {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    ("Resize", 11, [X, NOTHING, floats([1, 1, 2, 2])], 1, {"mode": "linear"}),
    ("Resize", 11, [X, NOTHING, NOTHING, np.array([2, 1, 7, 5])], 1, {}),
    ("Resize", 11, [X, NOTHING, floats([1, 1, 4, 0.5])], 1, NEAREST),
    ("Resize", 11, [X, NOTHING, floats([1, 1, 4, 0.5])], 1, NEAREST | {"nearest_mode": "floor"}),
    ("ConstantOfShape", 11, [np.array([2])], 1, {"value": numpy_helper.from_array(np.array([7]))}),
    ("Relu", 9, [X], 1, {}),
    ("DFT", 17, [X.reshape(2, 3, 4, 2)], 1, {"inverse": 1}),
    ("DFT", 17, [X.reshape(2, 3, 4, 2)], 1, {"axis": 2, "inverse": 1}),
    ("GridSample", 16, [X, floats([[[[0.25, -0.5]]]] * 2)], 1, {"mode": "bicubic"}),
    ("RoiAlign", 11, [X, floats([[1, 0, 4, 3]]), np.array([1])], 1, {}),
    ("RNN", 11, [X[:, 0], X[:1, 0, :2], X[:1, 0, :2, :2]], 2, RELU),
]


@pytest.mark.parametrize(("op", "opset", "inputs", "outputs", "attrs"), OLD_NODES)
def test_an_old_node_means_what_it_did(op, opset, inputs, outputs, attrs):
    node = node_of(op, len(inputs), outputs, **attrs)
    tensors = dict(zip(node.input, inputs, strict=True))
    results = on_the_references(node, opset, tensors), on_onnxruntime(node, opset, tensors)
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, strict=True)


def test_an_old_softmax_on_the_last_axis_stays_one_call():
    node = node_of("Softmax", axis=3)
    assert [call.op for call in calls_of(node, 11, rank=4)] == ["onnx.Softmax"]
    assert len(calls_of(node, 11, rank=5)) == len(calls_of(node, 11)) == 4


def test_an_input_that_is_left_out_keeps_the_others_in_place():
    (call,) = calls_of(helper.make_node("Clip", ["x", "", "top"], ["y"]), 13)
    assert call.inputs == {"input": "x", "max": "top"}


WIDE = helper.make_tensor("value", TensorProto.COMPLEX128, [1], [1])


@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [
        (node_of("Gelu", domain="com.example"), 17, "not a standard"),
        (node_of("ImageDecoder"), 20, "no reference"),
        (node_of("Clip", min=0.0), 9, "too old"),
        (node_of("Relu"), 999, "newer than the onnx package"),
        (node_of("GroupNormalization", 3, num_groups=1), 18, "deprecated"),
        (node_of("BatchNormalization", 5, 5), 11, "training"),
        (node_of("Resize", 3, **NEAREST | {"mode": "linear"}), 11, "tf_half_pixel_for_nn"),
        (node_of("ConstantOfShape", value=WIDE), 21, "complex128"),
    ],
)
def test_a_valid_node_that_no_op_covers_is_unknown(node, opset, words):
    with pytest.raises(UnknownNode, match=words):
        calls_of(node, opset)


@pytest.mark.parametrize(
    ("node", "opset", "words"),
    [(node_of("Gelu"), 17, "doesn't exist"), (node_of("ReduceSum", axes=[0]), 13, "no attribute")],
)
def test_an_invalid_node_is_an_error(node, opset, words):
    with pytest.raises(UsageError, match=words) as caught:
        calls_of(node, opset)
    assert not isinstance(caught.value, UnknownNode)
