"""How the interface of kernels and backends differs among the releases of TensorFlow.js."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...core import Array
from ...core.errors import Unsupported
from ..js.projects import Release

KERNEL_REGISTRY: Release = (3, 0)  # from here on every kernel is registered, under today's name


def required_methods(release: Release, backend: str) -> list[str]:
    """Return the methods that this release's engine and kernels call on a backend."""
    methods = ["write", "move", "read", "readSync", "disposeData", "numDataIds"]
    if release >= (3, 1):
        return ["incRef", "refCount", *methods]
    counts_since = {"cpu": (2, 4), "webgl": (2, 6)}.get(backend)
    return ["incRef", "decRef", *methods] if counts_since and release >= counts_since else methods


@dataclass(frozen=True)
class Addition:
    """A form of call that these ops have had only since a release."""

    ops: tuple[str, ...]
    what: str
    since: Release
    used_by: Callable[[Mapping[str, Any]], Any]  # of the inputs and attributes together


_FUSED = ("FusedConv2D", "FusedDepthwiseConv2D", "_FusedMatMul")
_RESIZES = ("ResizeBilinear", "ResizeNearestNeighbor")
_CONVOLUTIONS = ("Conv2D", "FusedConv2D")
_DEPTHWISE = ("DepthwiseConv2dNative", "FusedDepthwiseConv2D")
_POOLS = ("AvgPool", "MaxPool", "AvgPoolGrad", "MaxPoolGrad")


def _pads_by_side(call: Mapping[str, Any]) -> bool:
    return isinstance(call["pad"], list)


_ADDITIONS = (
    Addition(_CONVOLUTIONS, "a pad for each side", (2, 1), _pads_by_side),
    Addition(_DEPTHWISE, "a pad for each side", (3, 5), _pads_by_side),
    Addition(_POOLS, "a pad for each side", (3, 8), _pads_by_side),
    Addition(_FUSED, "sigmoid", (3, 5), lambda call: call["activation"] == "sigmoid"),
    Addition(("FusedConv2D",), "NCHW", (3, 18), lambda call: call["dataFormat"] == "NCHW"),
    Addition(("SparseToDense",), "strings", (3, 17), lambda c: c["sparseValues"].dtype == object),
    Addition(_RESIZES, "halfPixelCenters", (2, 8), lambda call: call["halfPixelCenters"]),
    Addition(("GatherV2",), "batchDims", (2, 8), lambda call: call["batchDims"]),
    Addition(_FUSED, "leakyrelu", (2, 8), lambda call: call["activation"] == "leakyrelu"),
    Addition(("OneHot",), "dtype", (3, 20), lambda call: call["dtype"] != "int32"),
)


def require_interface(
    release: Release, op: str, inputs: Mapping[str, Array], attrs: Mapping[str, Any]
) -> None:
    """Raises Unsupported for a call that the release has no way to express."""
    for addition in _ADDITIONS:
        if (
            op in addition.ops
            and release < addition.since
            and addition.used_by({**inputs, **attrs})
        ):
            since = ".".join(map(str, addition.since))
            raise Unsupported(f"{op} takes {addition.what} only from TensorFlow.js {since}")
