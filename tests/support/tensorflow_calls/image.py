import tensorflow as tf

raw = tf.raw_ops


def _resize(kernel):
    return lambda images, size, alignCorners, halfPixelCenters: kernel(
        images=images, size=size, align_corners=alignCorners, half_pixel_centers=halfPixelCenters
    )


CALLS = {
    "ResizeBilinear": _resize(raw.ResizeBilinear),
    "ResizeNearestNeighbor": _resize(raw.ResizeNearestNeighbor),
}
