"""Reading ONNX files, good and bad, and the inputs that a model gets by default."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import kernelproof
from onnx import TensorProto, helper

from kernelproof.backends.onnx.models import proto_of
from kernelproof.core.errors import UsageError
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.onnx.builder import OnnxBuilder

X = np.float32([[1, -2, 3]])


def scaling(opset=17):
    net = OnnxBuilder(opset)
    net.output(net.add("Mul", net.input("x", [1, 3]), [2.0, 3, 4], name="y"), [1, 3])
    return net


def saved(folder, model, name="model.onnx"):
    proto = model.proto() if isinstance(model, OnnxBuilder) else model
    (folder / name).write_bytes(proto.SerializeToString())
    return folder / name


def outputs(path, **inputs):
    """They must be the same in core ops."""
    case = prepare(path, inputs=inputs)
    own, core = (
        {name: x.tolist() for name, x in form.trace.outputs.items()}
        for form in (case, case.for_families({"core"}))
    )
    assert own == core
    return own


def refusal(path, **options):
    with pytest.raises(UsageError) as caught:
        prepare(path, **options)
    assert "\n" not in str(caught.value)
    assert path.name in str(caught.value)
    return str(caught.value)


def external(folder, location="weights.bin", **entries):
    net = scaling()
    (tensor,) = net.graph.initializer
    (folder / "weights.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return saved(folder, net)


@pytest.mark.parametrize("opset", range(11, 24))
def test_each_opset_means_what_it_meant(tmp_path, opset):
    net = OnnxBuilder(opset)
    x = net.input("x", [1, 2, 2])
    rows = net.add("Softmax", x, axis=1)  # over both axes, before opset 13
    net.output(
        net.add(
            "Squeeze",
            rows,
            *[[0]] * (opset >= 13),
            name="y",
            **({"axes": [0]} if opset < 13 else {}),
        ),
        [2, 2],
    )
    share = 0.25 if opset < 13 else 0.5
    assert outputs(saved(tmp_path, net), x=np.zeros((1, 2, 2))) == {"y": [[share] * 2] * 2}


def test_constants_listed_weights_any_order_and_several_outputs(tmp_path):
    net = scaling()
    net.input("weight0", [3])
    net.output(net.add("Add", "y", "one", name="z"), [1, 3])
    net.add("Constant", name="one", value_float=1.0)
    net.output(net.add("Constant", name="sizes", value_ints=[4, 5]), [2], "int64")
    path = saved(tmp_path, net, "modèle à moi.bin")
    assert outputs(path, x=X) == {"y": [[2, -6, 12]], "z": [[3, -5, 13]], "sizes": [4, 5]}


def test_a_folder_with_one_model_is_that_model(tmp_path):
    saved(tmp_path, scaling())
    assert outputs(tmp_path, x=X) == {"y": [[2, -6, 12]]}


def test_nodes_without_names_get_their_outputs(tmp_path):
    net = scaling()
    net.graph.node[0].name = ""
    assert prepare(saved(tmp_path, net)).trace.nodes_by_op == {"onnx.Mul": ["y"]}


def test_if_takes_one_branch_and_needs_the_ops_of_both(tmp_path):
    net, then, otherwise = scaling(), OnnxBuilder(), OnnxBuilder()
    then.output(then.add("Neg", "y", name="negated"), [1, 3])
    otherwise.output(otherwise.add("Hardmax", "x", name="largest"), [1, 3])
    branches = {"then_branch": then.graph, "else_branch": otherwise.graph}
    net.output(net.add("If", net.input("flag", [], "bool"), name="z", **branches), [1, 3])
    path = saved(tmp_path, net)
    assert outputs(path, x=X, flag=True)["z"] == [[-2, 6, -12]]
    assert outputs(path, x=X, flag=False)["z"] == [[0, 0, 1]]
    core = prepare(path, inputs={"flag": True}).for_families({"core"})
    assert core.trace.nodes_by_op == {
        "Multiply": ["y"],
        "Neg": ["negated"],
        "onnx.Hardmax": ["largest"],
    }


def with_functions(*callees):
    """Function i applies `callees[i]` twice, and the graph calls the last."""
    net, opsets = OnnxBuilder(), [helper.make_opsetid("", 17), helper.make_opsetid("mine", 1)]
    x = net.input("x", [1, 3])
    net.output(net.add(f"F{len(callees) - 1}", x, name="y", domain="mine"), [1, 3])
    model = net.proto()
    model.opset_import.append(opsets[1])
    for index, callee in enumerate(callees):
        domain = "mine" * (callee != "Sign")
        body = [helper.make_node(callee, [a], [b], domain=domain) for a, b in ("ab", "bc")]
        model.functions.append(helper.make_function("mine", f"F{index}", "a", "c", body, opsets))
    return model


def test_a_models_own_functions(tmp_path):
    path = saved(tmp_path, with_functions("Sign", "F0"))
    assert outputs(path, x=X) == {"y": [[1, -1, 1]]}
    assert len(prepare(path).trace.nodes_by_op["onnx.Sign"]) == 4
    assert "calls itself" in refusal(saved(tmp_path, with_functions("F1", "F0")))
    vast = with_functions("Sign", *(f"F{index}" for index in range(60)))
    assert "limit of 100,000 nodes" in refusal(saved(tmp_path, vast))


def test_external_data(tmp_path):
    path = external(tmp_path, offset=4, length=12)
    (tmp_path / "weights.bin").write_bytes(np.float32([9, 1, 2, 3, 9]).tobytes())
    assert outputs(path, x=X) == {"y": [[1, -4, 9]]}


def test_a_download_cache_links_all_the_files_into_one_folder(tmp_path):
    (folder := tmp_path / "snapshot").mkdir()
    (blobs := tmp_path / "blobs").mkdir()
    path = external(folder)
    for index, file in enumerate(list(folder.iterdir())):
        file.symlink_to(file.rename(blobs / str(index)))
    assert outputs(path, x=X) == {"y": [[2, -6, 12]]}
    (loaded,) = proto_of(prepare(path).model.source).graph.initializer
    assert loaded.raw_data == scaling().graph.initializer[0].raw_data


def test_external_data_stays_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    (outside := tmp_path / "outside.bin").write_bytes(bytes(12))
    (folder / "link.bin").symlink_to(outside)
    (folder / "up").symlink_to(tmp_path)
    climbing = ("../outside.bin", "..\\outside.bin", "../model/weights.bin", "C:\\weights.bin")
    for location in (*climbing, outside, folder / "weights.bin", "link.bin", "up/outside.bin"):
        assert "outside the model's folder" in refusal(external(folder, location))
    assert "is a URL" in refusal(external(folder, outside.as_uri()))


def test_the_external_data_of_an_unused_node_is_checked_too(tmp_path):
    (tensor,) = onnx.load(
        external(tmp_path, "../w.bin"), load_external_data=False
    ).graph.initializer
    (net := scaling()).add("Constant", value=tensor)
    assert "outside the model's folder" in refusal(saved(tmp_path, net))


def test_bad_external_data(tmp_path):
    assert "absent.bin is missing" in refusal(external(tmp_path, "absent.bin"))
    assert "truncated" in refusal(external(tmp_path, offset=4))
    assert "needs 12 bytes" in refusal(external(tmp_path, length=2**60))
    assert "malformed" in refusal(external(tmp_path, offset="soon"))
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(external(tmp_path, "pipe"))
    (tmp_path / "lfs").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal(external(tmp_path, "lfs"))


def test_a_file_cut_anywhere_is_refused(tmp_path):
    whole = (path := saved(tmp_path, scaling())).read_bytes()
    for length in range(1, len(whole)):
        path.write_bytes(whole[:length])
        assert "truncated" in refusal(path)


def test_a_file_with_any_byte_changed_is_read_or_refused(tmp_path):
    whole, refused = (path := saved(tmp_path, scaling())).read_bytes(), 0
    for place in range(len(whole)):
        for byte in (0, 0x7F, 0xFF):
            path.write_bytes(whole[:place] + bytes([byte]) + whole[place + 1 :])
            try:
                prepare(path)
            except UsageError as error:
                refused += 1
                assert "\n" not in str(error)
    assert refused > len(whole)


FLAWS = {
    "has a cycle": lambda graph: graph.node[0].input.__setitem__(0, "y"),
    "which nothing defines": lambda graph: graph.node[0].input.__setitem__(0, "lost"),
    "defined twice": lambda graph: graph.node.append(graph.node[0]),
    "onnx.Frobnicate": lambda graph: setattr(graph.node[0], "op_type", "Frobnicate"),
    "com.example.Mul": lambda graph: setattr(graph.node[0], "domain", "com.example"),
    "disagrees with its shape": lambda graph: graph.initializer[0].dims.append(2),
    "past the limit": lambda graph: graph.initializer[0].dims.append(2**40),
    "no outputs": lambda graph: graph.ClearField("output"),
    "the node 'y' cannot run": lambda graph: graph.node[0].input.pop(),
}


@pytest.mark.parametrize("cause", FLAWS)
def test_a_flawed_graph_is_refused(tmp_path, cause):
    FLAWS[cause]((net := scaling()).graph)
    assert cause in refusal(saved(tmp_path, net))


def test_what_was_saved_in_place_of_the_file(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_text("<!DOCTYPE html><title>404</title>")
    assert "HTML" in refusal(path)
    path.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal(path)
    path.write_text("Entry not found")
    kernelproof(tmp_path, "check", path.name).assert_refused("model.onnx", "not an ONNX model")


def test_without_the_onnx_package_the_fix_is_named(tmp_path):
    script = (
        "import sys; sys.modules['onnx'] = None\n"
        "from kernelproof.cli.main import main; sys.exit(main())"
    )
    command = [sys.executable, "-P", "-c", script, "check", saved(tmp_path, scaling())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "pip install onnx" in done.stderr


@pytest.fixture
def embedding(tmp_path):
    net = OnnxBuilder()
    tokens, kinds = (net.input(name, ["batch", "length"], "int64") for name in ("tokens", "kinds"))
    net.input("attention_mask", ["batch", "past + length"], "int64")
    net.input("cache", ["batch", "past"])
    words = net.add("Gather", np.zeros((50, 2)), net.add("Identity", tokens))
    both = net.add("Add", words, net.add("Gather", np.zeros((3, 2)), kinds), name="y")
    net.output(both, ["batch", "length", 2])
    return saved(tmp_path, net)


def test_default_inputs_cover_what_they_index_and_mask_the_padding(embedding):
    feeds = prepare(embedding, shapes={"tokens": (2, 400)}).feeds
    assert set(feeds["tokens"].flat) == set(range(50))
    assert set(feeds["kinds"].flat) == {0, 1, 2}
    assert feeds["attention_mask"].tolist() == [[1] * 308 + [0] * 100] * 2


def test_axes_of_one_name_have_one_size(embedding):
    feeds = prepare(embedding, inputs={"kinds": np.zeros((3, 5))}, shapes={"cache": (3, 2)}).feeds
    assert [x.shape for x in feeds.values()] == [(3, 5), (3, 5), (3, 7), (3, 2)]
    clash = refusal(embedding, shapes={"tokens": (1, 4), "kinds": (1, 1)})
    assert "'length' has the size 4 in the input 'tokens' and 1 in 'kinds'" in clash


def test_an_index_of_the_users_that_is_out_of_range_is_refused(embedding):
    assert "cannot run" in refusal(embedding, inputs={"tokens": [[50]]})
