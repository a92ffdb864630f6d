import tensorflow as tf
from tensorflow_oracle import NoAnswer

raw = tf.raw_ops


def _element(value, dtype):
    return tf.constant(bool(value) if dtype == "bool" else value, dtype)


def _range(start, stop, step, dtype):
    if (stop - start) * step < 0:
        raise NoAnswer("TensorFlow refuses a step that leads away from the stop")
    start, stop, step = (tf.constant(number, dtype) for number in (start, stop, step))
    return raw.Range(start=start, limit=stop, delta=step)


def _diag(x):
    numbers = tf.cast(x, tf.int32) if x.dtype == tf.bool else x
    return tf.cast(raw.Diag(diagonal=numbers), x.dtype)


CALLS = {
    "Diag": _diag,
    "Fill": lambda shape, value, dtype: raw.Fill(
        dims=tf.constant(shape, tf.int32), value=_element(value, dtype)
    ),
    "LinSpace": lambda start, stop, num: raw.LinSpace(
        start=float(start), stop=float(stop), num=num
    ),
    "OneHot": lambda indices, depth, onValue, offValue, dtype: raw.OneHot(
        indices=indices,
        depth=depth,
        on_value=_element(onValue, dtype),
        off_value=_element(offValue, dtype),
    ),
    "OnesLike": raw.OnesLike,
    "Range": _range,
    "ZerosLike": raw.ZerosLike,
}
