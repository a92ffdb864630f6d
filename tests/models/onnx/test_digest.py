"""A model's digest tells it from any other, wherever its weights lie."""

import os
import zlib

import numpy as np
import onnx.parser
from helpers import kernelproof

from kernelproof.models.reading import read_model


def saved(folder, weight, **how):
    net = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        net (float[4] x) => (float[4] y) { y = Mul(x, w) }"""
    )
    net.graph.initializer.append(onnx.numpy_helper.from_array(np.full(4, weight, "float32"), "w"))
    folder.mkdir()
    onnx.save(net, path := folder / "net.onnx", **how)
    return path


def test_external_data_counts(tmp_path):
    how = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    paths = [saved(tmp_path / name, w, **how) for name, w in (("a", 1), ("b", 1), ("c", 2))]
    assert len({path.read_bytes() for path in paths}) == 1
    first, copy, other = (read_model(path).digest() for path in paths)
    assert first == copy != other


def test_a_single_file_has_the_digest_that_stored_results_hold(tmp_path):
    data = (path := saved(tmp_path / "a", 1)).read_bytes()
    assert read_model(path).digest() == f"{zlib.crc32(data):08x}-{len(data)}"


def test_accented_external_data_in_an_ascii_locale(tmp_path):
    how = {"save_as_external_data": True, "location": "poids_é.bin", "size_threshold": 0}
    strict = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    path = saved(tmp_path / "é", 2, **how)
    words = ("check", path, "--backend=onnxruntime")
    kernelproof(tmp_path, *words, env=strict).assert_refused("set PYTHONUTF8=1")
    assert kernelproof(tmp_path, *words, env=strict | {"PYTHONUTF8": "1"}).status == 0
