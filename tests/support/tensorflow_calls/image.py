import tensorflow as tf

raw = tf.raw_ops


def _resize(kernel):
    return lambda images, size, alignCorners, halfPixelCenters: kernel(
        images=images, size=size, align_corners=alignCorners, half_pixel_centers=halfPixelCenters
    )


def _bilinear_grad(dy, images, size, alignCorners, halfPixelCenters):
    return raw.ResizeBilinearGrad(
        grads=dy,
        original_image=images,
        align_corners=alignCorners,
        half_pixel_centers=halfPixelCenters,
    )


def _nearest_grad(dy, images, size, alignCorners, halfPixelCenters):
    return raw.ResizeNearestNeighborGrad(
        grads=dy,
        size=images.shape[1:3],
        align_corners=alignCorners,
        half_pixel_centers=halfPixelCenters,
    )


def _crop(image, boxes, boxInd, cropSize, method, extrapolationValue):
    return raw.CropAndResize(
        image=image,
        boxes=boxes,
        box_ind=boxInd,
        crop_size=cropSize,
        method=method,
        extrapolation_value=extrapolationValue,
    )


def _transform(image, transforms, interpolation, fillMode, fillValue, outputShape):
    return raw.ImageProjectiveTransformV3(
        images=image,
        transforms=transforms,
        output_shape=outputShape or image.shape[1:3],
        fill_value=float(fillValue),
        interpolation=interpolation.upper(),
        fill_mode=fillMode.upper(),
    )


def _suppression(kernel, outputs=None):
    def call(boxes, scores, maxOutputSize, iouThreshold, scoreThreshold, **more):
        if "softNmsSigma" in more:
            more = {"soft_nms_sigma": float(more["softNmsSigma"])}
        elif more:
            more = {"pad_to_max_output_size": more["padToMaxOutputSize"]}
        result = kernel(
            boxes=boxes,
            scores=scores,
            max_output_size=maxOutputSize,
            iou_threshold=float(iouThreshold),
            score_threshold=float(scoreThreshold),
            **more,
        )
        return result[:outputs] if outputs else result

    return call


CALLS = {
    "CropAndResize": _crop,
    "FlipLeftRight": lambda image: raw.ReverseV2(tensor=image, axis=[2]),
    "NonMaxSuppressionV3": _suppression(raw.NonMaxSuppressionV3),
    "NonMaxSuppressionV4": _suppression(raw.NonMaxSuppressionV4),
    "NonMaxSuppressionV5": _suppression(raw.NonMaxSuppressionV5, outputs=2),
    "ResizeBilinear": _resize(raw.ResizeBilinear),
    "ResizeBilinearGrad": _bilinear_grad,
    "ResizeNearestNeighbor": _resize(raw.ResizeNearestNeighbor),
    "ResizeNearestNeighborGrad": _nearest_grad,
    "Transform": _transform,
}
