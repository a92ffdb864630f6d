"""A custom op: its strategy, and a reference from which its error bound follows."""

from kernelproof.authoring import Arithmetic, Array, Bounded, Call, Draw, function, op


def swish_calls(draw: Draw) -> Call:
    return Call({"x": draw.tensor(draw.shape())}, {"beta": draw.pick(1.0, 0.5, 1.702)})


@op("acme.Swish", swish_calls, bound="inherited from a sigmoid and two products")
def swish(fp: Arithmetic, x: Array, *, beta: float = 1.0) -> Bounded:
    return fp.mul(x, function(fp, "sigmoid", fp.mul(beta, x)))
