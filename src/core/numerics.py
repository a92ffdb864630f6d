"""Numeric models: what a backend's arithmetic promises. Every error bound derives from one."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from .dtypes import NARROW, DType
from .errors import unknown


@dataclass(frozen=True)
class Accuracy:
    """The error allowed in y = f(x): the larger of `absolute` and so many ULP.

    A ULP is taken as 2^-23·|y|, its largest size within a binade. float64 scales both parts.
    """

    ulps: float = 0
    ulps_per_x: float = 0  # further ULP for each unit of |x|
    absolute: float = 0
    additive: bool = False  # the two parts add up
    domain: float = math.inf  # nothing is promised for |x| beyond it


# For a function that no specification covers: 2^-20·(1 + |y|). The CPU runtimes of
# TensorFlow.js, ONNX Runtime and OpenVINO use under half of it; float16-grade error breaks it.
APPROXIMATE = Accuracy(ulps=8, absolute=2**-20, additive=True)
_APPROXIMATE_RELATIVE = Accuracy(ulps=8)
DYNAMIC_GROUP = 32  # elements that share a scale in dynamic quantisation; OpenVINO's default


@dataclass(frozen=True)
class NumericModel:
    """The accuracy that a backend promises. An unlisted function gets its formula's bound."""

    name: str
    functions: Mapping[str, Accuracy] = field(default_factory=dict)
    other_functions: Accuracy | None = None  # if set, used in place of an inherited bound
    rounding: Literal["nearest", "either"] = "nearest"  # "either" neighbour of the exact result
    accumulator: Literal["float16", "float32"] | None = None  # None: the tensor's own dtype
    has_nan: bool = True
    has_infinity: bool = True
    has_signed_zero: bool = True
    full_range: bool = True  # False: shaders' limits on divisors, pow and atan2 apply
    fast_convolution: bool = False  # Winograd or FFT, which the sum bound doesn't cover
    convolution_offset: float = 0  # a constant that each sum starts from and subtracts at its end
    storage: Literal["float16"] | None = None  # of float32 tensors, between one pass and the next
    # Of float32 tensors. "tf32" cuts each factor of a matrix product or a convolution to 11 bits.
    # "bfloat16" may hold the inputs and the result of any step in 8. Sums stay in float32.
    # "float16", which implies `storage`, may compute every step and every sum in float16.
    precision: Literal["tf32", "bfloat16", "float16"] | None = None
    tf32_products: bool = True  # False: "tf32" applies to convolutions alone
    flushes_float16: bool = False  # its subnormals may become zero, as those of wider floats may
    # A product with one quantised factor may round the other to 8 bits: where a graph dequantises
    # that factor and the nodes are "fused", or in "all", also in an op that takes the integers.
    dynamic_quantization: Literal["fused", "all"] | None = None

    def __post_init__(self) -> None:
        if self.precision == "float16":
            object.__setattr__(self, "storage", "float16")

    def __hash__(self) -> int:
        return hash(self.name)

    def underflow(self, dtype: DType) -> float:
        """Return the most that an underflow may lose: a subnormal, or only its last place."""
        gradual = dtype.name == "float16" and not (self.flushes_float16 or self.storage)
        return dtype.tiny * dtype.eps if gradual or dtype.name in NARROW else dtype.tiny


def _ulps(**ulps: float) -> dict[str, Accuracy]:
    return {name: Accuracy(ulps=count) for name, count in ulps.items()}


LIBRARY = NumericModel(
    "library",
    # Division gets what OpenCL C, GLSL and WGSL all allow, which admits a reciprocal multiply.
    functions=_ulps(div=2.5) | dict.fromkeys(("exp", "log", "pow"), _APPROXIMATE_RELATIVE),
    other_functions=APPROXIMATE,
)

# The OpenCL C specification, "Relative Error as ULPs", full profile, single precision.
# Under cl_khr_fp16, support for subnormal halves is optional.
OPENCL = NumericModel(
    "opencl",
    functions=_ulps(div=2.5, exp=3, expm1=3, log=3, log1p=2, pow=16, sqrt=3, rsqrt=2, hypot=4)
    | _ulps(sin=4, cos=4, tan=5, asin=4, acos=4, atan=5, atan2=6, erf=16)
    | _ulps(sinh=4, cosh=4, tanh=5, asinh=4, acosh=4, atanh=5),
    flushes_float16=True,
)

# The WGSL specification, "Floating Point Accuracy". Log's absolute error holds on [0.5, 2];
# outside that interval 3 ULP soon exceeds it. It lets any subnormal be flushed, as GLSL does.
_SHADER_FUNCTIONS = _ulps(div=2.5, rsqrt=2, atan=4096, atan2=4096) | {
    "exp": Accuracy(ulps=3, ulps_per_x=2),
    "log": Accuracy(ulps=3, absolute=2**-21),
    "sin": Accuracy(absolute=2**-11, domain=math.pi),
    "cos": Accuracy(absolute=2**-11, domain=math.pi),
}
# WGSL's figures for f16, in ULP of float16. They apply wherever a shader computes in float16.
SHADER_FUNCTIONS_IN_HALF = _ulps(div=2.5, rsqrt=2, atan=5, atan2=5) | {
    "exp": Accuracy(ulps=1, ulps_per_x=2),
    "log": Accuracy(ulps=3, absolute=2**-7),
    "sin": Accuracy(absolute=2**-7, domain=math.pi),
    "cos": Accuracy(absolute=2**-7, domain=math.pi),
}
WGSL = NumericModel(
    "wgsl",
    _SHADER_FUNCTIONS,
    rounding="either",
    has_nan=False,
    has_infinity=False,
    has_signed_zero=False,
    full_range=False,
    flushes_float16=True,
)

# The GLSL specification, "Range and Precision", agrees with WGSL where it gives a figure. It gives
# none for trigonometry, which takes WGSL's: both languages run on the same hardware.
GLSL = NumericModel(
    "glsl",
    _SHADER_FUNCTIONS,
    rounding="either",
    has_nan=False,
    has_signed_zero=False,
    full_range=False,
    flushes_float16=True,
)

# NVIDIA's tensor cores, which cuBLAS and cuDNN may use for float32.
TF32 = replace(LIBRARY, name="tf32", precision="tf32")
# As OpenVINO computes at `bf16`, and oneDNN in its bf16 mode.
BFLOAT16 = replace(LIBRARY, name="bfloat16", precision="bfloat16", accumulator="float32")
# As Core ML, TensorRT with `fp16` and OpenVINO at `f16` compute a float32 model.
FLOAT16 = replace(LIBRARY, name="float16", precision="float16")

NUMERIC_MODELS = {
    each.name: each for each in (LIBRARY, OPENCL, GLSL, WGSL, TF32, BFLOAT16, FLOAT16)
}


def in_half_floats(model: NumericModel) -> NumericModel:
    """Return a numeric model as it is on a device that can only store float16."""
    if model.storage:
        return model
    return replace(model, name=f"{model.name}, stored as float16", storage="float16")


def numeric_model(model: NumericModel | str) -> NumericModel:
    if isinstance(model, NumericModel):
        return model
    if model not in NUMERIC_MODELS:
        raise unknown("numeric model", str(model), NUMERIC_MODELS)
    return NUMERIC_MODELS[model]
