"""Model files as people have them, good and bad."""

import io
import json
import zipfile

import numpy as np
import pytest
from helpers import kernelproof
from model_helpers import outputs_of, small_graph

from kernelproof import UsageError
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.reading import read_model

X = [[0.5, 1, 0, 2]]
Y = np.exp([[1, 0, 0, 2]]).astype(np.float32).tolist()
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 20\n"
HTML = b"\n<!DOCTYPE html><title>404</title>"


@pytest.fixture
def model(tmp_path):
    return small_graph().save(tmp_path / "mon modèle")


def edit(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def group(document):
    return document["weightsManifest"][0]


def node(document, name):
    return next(n for n in document["modelTopology"]["node"] if n["name"] == name)


def refusal(path, **options):
    with pytest.raises(UsageError) as raised:
        prepare(path, **options)
    assert "\n" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_folder_or_file_in_any_encoding_reads_alike(model, encoding):
    text = json.dumps(json.loads(model.read_text()), indent=1).replace("\n", "\r\n")
    model.unlink()
    (renamed := model.with_name("é.json")).write_bytes(text.encode(encoding))
    model.with_name("package.json").write_text("{}")
    assert outputs_of(renamed, x=X) == outputs_of(model.parent, x=X) == {"y": Y}


def test_a_weight_may_span_shards(model):
    data = model.with_name("weights.bin").read_bytes()
    model.with_name("a").write_bytes(data[:11])
    model.with_name("b").write_bytes(data[11:])
    edit(model, lambda d: group(d).update(paths=["a", "./b"]))
    assert outputs_of(model, x=X) == {"y": Y}


@pytest.mark.parametrize(
    ("quantization", "stored"),
    [
        ({"dtype": "uint8", "scale": 0.5, "min": -2}, np.uint8([6, 0, 10, 5])),
        ({"dtype": "uint16", "scale": 1 / 256, "min": -2}, np.uint16([768, 0, 1280, 640])),
        ({"dtype": "float16"}, np.float16([1, -2, 3, 0.5])),
    ],
)
def test_quantised_weights_decode(model, quantization, stored):
    model.with_name("weights.bin").write_bytes(stored.tobytes() + np.float32(2).tobytes())
    edit(model, lambda d: group(d)["weights"][0].update(quantization=quantization))
    assert outputs_of(model, x=X) == {"y": Y}


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("weights.bin", None, "missing"),
        ("weights.bin", bytes(7), "truncated"),
        ("weights.bin", bytes(70), "disagree"),
        ("weights.bin", HTML, "HTML"),
        ("weights.bin", LFS, "git lfs pull"),
        ("model.json", None, "cannot read"),
        ("model.json", b"", "empty"),
        ("model.json", HTML, "HTML"),
        ("model.json", LFS, "git lfs pull"),
        ("model.json", b'{"modelTopology": {"no', "not valid JSON"),
        ("model.json", b'{"name": "app"}', "not a TensorFlow.js model"),
        ("model.json", b'{"modelTopology": {"node": [7]}}', "malformed"),
        ("model.json", b'{"modelTopology": {}}', "neither a graph nor"),
        ("model.json", b"\x89HDF\r\n", "Keras"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(model, file, content, cause):
    path = model.with_name(file)
    path.unlink() if content is None else path.write_bytes(content)
    message = refusal(model)
    assert message.startswith(str(path))
    assert cause in message


def zipped(entry):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(entry, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.tflite", b"\x1c\0\0\0TFL3", "pip install ai-edge-litert"),
        ("a.ort", b"\x14\0\0\0ORTM", "check the .onnx file"),
        ("a.onnx", b"\x14\0\0\0ORTM", "check the .onnx file"),
        ("a.pt2", zipped("a/version"), "torch.export.save"),
        ("a.bin", zipped("a/data/weights/weight_0"), "torch.export.save"),
        ("a.pt", zipped("a/data.pkl"), "a zip archive"),
    ],
    ids=["tflite", "ort", "renamed ort", "pt2", "renamed pt2", "checkpoint"],
)
def test_another_format_gets_the_advice_that_fits_it(tmp_path, name, content, advice):
    (path := tmp_path / name).write_bytes(content)
    assert advice in refusal(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda d: group(d).update(paths=["../weights.bin"]), "outside the model's folder"),
        (lambda d: group(d).update(paths=["/weights.bin"]), "outside the model's folder"),
        (lambda d: group(d).update(paths=["https://example.invalid/w.bin"]), "is a URL"),
        (lambda d: group(d)["weights"][0].update(shape=[2**20, 2**20]), "limit"),
        (lambda d: group(d)["weights"][0].update(shape=[-1, 4]), "no tensor can have"),
        (lambda d: group(d)["weights"][0].update(name="other"), "manifest disagrees"),
        (lambda d: node(d, "scaled").update(input=["x", "doubled"]), "cyclic"),
        (lambda d: node(d, "scaled").update(input=["x", "y"]), "cyclic"),
        (lambda d: node(d, "scaled").update(input=["x", "nowhere"]), "doesn't exist"),
        (lambda d: node(d, "scaled").update(input=["x"]), "'scaled' cannot run"),
        (lambda d: node(d, "y").update(op="Frobnicate"), "unknown op Frobnicate (node 'y')"),
    ],
)
def test_a_bad_description_is_refused(model, change, cause):
    edit(model, change)
    message = refusal(model)
    assert message.startswith(str(model))
    assert cause in message


def test_a_shard_that_links_out_of_the_folder_is_refused(model, tmp_path):
    shard = model.with_name("weights.bin")
    shard.symlink_to(shard.rename(tmp_path / "elsewhere.bin"))
    assert "outside the model's folder" in refusal(model)


def test_a_folder_must_hold_exactly_one_model(model, tmp_path):
    assert "holds no model" in refusal(tmp_path)
    model.with_name("second.json").write_text(model.read_text())
    assert "holds 2 models" in refusal(model.parent)


def test_a_vast_intermediate_is_refused_before_it_is_made(tmp_path):
    graph = small_graph()
    graph.add("Tile", "y", [2**20, 2**20])
    assert "past the limit" in refusal(graph.save(tmp_path))


def test_the_signature_gives_the_outputs_and_suggests_a_shape(model):
    def sign(document):
        node(document, "x")["attr"]["shape"]["shape"]["dim"][0]["size"] = "-1"
        shape = {"dim": [{"size": "3"}, {"size": "4"}]}
        document["signature"] = {
            "inputs": {"features": {"name": "x:0", "tensorShape": shape}},
            "outputs": {"out": {"name": "doubled:0"}},
        }

    edit(model, sign)
    assert read_model(model).source.outputs == ("doubled",)
    assert prepare(model).feeds["x"].shape == (3, 4)
    assert prepare(model, shapes={"features": (5, 4)}).feeds["x"].shape == (5, 4)
    assert "it takes [any, 4]" in refusal(model, shapes={"x": (5, 5)})
    assert "limit" in refusal(model, shapes={"x": (2**40, 4)})
    assert "unknown input 'z'" in refusal(model, shapes={"z": (1, 4)})


def test_the_command_refuses_in_one_line(model, tmp_path):
    kernelproof(tmp_path, "check", model, "--shape", "x=1,two").assert_refused("NAME=1,256")
    model.with_name("weights.bin").unlink()
    kernelproof(tmp_path, "check", model.parent).assert_refused("weights.bin", "missing")
    assert not (tmp_path / "kernelproof-report").exists()
