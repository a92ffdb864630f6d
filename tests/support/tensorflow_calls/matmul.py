import tensorflow as tf

from .windows import activate


def _product(a, b, transposeA, transposeB, **fusion):
    product = tf.raw_ops.BatchMatMulV2(x=a, y=b, adj_x=transposeA, adj_y=transposeB)
    return activate(product, **fusion)


CALLS = {
    "BatchMatMul": _product,
    "Einsum": lambda *tensors, equation: tf.einsum(equation, *tensors),
    "_FusedMatMul": _product,
}
