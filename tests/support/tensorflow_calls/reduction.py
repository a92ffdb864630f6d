import tensorflow as tf

raw = tf.raw_ops


def _reduction(kernel):
    def call(x, keepDims, axis=None, reductionIndices=None):
        axis = reductionIndices if axis is None else axis
        axes = tf.constant(list(range(x.ndim)) if axis is None else axis, tf.int32)
        return kernel(input=x, axis=axes, keep_dims=keepDims)

    return call


def _position(kernel):
    return lambda x, axis: kernel(input=x, dimension=axis, output_type=tf.int32)


CALLS = {
    name: _reduction(getattr(raw, name)) for name in ("All", "Any", "Max", "Min", "Prod", "Sum")
} | {
    "ArgMax": _position(raw.ArgMax),
    "ArgMin": _position(raw.ArgMin),
    "Cumprod": raw.Cumprod,
    "Cumsum": raw.Cumsum,
    "Mean": lambda x, **attrs: _reduction(raw.Mean)(tf.cast(x, tf.float32), **attrs),
    "Softmax": lambda logits, dim: raw.Softmax(logits=logits),
}
