"""What differs between ONNX Runtime's execution providers: their arithmetic, and their device."""

import ctypes
import platform
from collections.abc import Mapping
from dataclasses import replace

from ...core.numerics import BFLOAT16, FLOAT16, LIBRARY, TF32, WGSL, NumericModel
from .one_node import WIDENING

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_NVIDIA = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")
_ON_OTHER_GPUS = ("CoreMLExecutionProvider", "MIGraphXExecutionProvider", "DmlExecutionProvider")
_TO_FLOAT16 = ("trt_fp16_enable", "migraphx_fp16_enable")
_TO_BFLOAT16 = ("trt_bf16_enable", "migraphx_bf16_enable")


def numerics_of(provider: str, options: Mapping[str, str]) -> NumericModel:
    """Return what a provider's arithmetic promises under these options of its own."""
    if provider == CPU:
        # On ARM64 it has products in float16.
        return LIBRARY if platform.machine().lower() in ("arm64", "aarch64") else WIDENING
    if provider == "WebGpuExecutionProvider":
        return WGSL
    switched_on = {name for name, value in options.items() if value.lower() in ("1", "true")}
    if switched_on.intersection(_TO_BFLOAT16):
        model = BFLOAT16
    elif switched_on.intersection(_TO_FLOAT16) or _defaults_to_float16(provider, options):
        model = FLOAT16
    elif provider in _ON_NVIDIA:
        model = LIBRARY if options.get("use_tf32") == "0" else TF32
    elif provider in _ON_OTHER_GPUS:
        model = LIBRARY
    else:
        return LIBRARY
    # A GPU's library may choose Winograd's algorithm.
    return replace(model, name=f"{model.name}, fast convolution", fast_convolution=True)


def _defaults_to_float16(provider: str, options: Mapping[str, str]) -> bool:
    match provider.removesuffix("ExecutionProvider"):
        case "CoreML":
            # Core ML, "Typed Execution": only a program's types bind the GPU and the Neural Engine.
            is_typed = options.get("ModelFormat") == "MLProgram"
            return not is_typed and options.get("MLComputeUnits") != "CPUOnly"
        case "OpenVINO":
            is_wide = options.get("precision") in ("FP32", "ACCURACY")
            return not is_wide and options.get("device_type", "CPU") != "CPU"
        case "QNN":
            backend = options.get("backend_type") or options.get("backend_path", "htp")
            return "htp" in backend.lower()
    return False


def optimized(numerics: NumericModel) -> NumericModel:
    """Return a numeric model that also allows what the optimiser does by design.

    It fuses dequantised weights and a MatMul into MatMulNBits at accuracy level 4, and quantises
    the float weights of a product that lies between quantised tensors.
    """
    return replace(numerics, dynamic_quantization="fused")


def hardware_of(provider: str, options: Mapping[str, str]) -> str:
    if provider in _ON_NVIDIA:
        return cuda_device_name(int(options.get("device_id", 0))) or "a GPU that CUDA doesn't name"
    return platform.machine()


def cuda_device_name(ordinal: int) -> str:
    """Return a GPU's name from CUDA. nvidia-smi has its own order, whatever CUDA can see."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ""
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if not cuda.cuInit(0) and not cuda.cuDeviceGet(ctypes.pointer(device), ordinal):
        cuda.cuDeviceGetName(name, len(name), device)
    return name.value.decode()
