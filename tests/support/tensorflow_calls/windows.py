"""Convolution, pooling and their gradients.

TensorFlow has no number as padding and no rounding mode, so those become explicit padding, worked
out here apart from the reference. Its CPU kernels are channels-last.
"""

import math

import numpy as np
import tensorflow as tf
from tensorflow_oracle import NoAnswer

raw = tf.raw_ops

ROUNDINGS = {"ceil": math.ceil, "round": lambda quotient: math.floor(quotient + 0.5)}


def activate(y, bias=None, preluActivationWeights=None, activation="linear", leakyreluAlpha=0.2):
    y = y if bias is None else y + bias
    if activation == "prelu":
        return tf.where(y < 0, preluActivationWeights * y, y)
    if activation == "leakyrelu":
        return tf.nn.leaky_relu(y, float(leakyreluAlpha))
    return y if activation == "linear" else getattr(tf.nn, activation)(y)


def _each(value, rank):
    return [value] * rank if isinstance(value, int) else list(value)


def _framed(value, rank):
    return [1, *_each(value, rank), 1]


def _paddings(sizes, taps, strides, pad, dilations=1, rounding=None, layout="NHWC"):
    rank = len(sizes)
    pairs = (
        [[pad, pad]] * rank if isinstance(pad, int) else pad[2:] if layout == "NCHW" else pad[1:-1]
    )
    padded = []
    for size, count, stride, dilation, (before, after) in zip(
        sizes, _each(taps, rank), _each(strides, rank), _each(dilations, rank), pairs, strict=True
    ):
        room = size + before + after - (count - 1) * dilation - 1
        steps = ROUNDINGS.get(rounding, math.floor)(room / stride)
        padded.append([before, after + max(steps * stride - room, 0)])
    return [[0, 0], *padded, [0, 0]]


def _last(x, layout):
    return tf.transpose(x, [0, 2, 3, 1]) if layout == "NCHW" else x


def _back(y, layout):
    return tf.transpose(y, [0, 3, 1, 2]) if layout == "NCHW" else y


def _settings(image, weights, strides, pad, dilations=1, dimRoundingMode=None, dataFormat="NHWC"):
    rank = len(image) - 2
    settings = {"strides": _framed(strides, rank), "dilations": _framed(dilations, rank)}
    if isinstance(pad, str):
        return settings | {"padding": pad.upper()}
    pairs = _paddings(
        image[1:-1], weights[:-2], strides, pad, dilations, dimRoundingMode, dataFormat
    )
    return settings | {"padding": "EXPLICIT", "explicit_paddings": [n for p in pairs for n in p]}


def _undilated(weights, dilations):
    """The filter with zeros between its taps, for kernels that ignore or refuse dilations."""
    if max(dilations) > 1 and not tf.reduce_all(tf.math.is_finite(weights)):
        raise NoAnswer("no kernel for dilations")
    for axis, step in enumerate(dilations):
        places = tf.range(weights.shape[axis]) * step
        spread = tf.one_hot(places, (weights.shape[axis] - 1) * step + 1)
        weights = (
            tf.experimental.numpy.moveaxis(tf.tensordot(weights, spread, [[axis], [0]]), -1, axis)
            if step > 1
            else weights
        )
    return weights


def _convolution(kernel):
    def call(x, filter, strides, pad, dataFormat, dilations, dimRoundingMode=None, **fusion):
        x, steps = _last(x, dataFormat), _each(dilations, x.ndim - 2)
        if kernel is not raw.Conv2D and max(steps) > 1:
            if not tf.reduce_all(tf.math.is_finite(x)):
                raise NoAnswer("no kernel for dilations")
            filter, dilations = _undilated(filter, steps), 1
        settings = _settings(
            list(x.shape), list(filter.shape), strides, pad, dilations, dimRoundingMode, dataFormat
        )
        return _back(activate(_any_strides(kernel)(x, filter, **settings), **fusion), dataFormat)

    return call


def _any_strides(kernel):
    """The depthwise kernel takes only equal strides; Conv2D, channel by channel, takes any."""

    def call(x, filter, strides, **settings):
        if kernel is raw.DepthwiseConv2dNative and strides[1] != strides[2]:
            if x.shape[3] > 8:
                raise NoAnswer("no kernel for unequal strides, and too slow channel by channel")
            parts = [
                raw.Conv2D(input=channel, filter=weights, strides=strides, **settings)
                for channel, weights in zip(
                    tf.split(x, x.shape[3], 3), tf.split(filter, x.shape[3], 2), strict=True
                )
            ]
            return tf.concat(parts, 3)
        return kernel(input=x, filter=filter, strides=strides, **settings)

    return call


def _needs_elements(dy):
    if 0 in dy.shape:
        raise NoAnswer("a convolution's gradient crashes the process on an empty tensor")


def _input_gradient(kernel):
    def call(dy, filter, inputShape, dataFormat="NHWC", **attrs):
        _needs_elements(dy)
        image = _last(tf.zeros(inputShape), dataFormat)
        settings = _settings(list(image.shape), list(filter.shape), dataFormat=dataFormat, **attrs)
        with tf.GradientTape() as tape:
            tape.watch(image)
            y = _any_strides(kernel)(image, filter, **settings)
        return _back(tape.gradient(y, image, _last(dy, dataFormat)), dataFormat)

    return call


