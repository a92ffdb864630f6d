"""Seeded inputs, and those of --input."""

import numpy as np
import pytest
from model_helpers import make_inputs
from PIL import Image

from kernelproof import UsageError
from kernelproof.models.inputs import zeros_like
from kernelproof.models.tfjs.builder import GraphBuilder


def taking(**inputs):
    graph = GraphBuilder()
    for name, (shape, dtype) in inputs.items():
        graph.add("Identity", graph.input(name, shape, dtype))
    return graph.model("model.json")


def test_seeded_inputs_suit_their_shapes():
    model = taking(
        pixels=([-1, -1, -1, 3], "int32"),
        image=([1, 3, 8, 8], "float32"),
        tokens=([-1, -1], "int32"),
        ratio=([], "float32"),
    )
    feeds = make_inputs(model)
    assert feeds["pixels"].shape == (1, 128, 128, 3)
    assert 0 <= feeds["pixels"].min() < 50 < 200 < feeds["pixels"].max() <= 255
    assert 0 <= feeds["image"].min() < feeds["image"].max() <= 1
    assert set(feeds["tokens"].flat) == {0, 1}
    assert np.array_equal(feeds["image"], make_inputs(model)["image"])
    assert not np.array_equal(feeds["image"], make_inputs(model, seed=1)["image"])
    zeros = zeros_like(feeds)
    assert not zeros["image"].any()
    assert zeros["ratio"] == 0.5


def test_arrays_come_from_npy_and_npz(tmp_path):
    model = taking(a=([1, 2], "float32"), b=([2], "int32"))
    np.save(tmp_path / "a.npy", np.array([0.5, 1.5], ">f8"))
    np.savez_compressed(tmp_path / "both.npz", a=[[3, 4]], b=[5.0, 6.0])
    assert make_inputs(model, given={"a": tmp_path / "a.npy"})["a"].tolist() == [[0.5, 1.5]]
    both = make_inputs(model, given={"": tmp_path / "both.npz"})
    assert (both["a"].dtype, both["b"].dtype, both["b"].tolist()) == ("float32", "int32", [5, 6])
    with pytest.raises(UsageError, match="don't fit 'b'"):
        make_inputs(model, given={"b": tmp_path / "a.npy"})
    with pytest.raises(UsageError, match="needs NAME="):
        make_inputs(model, given={"": tmp_path / "a.npy"})


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_picture_is_fitted_to_the_input(tmp_path, suffix):
    Image.new("RGB", (10, 6), (255, 0, 51)).save(path := tmp_path / f"été.{suffix}")
    model = taking(free=([1, -1, -1, 3], "int32"), planar=([1, 3, 4, 5], "float32"))
    feeds = make_inputs(model, given={"free": path, "planar": path})
    assert (feeds["free"].shape, feeds["planar"].shape) == ((1, 6, 10, 3), (1, 3, 4, 5))
    assert feeds["free"][0, 0, 0] == pytest.approx([255, 0, 51], abs=2)
    assert feeds["planar"][0, :, 0, 0] == pytest.approx([1, 0, 0.2], abs=0.01)


def test_bad_input_files_are_refused(tmp_path):
    model = taking(x=([1, 4, 4, 3], "float32"))
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "shape.npy", np.zeros(3))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "shape.npy").read_bytes()[:-4])
    with (tmp_path / "vast.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
        np.lib.format.write_array_header_1_0(file, header)
    (tmp_path / "cut.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "notes.txt").write_text("1 2 3")
    for name, cause in {
        "objects.npy": "not numbers",
        "shape.npy": "doesn't fit",
        "cut.npy": "damaged",
        "vast.npy": "limit",
        "cut.png": "damaged",
        "notes.txt": "not an .npy",
        "absent.npy": "cannot read",
    }.items():
        with pytest.raises(UsageError, match=f"{name}.*{cause}"):
            make_inputs(model, given={"x": tmp_path / name})
