"""Small ONNX models from text, and onnxruntime with a fault planted in it."""

import textwrap
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

import kernelproof

_PLANTED = """
from dataclasses import replace
import numpy as np
import onnx
import kernelproof
from kernelproof.backends.onnx.models import proto_of
from kernelproof.backends.onnx.runtime import OnnxRuntime

def scale(model, name, factor):
    for tensor in model.graph.initializer:
        if tensor.name == name:
            values = onnx.numpy_helper.to_array(tensor)
            scaled = (values * factor).astype(values.dtype)
            tensor.CopyFrom(onnx.numpy_helper.from_array(scaled, name))

class Mine(OnnxRuntime):
    name = "mine"

    def run(self, op, inputs, attrs):
        y = list(super().run(op, inputs, attrs))
        {node}
        return y

    def load_model(self, source):
        model = proto_of(source)
        {graph}
        loaded = super().load_model(replace(source, path="", data=model.SerializeToString()))
        whole, shapes = loaded.run, []

        def run(inputs):
            y = list(whole(inputs))
            shapes.append([x.shape for x in inputs.values()])
            {answer}
            return y

        loaded.run = run
        return loaded
"""

_WRAPPED = """
{imports}
from onnx.backend.base import Backend, BackendRep

class Prepared(BackendRep):
    def __init__(self, model):
        self.model, self.session = model, {session}

    def run(self, inputs):
        model, ports = self.model, self.model.graph.input
        ops, axes = [n.op_type for n in model.graph.node], ports[0].type.tensor_type.shape.dim
        y = self.session.run(None, dict(zip((port.name for port in ports), inputs)))
        return [({answer}).astype(y[0].dtype), *y[1:]]

class Mine(Backend):
    prepare = classmethod(lambda cls, model, device="CPU": Prepared(model))
    supports_device = classmethod(lambda cls, device: True)
"""
_ONNXRUNTIME = "onnxruntime.InferenceSession(model.SerializeToString())"


def wrapped(folder, answer="y[0]", session=_ONNXRUNTIME):
    """Return a backend with ONNX's own interface, whose first output is the expression `answer`."""
    imports = "import onnxruntime" if session == _ONNXRUNTIME else "import onnx.reference"
    source = _WRAPPED.format(imports=imports, session=session, answer=answer)
    (Path(folder) / "wrapped.py").write_text(source)
    return f"{Path(folder) / 'wrapped.py'}:Mine"


def written(folder, graph, name="model", opset=17, domains="", **weights):
    """Save a graph in ONNX's text form. A weight that is given as a shape gets seeded values."""
    header = f'<ir_version: 10, opset_import: ["": {opset}{domains}]>'
    model = onnx.parser.parse_model(f"{header} graph {graph}")
    rng = np.random.default_rng(0)
    for key, given in weights.items():
        if isinstance(given, tuple):
            given = (rng.normal(size=given) / np.sqrt(given[0])).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(given), key))
    onnx.save(model, path := Path(folder) / f"{name}.onnx")
    return path


def perceptron(folder, name="model", last="Identity", **weights):
    """Three layers, whose nodes are named as their outputs."""
    graph = f"""(float[batch, 32] x) => (float[batch, 32] y) {{
        m1 = MatMul(x, w1)  a1 = Add(m1, b1)  t1 = Tanh(a1)
        m2 = MatMul(t1, w2)  a2 = Add(m2, b2)  t2 = Tanh(a2)
        m3 = MatMul(t2, w3)  a3 = Add(m3, b3)  y = {last}(a3)
    }}"""
    shapes = {f"w{n}": (32, 32) for n in "123"} | {f"b{n}": (32,) for n in "123"}
    return written(folder, graph, name, **shapes | weights)


def decoder(folder, name="model", fault="", gain=1):
    """One layer of attention with a cache, whose positions and mask follow from its length."""
    cache, grown = "float[batch, 1, past, 8]", "float[batch, 1, total, 8]"
    first = "zero" if fault == "positions ignore the cache" else "done"
    graph = f"""(int64[batch, length] input_ids, int64[batch, total] attention_mask,
        {cache} "past.key", {cache} "past.value")
        => (float[batch, 1, length, 50] logits, {grown} "present.key", {grown} "present.value")
        <int64 zero = {{0}}, int64 one = {{1}}, int64 two = {{2}}, int64[1] at = {{1}}> {{
        old = Shape("past.key")  done = Gather(old, two)
        new = Shape(input_ids)  count = Gather(new, one)
        stop = Add({first}, count)  places = Range({first}, stop, one)
        words = Gather(table, input_ids)  where = Gather(positions, places)
        sum = Add(words, where)  x = Unsqueeze(sum, at)
        k = MatMul(x, wk)  v = MatMul(x, wv)
        "present.key" = Concat<axis = 2>("past.key", k)
        "present.value" = Concat<axis = 2>("past.value", v)
        keys = Transpose<perm = [0, 1, 3, 2]>("present.key")  scores = MatMul(x, keys)
        sizes = Shape(scores)  hidden = Expand(far, sizes)  next = Add(done, one)
        future = Trilu(hidden, next)  masked = Add(scores, future)  weights = Softmax(masked)
        mixed = MatMul(weights, "present.value")  logits = MatMul(mixed, wo)
    }}"""
    table, positions, wk, wv = np.random.default_rng(1).normal(0, 0.5, (4, 50, 8)).astype("f")
    weights = {"table": table, "positions": positions, "wk": wk[:8], "wv": wv[:8] * gain}
    far = np.float32(0 if fault == "no causal mask" else -1e4)
    return written(folder, graph, name, **weights, wo=(8, 50), far=far)


def planted(folder, *, node="", graph="", answer=""):
    """Return a backend in which one line alters a node's `y`, the `model`, or a whole run's `y`."""
    source = _PLANTED.format(node=node, graph=graph, answer=answer)
    (Path(folder) / "mine.py").write_text(textwrap.dedent(source))
    return f"{Path(folder) / 'mine.py'}:Mine"


def checked(path, backend="onnxruntime", **options):
    """Return the report of `check`, and the details of its models row."""
    report = kernelproof.check(path, backend, **options)
    return report, report.results[0].details
