"""Reading and checking `.tflite` files, on the real runtimes."""

import random
import textwrap

import numpy as np
import onnx
import pytest
import tflite_files as files
from helpers import kernelproof
from real_models import tflite_models

from kernelproof import UsageError, check, select_backend
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.reading import read_model
from kernelproof.models.tflite.schema import Buffer, table

ON_THE_CPU = ["litert-cpu", "litert-xnnpack"]
EVERY = [*ON_THE_CPU, "litert-gpu"]


def outputs_of(path, **inputs):
    return list(prepare(path, inputs=inputs).trace.outputs.values())


def counts_of(report):
    return report.results[0].details["node_counts"]


def faulty(folder, body):
    """LiteRT's CPU kernels, whose whole runs go through `body`."""
    (path := folder / "faulty.py").write_text(
        "import time\nimport numpy as np\n"
        "from kernelproof.backends.litert import cpu\n"
        "class Faulty(cpu.LiteRtCpu):\n"
        "    name = 'faulty'\n"
        "    def load_model(self, source):\n"
        "        loaded, calls = super().load_model(source), []\n"
        "        right = loaded.run\n"
        "        def run(inputs):\n"
        "            calls.append(inputs)\n"
        f"{textwrap.indent(textwrap.dedent(body).strip(), ' ' * 12)}\n"
        "        loaded.run = run\n"
        "        return loaded\n"
    )
    return f"{path}:Faulty"


@pytest.mark.parametrize("backend", EVERY)
def test_a_sound_model_passes_with_every_node_judged(tmp_path, backend):
    report = check(files.classifier(free=True).save(tmp_path), backend)
    assert report.passed == [backend], report
    assert (counts_of(report)["judged"], counts_of(report)["unjudged"]) == (3, 0)
    assert ("other_shapes" in report.results[0].details) == (backend != "litert-gpu")


@pytest.mark.parametrize(
    ("name", "backend", "judged"),
    [
        ("face_detection_full_range_sparse", "litert-cpu", 388),
        ("selfie_segmentation", "litert-xnnpack", 246),
        ("alexa", "litert-cpu", 3 * 26),
        ("okay_nabu", "litert-xnnpack", 3 * 42),
        ("face_detection_short_range", "litert-gpu", 164),
    ],
)
def test_a_published_model_passes(name, backend, judged):
    report = check(tflite_models()[name], backend)
    assert report.passed == [backend], report
    assert (counts_of(report)["judged"], counts_of(report)["unjudged"]) == (judged, 0)


def test_loops_and_both_branches_are_followed(tmp_path):
    path, x = files.looping().save(tmp_path), np.float32([[8, -16, 24], [0, 8, 8]])
    assert np.array_equal(outputs_of(path, x=x)[0], -x / 8)
    assert np.array_equal(outputs_of(path, x=-x)[0], np.abs(x) / 8)
    report = check(path, ON_THE_CPU)
    assert report.passed == ON_THE_CPU, report
    assert report.results[0].details["other_paths"]


def test_a_stateful_run_reads_what_its_earlier_invocations_wrote(tmp_path):
    path, x = files.accumulating().save(tmp_path), np.float32([[1, 2, 3, 4]])
    assert np.array_equal(outputs_of(path, in0=x)[0], -(1 + 3 * x))
    assert check(path, ON_THE_CPU).passed == ON_THE_CPU


@pytest.mark.parametrize("name", [None, "alexa"])
def test_a_runtime_that_forgets_its_state_fails(tmp_path, name):
    """The wake word's output is zero either way, so the tensor before its sigmoid must show it."""
    path = tflite_models()[name] if name else files.accumulating().save(tmp_path)
    body = """
        from dataclasses import replace
        loaded._runnable = replace(loaded._runnable, invocations=1)
        return right(inputs)
    """
    report = check(path, faulty(tmp_path, body))
    assert report.findings[0].kind == "value", report


