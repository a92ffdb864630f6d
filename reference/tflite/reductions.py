"""LiteRT's reductions, scans and normalisations."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from ...core import Array
from ..bounds import Arithmetic, Bounded
from ..bounds.functions import root
from ..drawing import Call, Draw
from ..onnx.reduction import log_softmax
from ..op import BOOL, DECLARED, Kind, require_covered
from ..ops import ordering  # noqa: F401 - it declares TopK
from ..ops.reduction import axis_traits, position, softmax_along
from ..signature import Axis
from .declaring import NUMBERS, QUANTIZED, AxisList, Strategy, builtin, lowered
from .quantization import Rescaling

_ORDERED = (*QUANTIZED, "int32", "int64")
_LEAST_NORM = 1e-6


def listing_axes(core: str, name: str = "axis") -> Strategy:
    """Return an op's strategy with its axes as a list, which is all that a file can hold."""

    def calls(draw: Draw) -> Call:
        call = DECLARED[core].strategy(draw)
        axes, rank = call.attrs[name], len(call.inputs["x"].shape)
        listed = list(range(rank)) if axes is None else [axes] if isinstance(axes, int) else axes
        return Call(call.inputs, {**call.attrs, name: listed})

    return calls


def _reduction(name: str, core: str, dtypes: tuple[str, ...], **details: Any) -> None:
    own = "reductionIndices" if core == "Max" else "axis"
    details |= {"renamed": {own: "axis"}, "hints": {"axis": AxisList}}
    lowered(name, core, dtypes, strategy=listing_axes(core, own), **details)


_reduction("SUM", "Sum", _ORDERED, rescaling=Rescaling())
_reduction("MEAN", "Mean", QUANTIZED, rescaling=Rescaling())
_reduction("REDUCE_PROD", "Prod", NUMBERS)
_reduction("REDUCE_MAX", "Max", _ORDERED)
_reduction("REDUCE_MIN", "Min", _ORDERED)
_reduction("REDUCE_ALL", "All", BOOL)
_reduction("REDUCE_ANY", "Any", BOOL)
lowered("CUMSUM", "Cumsum", NUMBERS, hints={"axis": Axis})
lowered("TOPK_V2", "TopK", _ORDERED, fixed={"sorted": True}, hints={"k": int})


def _position(name: str, pick: Callable[..., Any]) -> None:
    def calls(draw: Draw) -> Call:
        call = DECLARED["ArgMax"].strategy(draw)
        return Call(call.inputs, {**call.attrs, "output_type": draw.pick("int32", "int64")})

    details: dict[str, Any] = {"bound": "any index of the extreme", "traits": axis_traits}

    @builtin(
        name,
        calls,
        ("float32", "int8", "uint8", "int32"),
        kind=Kind.SATURATES,
        model_sized=4,
        **details,
    )
    def place(x: Array, *, axis: Axis, output_type: Literal["int32", "int64"] = "int32") -> Bounded:
        found = position(pick, x, axis)
        return replace(found, value=found.value.astype(output_type), dtype=output_type)


_position("ARG_MAX", np.argmax)
_position("ARG_MIN", np.argmin)


def _row_calls(draw: Draw) -> Call:
    return Call({"x": DECLARED["Softmax"].strategy(draw).inputs["logits"]})


@builtin(
    "SOFTMAX",
    lambda draw: Call(_row_calls(draw).inputs, {"beta": draw.pick(1.0, 1.0, 1.0, 0.5, 3.0)}),
    QUANTIZED[:3],
    rescaling=Rescaling(fixed=(1 / 256, -128)),
    bound="inherited from exp(βx − max) / Σ exp(βx − max)",
    model_sized=8,
    kind=Kind.SATURATES,
    traits=lambda case: ["beta"] * (case.attrs["beta"] != 1),
)
def softmax(fp: Arithmetic, x: Array, *, beta: float = 1.0) -> Bounded:
    require_covered(x.ndim and beta > 0, "inputs.x: needs an axis, and a positive beta")
    return softmax_along(fp, x if beta == 1 else x * np.float64(np.float32(beta)), x.ndim - 1)


@builtin("LOG_SOFTMAX", _row_calls, bound="inherited from x − max − log Σ exp(x − max)")
def log_of_softmax(fp: Arithmetic, x: Array) -> Bounded:
    require_covered(x.ndim, "inputs.x: must not be a scalar")
    return log_softmax(fp, x, axis=-1)


@builtin("L2_NORMALIZATION", _row_calls, bound="inherited from x / max(√Σx², 1e-6)")
def l2_normalization(fp: Arithmetic, x: Array) -> Bounded:
    require_covered(x.ndim, "inputs.x: must not be a scalar")
    norm = root(fp, "sqrt", fp.sum(fp.mul(x, x), -1, keepdims=True))
    return fp.div(x, fp.clip(norm, float(np.float32(_LEAST_NORM))))
