"""The choice of a device and of a numeric model, for real devices as their drivers describe them.

The names come from public bug reports and from the software drivers that the tests run on.
"""

import json
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import ROOT
from judging import f32, outcome

from kernelproof.backends.onnx import openvino, providers
from kernelproof.backends.opencl import discovery
from kernelproof.backends.renderers import is_software
from kernelproof.backends.torch.numerics import numerics_of as of_torch
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import FLOAT16, LIBRARY

CPU, GPU, ACCELERATOR = 2, 4, 8  # OpenCL's device types
GEFORCE, UHD = "NVIDIA GeForce RTX 4060 Laptop GPU", "Intel(R) UHD Graphics [0x4e61]"
CELERON, FPGA = "Intel(R) Celeron(R) N5105 @ 2.00GHz", "Intel(R) FPGA Emulation Device"
WARP = "D3D12 (Microsoft Basic Render Driver)"


def chosen(monkeypatch, platforms, number=None):
    def platform(devices):
        usable = {"available": True, "compiler_available": True}
        listed = [SimpleNamespace(name=name, type=kind, **usable) for name, kind in devices.items()]
        return SimpleNamespace(get_devices=lambda: listed)

    monkeypatch.setattr(discovery.pocl, "is_pocl_cpu", lambda cl, device: False)
    opencl = SimpleNamespace(
        get_platforms=lambda: list(map(platform, platforms)), device_type=SimpleNamespace(GPU=GPU)
    )
    return discovery.choose_device(opencl, number).name


@pytest.mark.parametrize(
    ("platforms", "default"),
    [
        ([{FPGA: ACCELERATOR}, {CELERON: CPU}, {UHD: GPU}], UHD),
        ([{WARP: GPU}, {GEFORCE: GPU}], GEFORCE),
        ([{}, {CELERON: CPU}], CELERON),
    ],
)
def test_opencl_takes_a_real_gpu_first(monkeypatch, platforms, default):
    assert chosen(monkeypatch, platforms) == default


def test_opencl_numbers_the_other_devices_after_it(monkeypatch):
    platforms = [{CELERON: CPU}, {UHD: GPU}]
    assert chosen(monkeypatch, platforms, 1) == CELERON
    with pytest.raises(UsageError, match="UHD Graphics"):
        chosen(monkeypatch, platforms, 2)


@pytest.mark.parametrize(
    ("name", "software"),
    [
        (f"{GEFORCE}/PCIe/SSE2", False),
        (UHD, False),
        ("ANGLE (Apple, ANGLE Metal Renderer: Apple M1, Unspecified Version)", False),
        (WARP, True),
        ("llvmpipe (LLVM 15.0.6, 256 bits)", True),
        ("ANGLE (Google, Vulkan 1.3.0 (SwiftShader Device (Subzero)), SwiftShader driver)", True),
    ],
)
def test_a_renderer_is_told_from_software(name, software):
    assert is_software(name) == software


@pytest.mark.parametrize(
    ("provider", "options", "precision"),
    [
        ("CUDA", {}, "tf32"),
        ("CUDA", {"use_tf32": "0"}, ""),
        ("Tensorrt", {}, "tf32"),
        ("Tensorrt", {"trt_fp16_enable": "True"}, "float16"),
        ("Tensorrt", {"trt_fp16_enable": "0", "trt_bf16_enable": "1"}, "bfloat16"),
        ("CoreML", {}, "float16"),
        ("CoreML", {"MLComputeUnits": "CPUOnly"}, ""),
        ("CoreML", {"ModelFormat": "MLProgram"}, ""),
        ("OpenVINO", {"device_type": "GPU"}, "float16"),
        ("OpenVINO", {"device_type": "GPU", "precision": "FP32"}, ""),
        ("QNN", {"backend_type": "htp"}, "float16"),
        ("QNN", {"backend_type": "cpu"}, ""),
        ("MIGraphX", {"migraphx_fp16_enable": "1"}, "float16"),
    ],
)
def test_a_provider_is_held_to_the_precision_that_it_runs_at(provider, options, precision):
    numerics = providers.numerics_of(f"{provider}ExecutionProvider", options)
    assert (numerics.precision or "") == precision


def test_openvino_and_pytorch_are_held_to_theirs():
    assert openvino.numerics_of("GPU", "f16").precision == "float16"
    assert not openvino.numerics_of("GPU", "f32").precision
    usual = {"tf32_products": False, "tf32_convolutions": True}  # PyTorch's defaults
    assert of_torch("cuda", **usual).precision == "tf32"
    assert not of_torch("cuda", **usual).tf32_products
    assert not of_torch("mps", **usual).precision


def test_a_product_in_float16_passes_only_under_its_own_model():
    a, b = (f32(np.random.default_rng(seed).normal(size=(8, 8))) for seed in range(2))
    half = f32(a.astype(np.float16) @ b.astype(np.float16))
    call = "onnx.MatMul", {"A": a, "B": b}, {}
    assert outcome(*call, half, model=FLOAT16) == "pass"
    assert outcome(*call, half, model=LIBRARY) == "value"
    assert outcome(*call, half * f32(1.05), model=FLOAT16) == "value"


@pytest.mark.parametrize("scope", ["validation", "out-of-memory", "internal", None])
def test_each_of_webgpus_error_scopes_is_watched(scope):
    script = f"""
        import {{watchErrors}} from {json.dumps((ROOT / "backends/js/webgpu.mjs").as_uri())};
        const open = [], failing = {json.dumps(scope)};
        const stop = watchErrors({{
          pushErrorScope: name => open.push(name),
          popErrorScope: async () => open.pop() === failing ? failing : null,
        }});
        console.log(JSON.stringify([await stop(), open]));
    """
    printed = subprocess.check_output(["node", "--input-type=module", "-e", script])
    assert json.loads(printed) == [scope, []]
