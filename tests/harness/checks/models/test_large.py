"""Models and prompts too large to hold: mapped weights, nodes in pieces and sampled outputs."""

import gc
import logging
import os
import tempfile
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from helpers import kernelproof
from onnx_models import checked, planted, written

from kernelproof.core import progress
from kernelproof.core.mapping import place_of
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.reading import read_model

LAYERS = """(float[1, 256] x) => (float[1, 256] y) {
    a = MatMul(x, v)  b = Tanh(a)  c = MatMul(b, w)  y = Neg(c) }"""


def layers(folder, **storage):
    path = written(folder, LAYERS, v=(256, 256), w=(256, 256))
    onnx.save(onnx.load(path), path, save_as_external_data=bool(storage), **storage)
    return path


STORAGES = [{}, {"location": "weights.bin"}, {"all_tensors_to_one_file": False}]


@pytest.mark.parametrize("storage", STORAGES)
def test_weights_stay_in_their_files(tmp_path, storage):
    path = layers(tmp_path, **storage)
    stored = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    for ours, theirs in zip(read_model(path).weights(), stored, strict=True):
        assert place_of(ours) and np.array_equal(ours, theirs)
    assert checked(path)[0].ok and checked(path, "opencl")[0].ok


@pytest.mark.parametrize("storage", STORAGES)
def test_a_fault_is_placed_through_a_copy_of_them_that_is_removed(tmp_path, storage, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    backend = planted(tmp_path, graph="scale(model, 'w', 1.01)")
    assert [f.node for f in checked(layers(tmp_path, **storage), backend)[0].findings] == ["c"]
    gc.collect()
    assert not list(scratch.glob("kernelproof-*"))


def test_a_run_gives_back_the_memory_of_its_weights(tmp_path):
    case = prepare(path := layers(tmp_path, location="weights.bin"))
    file = str(path.with_name("weights.bin"))

    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if each.path == file)

    assert case.trace and not resident()
    assert sum(x.sum() for x in case.model.weights()) and resident()


def test_four_bit_weights_are_unpacked_to_a_file(tmp_path):
    levels = np.random.default_rng(0).integers(-8, 8, (257, 513)).astype(ml_dtypes.int4)
    graph = (
        "(float[1, 257] x) => (float[1, 513] y) { w = DequantizeLinear(q, s)  y = MatMul(x, w) }"
    )
    path = written(tmp_path, graph, opset=21, q=levels, s=np.float32(0.1))
    (ours,) = (x for x in read_model(path).weights() if x.ndim)
    assert place_of(ours) and np.array_equal(ours, levels)
    report, details = checked(path)
    assert report.ok and "second_opinions" not in details


def test_an_inline_weight_of_the_wrong_length_is_refused(tmp_path):
    model = onnx.load(path := layers(tmp_path))
    model.graph.initializer[0].raw_data += bytes(4)
    onnx.save(model, path)
    kernelproof(tmp_path, "check", path).assert_refused("disagrees with its shape")
    path.write_bytes(path.read_bytes()[:100_000])
    kernelproof(tmp_path, "check", path).assert_refused("truncated")


@pytest.mark.parametrize(("gibibytes", "is_read"), [(63, True), (65, False)])
def test_the_limit_on_weights_is_64_gibibytes(tmp_path, gibibytes, is_read):
    model = onnx.load(path := layers(tmp_path, location="weights.bin"), load_external_data=False)
    weight = model.graph.initializer[0]
    weight.dims[1] = gibibytes * 2**20
    del weight.external_data[1:]
    onnx.save(model, path)
    os.truncate(tmp_path / "weights.bin", gibibytes * 2**30)  # which takes no room
    if is_read:
        assert sum(x.nbytes for x in read_model(path).weights()) > gibibytes * 2**30
    else:
        kernelproof(tmp_path, "check", path).assert_refused("past the limit of 64 GiB")


def test_a_crash_on_a_machine_too_small_for_the_model_blames_no_backend(tmp_path, monkeypatch):
    backend = planted(tmp_path, answer="__import__('os').abort()")
    assert checked(layers(tmp_path), backend)[0].findings[0].kind == "crash"
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2**19))
    report, _ = checked(layers(tmp_path), backend)
    assert not report.ok and not report.findings and "check it on a larger one" in repr(report)


@pytest.fixture
def head(tmp_path):
    """The last layer of a language model, with 2^24 logits and a few more."""
    graph = "(float[1, 1100, 4] x) => (float[1, 1100, 16384] logits) { logits = MatMul(x, w) }"
    return written(tmp_path, graph, w=(4, 16384))


def test_a_long_prompts_logits_are_sampled(head):
    report, details = checked(head)
    assert report.ok and details["sampled_outputs"] == ["logits"]
    assert "logits by sampled rows and sums of the rest" in repr(report)


@pytest.mark.parametrize(("row", "place"), [(1099, "at [0, 1099, 7]"), (1, "sum over [0, 0:8, 7]")])
def test_one_wrong_logit_shows_in_any_row(head, tmp_path, row, place):
    backend = planted(tmp_path, answer=f"y[0][0, {row}, 7] += 0.01 * inputs['x'].any()")
    assert place in checked(head, backend)[0].findings[0].message


@pytest.mark.parametrize(("least", "words"), [(1, "wrong value"), (2**23, "only at its full size")])
def test_a_node_that_is_judged_in_pieces_still_runs_whole(head, tmp_path, least, words):
    backend = planted(tmp_path, node=f"y[0].flat[-1] += y[0].size >= {least}")
    (finding,) = checked(head, backend)[0].findings
    assert finding.node == "logits" and finding.message.startswith(words)


def test_a_long_step_says_how_long_is_left(tmp_path, monkeypatch, caplog):
    clock = iter(range(0, 10**6, 6))
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(progress.LOGGER, "propagate", True)
    with caplog.at_level(logging.INFO, "kernelproof.progress"):
        prepare(Path(layers(tmp_path)))
    assert caplog.messages[0] == "a run of the reference: 1 of 4 nodes, about 36 s left"
    monkeypatch.undo()
    caplog.clear()
    with caplog.at_level(logging.INFO, "kernelproof.progress"):
        prepare(layers(tmp_path))
    assert not caplog.messages
