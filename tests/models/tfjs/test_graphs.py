"""The graph and layers readers, held to TensorFlow.js's own executors."""

import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import tfjs
from model_helpers import outputs_of

from kernelproof import UsageError
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.models.subjects import full_check, prepare
from kernelproof.harness.session import Session
from kernelproof.models.tfjs.builder import GraphBuilder

FLOAT, INT = np.dtype("float32"), np.dtype("int32")


@pytest.fixture(scope="module")
def agrees_with_tfjs():
    with Session(Settings(backends=("tfjs-cpu",), tfjs=str(tfjs()))) as session:

        def agrees(path):
            case = prepare(path)
            case.shipped = False  # which spares two fresh workers
            judged, warmed = full_check(session, session.runners[0], case)
            assert not judged.findings + judged.notes + warmed.findings
            assert (judged.status, warmed.status) == ("pass", "pass"), judged.details
            assert "inconclusive" not in judged.details["end_to_end"]

        yield agrees


def branching():
    graph = GraphBuilder()
    x = graph.input("x", [2])
    fork = graph.add("Switch", x, graph.add("Greater", graph.add("Sum", x, [0]), 0.0))
    sides = graph.add("Neg", fork, name="else"), graph.add("Square", f"{fork}:1", name="then")
    graph.add("Merge", *sides, name="y")
    return graph


def looping(step=1):
    """Squares each row of x in a loop, through a TensorArray and a TensorList."""
    graph = GraphBuilder()
    rows = graph.add("TensorListFromTensor", graph.input("x", [3, 2]), [2], element_dtype=FLOAT)
    shape = {"shape": {"dim": [{"size": "2"}]}}
    array = graph.add("TensorArrayV3", 3, dtype=FLOAT, element_shape=shape)

    def enter(value, constant=True):
        return graph.add("Enter", value, frame_name="loop", is_constant=constant)

    index = graph.add("Merge", enter(0, False), "next_index")
    flow = graph.add("Merge", enter(f"{array}:1", False), "next_flow")
    going = graph.add("LoopCond", graph.add("Less", index, enter(3)))
    index, flow = graph.add("Switch", index, going), graph.add("Switch", flow, going)
    row = graph.add("TensorListGetItem", enter(rows), f"{index}:1", [2], element_dtype=FLOAT)
    written = graph.add(
        "TensorArrayWriteV3", enter(array), f"{index}:1", graph.add("Square", row), f"{flow}:1"
    )
    graph.add("NextIteration", graph.add("AddV2", f"{index}:1", enter(step)), name="next_index")
    graph.add("NextIteration", written, name="next_flow")
    graph.add(
        "TensorArrayGatherV3", array, [0, 1, 2], graph.add("Exit", flow), dtype=FLOAT, name="y"
    )
    return graph


def calling():
    """Doubles x until its sum passes 10, with a While whose body is a function."""
    graph = GraphBuilder()
    for name, nodes in {
        "test": [("Sum", ["x", "axes"]), ("Less", ["Sum:output:0", "limit"])],
        "double": [("AddV2", ["x", "x"])],
    }.items():
        results = [f"{nodes[-1][0]}:z:0", *(["axes", "limit"] if name == "double" else [])]
        arguments = zip(("x", "axes", "limit"), ("DT_FLOAT", "DT_INT32", "DT_FLOAT"), strict=True)
        signature = {
            "name": name,
            "inputArg": [{"name": name, "type": dtype} for name, dtype in arguments],
            "outputArg": [{"name": f"r{i}", "type": "DT_FLOAT"} for i in range(len(results))],
        }
        body = [{"name": op, "op": op, "input": inputs} for op, inputs in nodes]
        returned = {f"r{index}": result for index, result in enumerate(results)}
        graph.functions.append({"signature": signature, "nodeDef": body, "ret": returned})
    start = graph.add("AddV2", graph.input("x", [2]), 1.0)
    functions = {"cond": {"func": {"name": "test"}}, "body": {"func": {"name": "double"}}}
    graph.add("Identity", graph.add("While", start, [0], 10.0, **functions), name="y")
    return graph


def test_a_branch_is_chosen_by_its_input_and_both_count_as_needed(tmp_path):
    path = branching().save(tmp_path)
    assert outputs_of(path, x=[3, -1]) == {"y": [9, 1]}
    assert outputs_of(path, x=[-3, 1]) == {"y": [3, -1]}
    needs = prepare(path).trace.nodes_by_op
    assert (needs["Neg"], needs["Square"]) == (["else"], ["then"])