def _filter_gradient(kernel):
    def call(x, dy, filterShape, dataFormat="NHWC", **attrs):
        _needs_elements(dy)
        x, weights = _last(x, dataFormat), tf.zeros(filterShape)
        settings = _settings(list(x.shape), filterShape, dataFormat=dataFormat, **attrs)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            y = _any_strides(kernel)(x, weights, **settings)
        return tape.gradient(y, weights, _last(dy, dataFormat))

    return call


def _pool(kind):
    def call(x, filterSize, strides, pad, dimRoundingMode=None, dataFormat=None):
        rank = x.ndim - 2
        taps = _each(filterSize, rank)
        if kind == "Avg" and rank == 3 and np.any(np.isnan(x) | np.equal(x, x.dtype.min)):
            raise NoAnswer("it takes NaN and the lowest float for padding")
        kernel = getattr(raw, f"{kind}Pool{'3D' if rank == 3 else ''}")
        name = "value" if kernel is raw.AvgPool else "input"

        def pool(x, padding="VALID"):
            sizes = {"ksize": _framed(taps, rank), "strides": _framed(strides, rank)}
            return kernel(**{name: x}, **sizes, padding=padding)

        if isinstance(pad, str):
            return pool(x, pad.upper())
        pairs = _paddings(x.shape[1:-1], taps, strides, pad, 1, dimRoundingMode)
        if kind == "Max":
            lowest = -math.inf if x.dtype.is_floating else x.dtype.min
            return pool(tf.pad(x, pairs, constant_values=lowest))
        return pool(tf.pad(x, pairs)) / pool(tf.pad(tf.ones_like(x), pairs))

    return call


def _pool_gradient(kind):
    def call(dy, input, output=None, **attrs):
        taps = _each(attrs["filterSize"], input.ndim - 2)
        overhangs = any(n > size for n, size in zip(taps, input.shape[1:-1], strict=True))
        if (kind == "Avg" or input.ndim == 5) and attrs["pad"] == "same" and overhangs:
            raise NoAnswer("it miscounts a window longer than the input, unlike its forward pass")
        if kind == "Max" and 0 in dy.shape:
            raise NoAnswer("it leaves the gradient of an empty result unwritten")
        gaps = np.diff(np.unique(input))
        if kind == "Max" and input.ndim == 5 and ((gaps < 1e-5).any() or np.isinf(input).any()):
            raise NoAnswer("it finds the maximum as |x − max| < 1e-5")
        with tf.GradientTape() as tape:
            tape.watch(input)
            y = _pool(kind)(input, **attrs)
        return tape.gradient(y, input, dy)

    return call


def _pool_with_argmax(x, filterSize, strides, pad, includeBatchInIndex):
    if not isinstance(pad, str):
        raise NoAnswer("no explicit padding")
    maxima, indices = raw.MaxPoolWithArgmax(
        input=x,
        ksize=_framed(filterSize, 2),
        strides=_framed(strides, 2),
        padding=pad.upper(),
        include_batch_in_index=includeBatchInIndex,
    )
    return maxima, tf.cast(indices, tf.int32)


def _dilation(kernel):
    def call(x, filter, strides, pad, dilations, dy=None):
        gradient = {} if dy is None else {"out_backprop": dy}
        settings = {"strides": _framed(strides, 2), "rates": _framed(dilations, 2)}
        return kernel(input=x, filter=filter, padding=pad.upper(), **settings, **gradient)

    return call


CALLS = {
    "AvgPool": _pool("Avg"),
    "AvgPool3D": _pool("Avg"),
    "AvgPool3DGrad": _pool_gradient("Avg"),
    "AvgPoolGrad": _pool_gradient("Avg"),
    "Conv2D": _convolution(raw.Conv2D),
    "Conv2DBackpropFilter": _filter_gradient(raw.Conv2D),
    "Conv2DBackpropInput": _input_gradient(raw.Conv2D),
    "Conv3D": _convolution(raw.Conv3D),
    "Conv3DBackpropFilterV2": _filter_gradient(raw.Conv3D),
    "Conv3DBackpropInputV2": _input_gradient(raw.Conv3D),
    "DepthwiseConv2dNative": _convolution(raw.DepthwiseConv2dNative),
    "DepthwiseConv2dNativeBackpropFilter": _filter_gradient(raw.DepthwiseConv2dNative),
    "DepthwiseConv2dNativeBackpropInput": _input_gradient(raw.DepthwiseConv2dNative),
    "Dilation2D": _dilation(raw.Dilation2D),
    "Dilation2DBackpropFilter": _dilation(raw.Dilation2DBackpropFilter),
    "Dilation2DBackpropInput": _dilation(raw.Dilation2DBackpropInput),
    "FusedConv2D": _convolution(raw.Conv2D),
    "FusedDepthwiseConv2D": _convolution(raw.DepthwiseConv2dNative),
    "MaxPool": _pool("Max"),
    "MaxPool3D": _pool("Max"),
    "MaxPool3DGrad": _pool_gradient("Max"),
    "MaxPoolGrad": _pool_gradient("Max"),
    "MaxPoolWithArgmax": _pool_with_argmax,
}