def test_every_signature_is_run(tmp_path):
    f = files.File()
    for key, op in (("first", "NEG"), ("second", "SQUARE")):
        f.returns(f.call(op, [f.subgraph().input([2, 2])], [2, 2]), signature=key)
    path, x = f.save(tmp_path), np.float32([[1, 2], [3, 4]])
    first, second = outputs_of(path, **{"first/in0": x, "second/in0": x})
    assert np.array_equal(first, -x) and np.array_equal(second, x * x)
    assert check(path, EVERY).passed == EVERY
    wrong = faulty(tmp_path, "first, second = right(inputs)\nreturn [first, second + 1]")
    assert "second/out0" in check(path, wrong).findings[0].message


def test_sparse_weights_are_expanded_as_the_schema_says(tmp_path):
    """Blocks of 1×2 in CSR: one in the first row, none in the second, two in the third."""
    f = files.File().subgraph()
    vectors = [table("Uint8Vector", values=x) for x in ([0, 1, 1, 3], [1, 0, 1])]
    sparse = table("DimensionMetadata", format=1, arraySegmentsType=3, arrayIndicesType=3)
    sparse.arraySegments, sparse.arrayIndices = vectors
    dimensions = [table("DimensionMetadata", denseSize=3), sparse]
    dimensions.append(table("DimensionMetadata", denseSize=2))
    layout = table(
        "SparsityParameters", traversalOrder=[0, 1, 2], blockMap=[1], dimMetadata=dimensions
    )
    f.model.buffers.append(Buffer(np.arange(1, 7, dtype=np.float32)))
    dense = f.call("DENSIFY", [f.tensor([3, 4], buffer=1, sparsity=layout)], [3, 4])
    path = f.returns(f.call("ADD", [f.input([3, 4], name="x"), dense], [3, 4], "Add")).save(
        tmp_path
    )
    (y,) = outputs_of(path, x=np.zeros((3, 4), np.float32))
    assert y.tolist() == [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]
    assert check(path, ON_THE_CPU).passed == ON_THE_CPU


@pytest.mark.parametrize(("dtype", "wide"), [("int8", "int32"), ("int16", "int64")])
def test_a_layer_with_a_scale_for_each_channel_passes(tmp_path, dtype, wide):
    f, rng, scales = files.File().subgraph(), np.random.default_rng(0), [0.01, 0.02, 0.005]
    x = f.input([1, 5, 5, 4], dtype, "x", scale=0.5)
    weights = f.constant(rng.integers(-127, 128, (3, 3, 3, 4)), "int8", scale=scales)
    bias = f.constant([100, -200, 0], wide, scale=[scale / 2 for scale in scales])
    y = f.tensor([1, 5, 5, 3], dtype, "y", scale=3.1)
    path = f.returns(
        f.add("CONV_2D", [x, weights, bias], [y], "Conv2D", strideW=1, strideH=1)
    ).save(tmp_path)
    assert check(path, "litert-cpu").passed == ["litert-cpu"]
    assert select_backend(path, ["litert-cpu"]) == "litert-cpu"
    assert check(path, faulty(tmp_path, "return [y // 2 for y in right(inputs)]")).findings


@pytest.mark.parametrize("backend", EVERY)
def test_a_custom_op_is_named_and_leaves_no_verdict(tmp_path, backend):
    path = files.of_one_op("CUSTOM", custom="MyOwnOp").save(tmp_path)
    ran = kernelproof(tmp_path, "check", path, "--backend", backend)
    assert ran.status == 3 and "Inconclusive" in ran.stdout and "MyOwnOp" in ran.stdout


def test_a_builtin_with_no_reference_leaves_no_verdict(tmp_path):
    report = check(files.of_one_op("ZEROS_LIKE").save(tmp_path), "litert-cpu")
    assert not report.passed and not report.findings
    assert "middle" in report.results[0].message and "no reference" in report.results[0].message


@pytest.mark.parametrize("backend", EVERY)
@pytest.mark.parametrize(
    ("file", "lacked"),
    [
        (files.classifier(version=99), "version 99 of FULLY_CONNECTED"),
        (files.of_one_op(999), "999"),
    ],
    ids=["version", "op"],
)
def test_a_model_that_is_newer_than_the_runtime_is_named(tmp_path, backend, file, lacked):
    message = check(file.save(tmp_path), backend).findings[0].message
    assert "newer than LiteRT" in message and lacked in message