def test_loops_run_to_their_end(tmp_path):
    x = [[1, 2], [3, 4], [5, 6]]
    assert outputs_of(looping().save(tmp_path), x=x) == {"y": [[1, 4], [9, 16], [25, 36]]}
    assert outputs_of(calling().save(tmp_path), x=[0, 1]) == {"y": [4, 8]}


def test_an_endless_loop_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelproof.reference.machine.MAX_STEPS", 500)
    with pytest.raises(UsageError, match="limit of 500 steps"):
        prepare(looping(step=0).save(tmp_path))


@pytest.mark.parametrize("make", [branching, looping, calling])
def test_control_flow_agrees_with_tfjs(tmp_path, agrees_with_tfjs, make):
    agrees_with_tfjs(make().save(tmp_path))


def test_the_rarer_ops_agree_with_tfjs(tmp_path, agrees_with_tfjs):
    graph = GraphBuilder()
    add, image, x = graph.add, graph.input("image", [1, 4, 4, 4]), graph.input("x", [3, 5])
    rng = np.random.default_rng(0)
    window = {"strides": [1, 2, 1, 1], "padding": "SAME"}
    volume, volume_window = (
        add("ExpandDims", image, -1),
        {"strides": [1] * 5, "padding": "VALID", "data_format": "NDHWC"},
    )
    positive = add("Greater", x, 0.5)
    for op in ("Softplus", "Erf", "Log1p", "OnesLike", "LogSoftmax", "Rank", "IsFinite", "Sign"):
        add(op, x)
    for op in ("Max", "Min", "Prod", "EuclideanNorm"):
        add(op, x, [-1], keep_dims=True)
    add("Any", positive, 0)
    add("ArgMin", x, -1)
    add("Cumsum", x, 1, exclusive=True, reverse=True)
    add("ClipByValue", x, 0.2, 0.7)
    add("DivNoNan", x, [0.0, 1, 2, 0, 3])
    add("SelectV2", positive, x, 7.0)
    add("MatMul", x, x, transpose_a=True)
    add("Einsum", x, x, equation="ij,kj->ik", N=2)
    add("MatrixBandPart", x, 1, 1)
    add("ReverseV2", x, [-1])
    add("MirrorPad", x, [[1, 0], [0, 2]], mode="REFLECT")
    add("PadV2", x, [[1, 0], [0, 2]], 3.0)
    add("GatherV2", x, [[4, 0]], -1)
    add("ScatterNd", [[2], [0], [2]], x, [4, 5])
    add("SplitV", x, [2, -1], 1)
    add("TopKV2", x, 2, sorted=True)
    add("Unpack", x, axis=-1)
    add("LinSpace", 0.0, 1.0, 4)
    add("Where", positive)
    add("OneHot", [2, 0], 3, 2.0, -1.0, T=FLOAT)
    add("Range", 5, 1, -2, Tidx=INT)
    add("LRN", image, depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)
    add("FusedBatchNormV3", image, *rng.random((4, 4)), epsilon=0.01)
    add("DepthToSpace", image, block_size=2, data_format="NHWC")
    add("Dilation2D", image, rng.random((2, 2, 4)), rates=[1, 1, 2, 1], **window)
    add("MaxPoolWithArgmax", image, ksize=[1, 2, 3, 1], **window)
    padded = window | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 0, 0, 2, 0, 0]}
    add("Conv2D", image, rng.random((2, 2, 4, 2)), dilations=[1] * 4, **padded)
    add("Conv3D", volume, rng.random((2, 2, 2, 1, 2)), dilations=[1] * 5, **volume_window)
    add("AvgPool3D", volume, ksize=[1, 2, 2, 2, 1], **volume_window)
    add("ResizeNearestNeighbor", image, [3, 8], half_pixel_centers=True)
    add("CropAndResize", image, [[0.1, 0.2, 0.8, 0.9]], [0], [2, 3], method="bilinear")
    agrees_with_tfjs(graph.save(tmp_path))


def test_every_kind_of_layer_agrees_with_tfjs(tmp_path, agrees_with_tfjs):
    script = Path(__file__).with_name("make_layers.cjs")
    subprocess.run(["node", script, tfjs(), tmp_path], check=True, capture_output=True)
    models = sorted(tmp_path.glob("*.json"))
    assert len(models) == 8
    for path in models:
        agrees_with_tfjs(path)
