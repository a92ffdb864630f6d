"""What the tests of models share."""

import numpy as np
from helpers import write_backend

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.models.subjects import full_check, prepare
from kernelproof.harness.session import Session
from kernelproof.models.inputs import InputPlan
from kernelproof.models.tfjs.builder import GraphBuilder

OPS = ("Add", "Multiply", "Maximum", "ZerosLike", "Exp")


def small_graph():
    """y = exp(max(2·(x·w), 0)), with two Multiply nodes."""
    graph = GraphBuilder()
    scaled = graph.add("Mul", graph.input("x", [1, 4]), [[1.0, -2, 3, 0.5]], name="scaled")
    doubled = graph.add("Mul", scaled, 2.0, name="doubled")
    floored = graph.add("Maximum", doubled, graph.add("ZerosLike", doubled, name="floor"))
    graph.add("Exp", floored, name="y")
    return graph


def numpy_backend(folder, twist="", ops=OPS, more=""):
    """A correct backend, but for `twist`, which may change its output `y`."""
    body = (
        "kernels = dict(Add=np.add, Multiply=np.multiply, Maximum=np.maximum, Exp=np.exp)\n"
        "y = np.asarray(kernels.get(op, np.zeros_like)(*inputs.values()))\n"
        f"{twist}\nreturn [y]"
    )
    return write_backend(folder, body, ops, more=more)


def checked(model, backend, shapes=None, **settings):
    """The rows of the models and warmup suites."""
    with Session(Settings(backends=(backend,), **settings)) as session:
        return full_check(session, session.runners[0], prepare(model, shapes=shapes))


def outputs_of(path, **inputs):
    """What the reference gives."""
    given = {name: np.asarray(value) for name, value in inputs.items()}
    return {name: x.tolist() for name, x in prepare(path, inputs=given).trace.outputs.items()}


def make_inputs(model, seed=0, shapes=None, given=None):
    return InputPlan.of(model, seed, shapes, given).feeds()
