import tensorflow as tf
from tensorflow_oracle import NoAnswer

raw = tf.raw_ops


def _ints(values):
    return tf.constant(values, tf.int32)


def _listed(entries, rank, rest):
    listed = [] if entries is None else [entries] if isinstance(entries, int) else entries
    return listed + [rest] * (rank - len(listed))


def _through_int32(call):
    """For a kernel that TensorFlow has for numbers but not for bool."""

    def widened(x, **attrs):
        if x.dtype != tf.bool:
            return call(x, **attrs)
        return tf.cast(call(tf.cast(x, tf.int32), **attrs), tf.bool)

    return widened


def _reverse(x, dims):
    axes = list(range(x.ndim)) if dims is None else _listed(dims, 0, 0)
    return raw.ReverseV2(tensor=x, axis=_ints(axes))


def _strided_slice(x, begin, end, strides, **masks):
    order = ("beginMask", "endMask", "ellipsisMask", "newAxisMask", "shrinkAxisMask")
    numbers = map(_ints, (begin, end, strides or [1] * len(begin)))
    return tf.strided_slice(x, *numbers, *(masks[name] for name in order))


def _mirror_pad(x, paddings, mode):
    if x.ndim > 5:
        raise NoAnswer("TensorFlow mirrors up to rank 5")
    return raw.MirrorPad(input=x, paddings=paddings, mode=mode.upper())


def _depth_to_space(x, blockSize, dataFormat):
    if dataFormat == "NHWC":
        return raw.DepthToSpace(input=x, block_size=blockSize)
    # The CPU kernel takes only NHWC.
    moved = raw.DepthToSpace(input=tf.transpose(x, [0, 2, 3, 1]), block_size=blockSize)
    return tf.transpose(moved, [0, 3, 1, 2])


CALLS = {
    "BatchToSpaceND": _through_int32(
        lambda x, blockShape, crops: tf.batch_to_space(x, blockShape, crops)
    ),
    "BroadcastArgs": raw.BroadcastArgs,
    "Concat": lambda *tensors, axis: raw.ConcatV2(values=tensors, axis=axis),
    "DepthToSpace": _depth_to_space,
    "ExpandDims": lambda input, dim: raw.ExpandDims(input=input, axis=dim),
    "Identity": lambda x: raw.Identity(input=x),
    "MirrorPad": _through_int32(_mirror_pad),
    "Pack": lambda *tensors, axis: raw.Pack(values=tensors, axis=axis),
    "PadV2": lambda x, paddings, constantValue: raw.PadV2(
        input=x, paddings=paddings, constant_values=tf.cast(constantValue, x.dtype)
    ),
    "Reshape": lambda x, shape: raw.Reshape(tensor=x, shape=_ints(shape)),
    "Reverse": _reverse,
    "Slice": lambda x, begin, size: raw.Slice(
        input=x, begin=_listed(begin, x.ndim, 0), size=_listed(size, x.ndim, -1)
    ),
    "SpaceToBatchND": _through_int32(
        lambda x, blockShape, paddings: tf.space_to_batch(x, blockShape, paddings)
    ),
    "SplitV": lambda x, numOrSizeSplits, axis: tf.split(x, numOrSizeSplits, axis),
    "StridedSlice": _strided_slice,
    "Tile": lambda x, reps: raw.Tile(input=x, multiples=_ints(reps)),
    "Transpose": raw.Transpose,
    "Unpack": lambda value, axis: raw.Unpack(value=value, num=value.shape[axis], axis=axis),
}
