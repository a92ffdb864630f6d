import tensorflow as tf
from tensorflow_oracle import NoAnswer

raw = tf.raw_ops


def _batch_norm(x, mean, variance, varianceEpsilon, offset=None, scale=None):
    return tf.nn.batch_normalization(x, mean, variance, offset, scale, varianceEpsilon)


def _response(x, depthRadius, **attrs):
    if not tf.reduce_all(tf.math.is_finite(x * x)):
        raise NoAnswer("it multiplies by a band matrix, whose zeros spread NaN over all channels")
    if x.shape[-1] > 384:
        raise NoAnswer("past 384 channels it keeps a running sum, which cancels")
    return raw.LRN(input=x, depth_radius=depthRadius, **attrs)


def _response_gradient(x, y, dy, depthRadius, **attrs):
    return raw.LRNGrad(
        input_grads=dy, input_image=x, output_image=y, depth_radius=depthRadius, **attrs
    )


CALLS = {"FusedBatchNorm": _batch_norm, "LRN": _response, "LRNGrad": _response_gradient}