def test_the_gpu_lists_the_ops_in_its_way(tmp_path):
    report = check(files.accumulating().save(tmp_path), "litert-gpu")
    assert "ASSIGN_VARIABLE, CALL_ONCE, READ_VARIABLE, VAR_HANDLE" in report.findings[0].message
    report = check(files.of_one_op("LOG_SOFTMAX").save(tmp_path), "litert-gpu")
    assert (report.findings[0].op, report.findings[0].node) == ("tflite.LOG_SOFTMAX", "middle")


def test_what_xnnpack_leaves_is_listed(tmp_path):
    report = check(files.of_one_op("LOG_SOFTMAX").save(tmp_path), "litert-xnnpack")
    assert report.results[0].details["host_nodes"] == [
        {"name": "middle", "op": "tflite.LOG_SOFTMAX"}
    ]
    assert report.passed
    f = files.File().subgraph()
    path = f.returns(f.call("LOG_SOFTMAX", [f.input([2, 4])], [2, 4])).save(tmp_path)
    assert not check(path, "litert-xnnpack").passed


def test_a_wrong_kernel_is_blamed_on_its_node(tmp_path):
    report = check(files.of_one_op("SOFTMAX", "Softmax", shape=[5], beta=1.0).save(tmp_path), EVERY)
    assert report.passed == ON_THE_CPU
    assert (report.findings[0].op, report.findings[0].node) == ("tflite.SOFTMAX", "middle")


@pytest.mark.parametrize(
    "body",
    ["time.sleep(60)", "return [y * (len(calls) < 2) for y in right(inputs)]"],
    ids=["hung", "wrong"],
)
def test_a_bad_warm_up_makes_selection_fall_back(tmp_path, body):
    path = files.classifier().save(tmp_path)
    assert select_backend(path, [faulty(tmp_path, body), "litert-cpu"], timeout=3) == "litert-cpu"


def test_compare_takes_two_files_and_another_format(tmp_path):
    path, helper = files.classifier().save(tmp_path), onnx.helper
    coarse = files.classifier(np.rint(files.WEIGHTS)).save(tmp_path, "coarse")
    weights = {
        "w": files.WEIGHTS.astype(np.float16).astype(np.float32),
        "b": np.arange(6, dtype="f") / 4,
    }
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["h"], transB=1)]
    nodes += [helper.make_node("Relu", ["h"], ["r"]), helper.make_node("Softmax", ["r"], ["y"])]
    x, y = (helper.make_tensor_value_info(name, 1, [1, n]) for name, n in (("x", 8), ("y", 6)))
    constants = [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "twin", [x], [y], constants)
    twin = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(twin, tmp_path / "twin.onnx")
    for first in (path, tmp_path / "twin.onnx"):
        for second, status in ((path, 0), (coarse, 1)):
            ran = kernelproof(tmp_path, "compare", first, second, "--max-error", "0.001")
            assert ran.status == status, ran.stdout + ran.stderr


def test_a_newer_schema_and_a_cut_file_get_one_line(tmp_path):
    file = files.classifier()
    data, file.model.version = file.save(tmp_path).read_bytes(), 4
    kernelproof(tmp_path, "check", file.save(tmp_path)).assert_refused("version 4", "upgrade")
    (cut := tmp_path / "cut.tflite").write_bytes(data[: len(data) // 2])
    kernelproof(tmp_path, "check", cut).assert_refused("cut.tflite", "not a whole .tflite model")


@pytest.mark.parametrize("file", [files.classifier, files.looping, files.accumulating])
def test_any_damage_is_read_or_refused(tmp_path, file):
    path, dice, refused = file().save(tmp_path), random.Random(0), 0
    data = path.read_bytes()
    for _ in range(300):
        damaged = bytearray(data)
        damaged[dice.randrange(8, len(data))] = dice.choice([0, 1, 2, 127, 255])
        path.write_bytes(damaged)
        try:
            read_model(path)
        except UsageError as error:
            refused += "\n" not in str(error)
    assert 30 < refused < 300
