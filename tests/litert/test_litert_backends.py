"""Generated calls and graphs on LiteRT's three backends."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import kernelproof

from kernelproof import Unsupported
from kernelproof.backends.catalog import parse_backend
from kernelproof.backends.litert import gpu
from kernelproof.backends.loading import load_backend
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.tflite.from_case import call_file, setups_of
from kernelproof.models.tflite.reading import read_program
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.machine import reference_outputs
from kernelproof.reference.registry import get_op
from kernelproof.reference.tflite.layouts import layouts


@pytest.mark.parametrize("name", layouts())
def test_a_calls_file_reads_back_as_that_call(tmp_path, name):
    for case in generate(get_op(name), 24, 0):
        case = case.with_attrs({"invocations": 1}) if "invocations" in case.attrs else case
        want = reference_outputs(case)
        if not want or not all(x.size for x in case.inputs.values()):
            continue
        (path := tmp_path / "call.tflite").write_bytes(data := call_file(case, want))
        inputs = {
            port.name: case.inputs[port.name] for port in read_program(data).entries[0].inputs
        }
        for expected, got in zip(
            want, prepare(path, inputs=inputs).trace.outputs.values(), strict=True
        ):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_each_operand_is_a_constant_in_some_cases_and_an_input_in_others():
    assert setups_of("tflite.ADD") == [["constant:a", "constant:b"]]
    assert setups_of("tflite.CONV_2D") == [["fed:filter"], ["fed:bias"], ["constant:x"]]
    assert setups_of("tflite.PAD") == [["fed:paddings"], ["constant:x"]]


@pytest.mark.parametrize(
    ("backend", "op", "trait"),
    [
        ("litert-gpu", "SOFTMAX", "length>=2"),
        ("litert-gpu", "PAD", "rank>=3"),
        ("litert-gpu", "ADD", "constant:b"),
        ("litert-xnnpack", "LOG", "huge"),
        ("litert-cpu", "QUANTIZE", "inf"),
    ],
)
def test_generation_finds_a_fault_with_a_file_and_a_script_that_show_it(
    tmp_path, backend, op, trait
):
    chosen = f"--backend={backend}", f"--op=tflite.{op}", "--suite=ops"
    ran = kernelproof(tmp_path, "run", *chosen, "--timeout=5")  # an empty softmax hangs the GPU
    findings = (each for each in ran.row(f"tflite.{op}")["findings"] if each["kind"] == "value")
    finding = next(each for each in findings if trait in each["traits"])
    assert (
        read_program((ran.out / finding["model"]).read_bytes()).operators[-1].op == f"tflite.{op}"
    )
    script = ran.out / finding["script"]
    assert "kernelproof" not in script.read_text()
    drivers = (Path(folder, gpu._SWIFTSHADER) for folder in gpu._BROWSER_FOLDERS)
    env = os.environ | {"VK_ADD_DRIVER_FILES": ":".join(map(str, filter(Path.exists, drivers)))}
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True, env=env)
    assert (shown.returncode, shown.stdout.split()[-1]) == (1, "FAULT")
    # The reference kernels give the expected answer, where they don't share the fault.
    if backend != "litert-cpu":
        right = "--backend=litert-cpu:kernels=reference"
        assert kernelproof(tmp_path, "replay", ran.out / finding["case"], right).status == 0


def test_a_call_has_the_version_by_which_the_gpu_refuses_what_it_would_ignore():
    backend, ones = load_backend(parse_backend("litert-gpu", Settings())), np.ones([1] * 4, "f")
    call = "tflite.TRANSPOSE_CONV", {"x": -ones, "filter": ones}
    attrs = {"output_shape": [1] * 4, "padding": "VALID", "stride_h": 1, "stride_w": 1}
    assert backend.run(*call, attrs | {"fused_activation_function": "NONE"})[0] == -1
    with pytest.raises(Unsupported, match="version"):
        backend.run(*call, attrs | {"fused_activation_function": "RELU"})


def test_what_xnnpack_leaves_is_not_credited():
    backend, x = load_backend(parse_backend("litert-xnnpack", Settings())), np.ones((2, 3), "f")
    with pytest.raises(Unsupported, match="it leaves this to"):
        backend.run("tflite.LOG_SOFTMAX", {"x": x}, {})
    assert backend.run("tflite.NEG", {"x": x}, {})[0].sum() == -6


@pytest.mark.parametrize(
    ("precision", "holds_half", "judged_as"),
    [("default", True, "float16"), ("default", False, None), ("float32", True, None)],
)
def test_the_gpu_is_held_to_the_precision_that_it_runs_at(
    monkeypatch, precision, holds_half, judged_as
):
    def run(self, op, inputs, attrs):
        self._log = "Selected adapter: Adreno 740, arch=adreno-7xx, adapterType=Integrated GPU"
        return [-inputs["x"].astype("float16" if holds_half else "float32").astype("float32")]

    monkeypatch.setattr(gpu.LiteRtGpu, "run", run)
    monkeypatch.setattr(gpu.LiteRtGpu, "survives_fork", lambda self: False)
    backend = gpu.LiteRtGpu(precision)
    assert backend.numeric_model.precision == judged_as
    assert (backend.device().name, backend.device().software) == ("Adreno 740", False)


def test_a_gpu_that_cannot_start_gives_the_fix(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", os.devnull)
    monkeypatch.setenv("VK_ADD_DRIVER_FILES", os.devnull)
    command = [sys.executable, "-m", "kernelproof", "backends", "--backend=litert-gpu"]
    listed = subprocess.run(command, capture_output=True, text=True)  # Vulkan reads those once
    assert listed.returncode and re.search(r"SwiftShader: .*[cC]hromium", listed.stdout)
