"""What differs between ONNX Runtime's execution providers: their arithmetic, and their device."""

import platform
from collections.abc import Mapping
from dataclasses import replace

from ...core.numerics import LIBRARY, TF32, NumericModel
from ...core.processes import output_of
from .one_node import WIDENING

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_ON_NVIDIA = (CUDA, "TensorrtExecutionProvider", "NvTensorRTRTXExecutionProvider")


def numerics_of(provider: str, options: Mapping[str, str]) -> NumericModel:
    if provider == CPU:
        # On ARM64 it has products in float16.
        return LIBRARY if platform.machine().lower() in ("arm64", "aarch64") else WIDENING
    if provider not in _ON_NVIDIA:
        return LIBRARY
    # TF32 is on unless it is turned off, and cuDNN may choose Winograd's algorithm.
    model = LIBRARY if options.get("use_tf32") == "0" else TF32
    return replace(model, name=f"{model.name}, fast convolution", fast_convolution=True)


def optimized(numerics: NumericModel) -> NumericModel:
    """Return a numeric model that also allows what the optimiser does by design.

    It fuses dequantised weights and a MatMul into MatMulNBits at accuracy level 4, and quantises
    the float weights of a product that lies between quantised tensors.
    """
    return replace(numerics, dynamic_quantization="fused")


def hardware_of(provider: str, options: Mapping[str, str]) -> str:
    if provider in _ON_NVIDIA:
        query = ["--query-gpu=name", "--format=csv,noheader", f"--id={options.get('device_id', 0)}"]
        return output_of(["nvidia-smi", *query]).strip() or "a GPU that nvidia-smi doesn't name"
    return platform.machine()
