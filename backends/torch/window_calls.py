"""The PyTorch calls for convolutions, pools and resizes."""

from typing import Any

from torch import Tensor
from torch.nn import functional

from .calls import Call, only_if


def _function(name: str, x: Tensor) -> Any:
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _steps(x: Tensor, attrs: dict[str, Any]) -> tuple[list[int], list[int], list[int]]:
    """Return the strides, the padding and the dilations."""
    rank = x.ndim - 2
    pads = attrs["pads"] or [0] * 2 * rank
    only_if(attrs["auto_pad"] in ("NOTSET", "VALID"), "SAME padding with strides")
    only_if(pads[:rank] == pads[rank:], "padding that differs between the ends")
    return attrs["strides"] or [1] * rank, pads[:rank], attrs["dilations"] or [1] * rank


def _conv(X: Tensor, W: Tensor, B: Any = None, **attrs: Any) -> Any:
    return _function("conv", X)(X, W, B, *_steps(X, attrs), attrs["group"])


def _conv_transpose(X: Tensor, W: Tensor, B: Any = None, **attrs: Any) -> Any:
    only_if(not attrs["output_shape"], "output_shape")
    strides, pads, dilations = _steps(X, attrs)
    extra = attrs["output_padding"] or 0
    return _function("conv_transpose", X)(X, W, B, strides, pads, extra, attrs["group"], dilations)


def _max_pool(X: Tensor, kernel_shape: list[int], **attrs: Any) -> Any:
    only_if(
        attrs["outputs"] == 1 and X.is_floating_point(), "indices in ONNX order, or integer pool"
    )
    rounds_up = bool(attrs["ceil_mode"])
    return _function("max_pool", X)(X, kernel_shape, *_steps(X, attrs), ceil_mode=rounds_up)


def _average_pool(X: Tensor, kernel_shape: list[int], **attrs: Any) -> Any:
    strides, pads, dilations = _steps(X, attrs)
    only_if(max(dilations) == 1, "dilated average")
    flags = bool(attrs["ceil_mode"]), bool(attrs["count_include_pad"])
    return _function("avg_pool", X)(X, kernel_shape, strides, pads, *flags)


def _resize(X: Tensor, sizes: Any = None, **attrs: Any) -> Any:
    plain = not (attrs["axes"] or attrs["antialias"] or attrs["exclude_outside"])
    only_if(plain and sizes is not None and X.is_floating_point(), "resize of this form")
    only_if(X.ndim == 4 and X.shape[:2] == tuple(sizes[:2]), "resize of this form")
    size, grid = sizes[2:].tolist(), attrs["coordinate_transformation_mode"]
    if attrs["mode"] == "nearest":
        only_if((grid, attrs["nearest_mode"]) == ("asymmetric", "floor"), "resize of this form")
        return functional.interpolate(X, size)
    only_if(
        grid in ("half_pixel", "align_corners") and attrs["cubic_coeff_a"] == -0.75,
        "resize on this grid",
    )
    mode = f"bi{attrs['mode']}"
    return functional.interpolate(X, size, mode=mode, align_corners=grid == "align_corners")


WINDOW_CALLS: dict[str, Call] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "GlobalAveragePool": lambda X: _function("adaptive_avg_pool", X)(X, 1),
    "GlobalMaxPool": lambda X: _function("adaptive_max_pool", X)(X, 1),
    "Resize": _resize,
}
