import numpy as np
import tensorflow as tf
from tensorflow_oracle import NoAnswer

raw = tf.raw_ops

_SAME_NAME = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor IsFinite
    IsInf IsNan Log Log1p LogicalNot Neg Reciprocal Round Rsqrt Sigmoid Sign Sin Sinh Sqrt Square
    Tan Tanh"""
_BINARY = """BitwiseAnd Equal FloorDiv Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum NotEqual Pow RealDiv SquaredDifference Sub"""
_RENAMED = {"Add": "AddV2", "Multiply": "Mul", "Mod": "FloorMod"}


def _activation(kernel):
    return lambda x, **attrs: kernel(features=x, **attrs)


def _binary(kernel):
    def call(a, b):
        try:
            return kernel(x=a, y=b)
        except tf.errors.UnimplementedError:  # it broadcasts over five groups of axes at most
            x, y = np.broadcast_arrays(a.numpy(), b.numpy())
            return kernel(x=x, y=y)

    return call


def _without_subnormals(call):
    def guarded(**inputs):
        if any(((x != 0) & (abs(x) < 2.0**-126)).any() for x in map(np.asarray, inputs.values())):
            raise NoAnswer("TensorFlow flushes subnormals under a C library that doesn't expect it")
        return call(**inputs)

    return guarded


def _reciprocal(x):
    sizes = np.abs(x.numpy())
    if ((sizes > 2.0**100) & (sizes <= 2.0**126)).any():
        raise NoAnswer("TensorFlow's Newton step underflows, which leaves a 12-bit estimate")
    return raw.Reciprocal(x=x)


CALLS = {name: getattr(raw, name) for name in _SAME_NAME.split()}
CALLS |= {
    name: _activation(getattr(raw, name))
    for name in ("Elu", "LeakyRelu", "Relu", "Relu6", "Selu", "Softplus")
}
CALLS |= {
    name: _binary(getattr(raw, _RENAMED.get(name, name))) for name in (*_BINARY.split(), *_RENAMED)
}
CALLS |= {
    "AddN": lambda *tensors: raw.AddN(inputs=tensors),
    "Atan2": _without_subnormals(_binary(lambda x, y: raw.Atan2(y=x, x=y))),
    "Cast": lambda x, dtype: raw.Cast(x=x, DstT=dtype),
    "ClipByValue": lambda x, clipValueMin, clipValueMax: raw.ClipByValue(
        t=x, clip_value_min=clipValueMin, clip_value_max=clipValueMax
    ),
    "EluGrad": lambda dy, y: raw.EluGrad(gradients=dy, outputs=y),
    "Log": _without_subnormals(raw.Log),
    "Reciprocal": _reciprocal,
    "LogicalXor": _binary(tf.math.logical_xor),
    "Select": lambda condition, t, e: raw.SelectV2(condition=condition, t=t, e=e),
}
