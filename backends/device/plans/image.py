"""Resizing, cropping and warping batches of images."""

import math
from collections.abc import Sequence

import numpy as np

from ..job import Job
from ..memory import Tensor
from .layout import around, require_shape
from .plan import plan

_OPAQUE = 255


def _image_sizes(images: Tensor, new_size: Sequence[int]) -> dict[str, int]:
    _, height, width, channels = images.shape
    if not (height and width):
        raise ValueError(f"images of shape {list(images.shape)} have no pixel to read")
    new = {"new_height": new_size[0], "new_width": new_size[1]}
    return {"height": height, "width": width, "channels": channels, **new}


def _scale(old: int, new: int, corners: bool) -> float:
    return (old - 1) / (new - 1) if corners and new > 1 else old / max(new, 1)


def _declare_resize(op: str, kernel: str) -> None:
    @plan(op)
    def resize(
        job: Job, images: Tensor, *, size: Sequence[int], alignCorners: bool, halfPixelCenters: bool
    ) -> Tensor:
        batch, height, width, channels = images.shape
        return job.launch(
            kernel,
            (batch, *size, channels),
            images=images,
            y_scale=_scale(height, size[0], alignCorners),
            x_scale=_scale(width, size[1], alignCorners),
            corners=alignCorners,
            centres=halfPixelCenters,
            **_image_sizes(images, size),
        )


_declare_resize("ResizeBilinear", "resize_bilinear")
_declare_resize("ResizeNearestNeighbor", "resize_nearest")


def _declare_resize_gradient(op: str, linear: bool) -> None:
    @plan(op)
    def gradient(
        job: Job,
        dy: Tensor,
        images: Tensor,
        *,
        size: Sequence[int] | None,
        alignCorners: bool,
        halfPixelCenters: bool,
    ) -> Tensor:
        for axis in (1, 2):
            outer, new, inner = around(dy, axis).shape
            old = images.shape[axis]
            scale = _scale(old, new, alignCorners)
            # A pixel draws on those within 1 of it, which half-pixel centres shift by a half. The
            # kernel starts up to 3 places early.
            terms = min(math.ceil(2.5 / scale) + 6, new) if scale else new
            dy = job.accumulate(
                "resize_back",
                (outer, old, inner),
                terms,
                dy=dy,
                size=old,
                new_size=new,
                inner=inner,
                scale=scale,
                linear=linear,
                centres=halfPixelCenters,
                corners=alignCorners,
            ).reshape(*dy.shape[:axis], old, *dy.shape[axis + 1 :])
        return dy


_declare_resize_gradient("ResizeBilinearGrad", linear=True)
_declare_resize_gradient("ResizeNearestNeighborGrad", linear=False)


@plan("CropAndResize")
def crop_and_resize(
    job: Job,
    image: Tensor,
    boxes: Tensor,
    boxInd: Tensor,
    *,
    cropSize: Sequence[int],
    method: str,
    extrapolationValue: float,
) -> Tensor:
    require_shape("boxes", boxes, (boxInd.size, 4))
    return job.launch(
        "crop_and_resize",
        (boxInd.size, *cropSize, image.shape[3]),
        images=image,
        boxes=boxes,
        owners=boxInd,
        batch=image.shape[0],
        linear=method == "bilinear",
        outside=extrapolationValue,
        **_image_sizes(image, cropSize),
    )


@plan("RotateWithOffset")
def rotate(
    job: Job,
    image: Tensor,
    *,
    radians: float,
    fillValue: float | Sequence[float],
    center: float | Sequence[float],
) -> Tensor:
    _, height, width, channels = image.shape
    across, down = center if isinstance(center, Sequence) else (center, center)
    colour = [*fillValue, _OPAQUE][:channels] if isinstance(fillValue, Sequence) else fillValue
    return job.launch(
        "turn",
        image.shape,
        images=image,
        outside=job.upload(np.array(colour, np.float32)),
        sine=math.sin(radians),
        cosine=math.cos(radians),
        centre_y=down * height,
        centre_x=across * width,
        **_image_sizes(image, (height, width)),
    )


@plan("Transform")
def transform(
    job: Job,
    image: Tensor,
    transforms: Tensor,
    *,
    interpolation: str,
    fillMode: str,
    fillValue: float,
    outputShape: Sequence[int] | None,
) -> Tensor:
    batch, size = image.shape[0], outputShape or image.shape[1:3]
    is_shared = transforms.shape == (1, 8)
    require_shape("transforms", transforms, (1 if is_shared else batch, 8))
    return job.launch(
        "project",
        (batch, *size, image.shape[3]),
        images=image,
        matrices=transforms,
        matrix_stride=0 if is_shared else 8,
        linear=interpolation == "bilinear",
        framing=fillMode == "constant",
        mirror=fillMode == "reflect",
        wrap=fillMode == "wrap",
        outside=fillValue,
        **_image_sizes(image, size),
    )
