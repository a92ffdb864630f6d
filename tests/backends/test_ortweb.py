"""onnxruntime-web itself, in Node and in Chromium."""

import os
import shutil
import subprocess

import numpy as np
import onnx.parser
import pytest
from helpers import kernelproof, ortweb

from kernelproof import Unsupported
from kernelproof.backends.ortweb.adapter import Poisoned
from kernelproof.backends.ortweb.browser import OrtWebGpu
from kernelproof.backends.ortweb.parts import BUILDS, Parts

OLDER = "1.30.0"
X = np.arange(4, dtype=np.float32)


def dist(version=None):
    return ortweb(version) / "node_modules/onnxruntime-web/dist"


@pytest.mark.parametrize("build", BUILDS)
def test_each_foreign_part_is_named(tmp_path, build):
    own, older = (Parts.find(ortweb(version), build) for version in (None, OLDER))
    assert own.conflict is None and older.conflict is None
    for number, foreign in enumerate(
        [[older.binary], [older.loader], [older.binary, older.loader]]
    ):
        (served := tmp_path / str(number)).mkdir()
        for file in foreign:
            (served / file.name).symlink_to(file)
        conflict = Parts.find(ortweb(), build, str(served)).conflict
        assert conflict.startswith(f"{foreign[0].name} is ") and f"from {dist()}" in conflict
    (tmp_path / own.binary.name).write_bytes(own.binary.read_bytes()[: 2**20])
    assert "cut short" in Parts.find(ortweb(), build, str(tmp_path)).conflict


@pytest.mark.parametrize("backend", ["ortweb-wasm", "ortweb-webgpu"])
def test_another_releases_binary_fails_the_contract_before_any_op(tmp_path, backend):
    mixed = tmp_path / "node_modules/onnxruntime-web"
    shutil.copytree(dist(), mixed / "dist", copy_function=os.symlink)
    shutil.copy(dist().parent / "package.json", mixed)
    for binary in mixed.glob("dist/*.wasm"):
        binary.unlink()
        binary.symlink_to(dist(OLDER) / binary.name)
    ran = kernelproof(tmp_path, "run", "--backend", backend, "--op=onnx.Abs")
    (finding,) = ran.row("loaded-versions")["findings"]
    assert ran.status == 1 and ".wasm is 1.30.0, and ort" in finding["message"]
    assert "npm install" in finding["message"]
    assert ran.row("onnx.Abs", suite="ops")["status"] == "blocked"


def test_a_finding_on_wasm_has_its_pass_and_a_script_that_shows_it(tmp_path):
    words = (
        "--backend=ortweb-wasm",
        "--ortweb",
        ortweb(),
        "--suite=regressions",
        "--suite=contract",
        "--op=onnx.NonZero",
    )
    ran = kernelproof(tmp_path, "run", *words, "--op=onnx.clamps")
    assert ran.row("loaded-versions")["status"] == "pass"
    fused = ran.row("corpus/graphs/relu-clip-dtype.json")["findings"][0]
    assert fused["optimizers"] == ["FuseReluClip"]
    for finding in (fused, ran.row("corpus/onnx/non-zero-scalar.json")["findings"][0]):
        done = subprocess.run(["node", ran.out / finding["script"]], capture_output=True, text=True)
        assert (
            done.returncode == 1 and "FAULT" in done.stdout and "ReferenceError" not in done.stdout
        )


@pytest.fixture(scope="module")
def gpu():
    backend = OrtWebGpu(ortweb=str(ortweb()))
    yield backend
    backend.close()


def test_what_the_cpu_computes_is_never_webgpus(gpu):
    assert gpu.run("onnx.Neg", {"X": X}, {})[0].tolist() == [0, -1, -2, -3]
    assert not gpu.ran_on_host()
    with pytest.raises(Unsupported, match="falls back to the CPU"):
        gpu.run("onnx.Round", {"X": X}, {})
    gpu.run("onnx.Shape", {"data": X}, {})  # which the optimiser folds
    assert gpu.ran_on_host()


def test_a_call_that_poisons_the_page_spoils_no_later_one(gpu):
    gpu.run("onnx.Neg", {"X": X}, {})
    with pytest.raises(Poisoned) as raised:
        gpu.run(
            "onnx.MaxPool", {"X": X.reshape(1, 1, 2, 2)}, {"kernel_shape": [1, 1], "ceil_mode": 1}
        )
    assert gpu.refusal(raised.value) is None
    assert gpu.run("onnx.Neg", {"X": X}, {})[0].tolist() == [0, -1, -2, -3]


def test_a_shader_that_does_not_compile_is_named_each_time(gpu):
    for _ in range(2):
        with pytest.raises(Exception, match="a shader doesn't compile: cannot index"):
            gpu.run("onnx.ArgMax", {"data": X}, {})


@pytest.mark.parametrize("implementation", ["jsep", "native"])
def test_check_lists_the_nodes_that_fell_back(tmp_path, implementation):
    text = """<ir_version: 8, opset_import: ["": 17]>
    net (float[64] x) => (float[64] y) { a = Exp(x) [rounding] b = Round(a) y = Add(a, b) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    backend = f"ortweb-webgpu:implementation={implementation}"
    ran = kernelproof(tmp_path, "check", "net.onnx", "--backend", backend, "--ortweb", ortweb())
    details = ran.row("net.onnx", suite="models")["details"]
    assert ran.status == 0 and details["host_nodes"] == [{"name": "rounding", "op": "Round"}]
    assert details["node_counts"]["judged"] == 3 and "1 node on the CPU" in ran.stdout
