"""Small `.tflite` files, written table by table and so apart from kernelproof's own writer."""

import numpy as np

from kernelproof.models.tflite.schema import Buffer, number_of, packed, table


class File:
    def __init__(self):
        self.model = table("Model", version=3, subgraphs=[], buffers=[Buffer()], operatorCodes=[])

    def subgraph(self):
        self.graph = table("SubGraph", tensors=[], operators=[], inputs=[], outputs=[])
        self.model.subgraphs.append(self.graph)
        return self

    def tensor(self, shape=(), dtype="float32", name=None, scale=None, zero_point=0, **fields):
        tensor = table("Tensor", shape=list(shape), name=name, **fields)
        tensor.type = number_of("TensorType", dtype.upper())
        if scale:
            scales = np.ravel(scale).tolist()
            zeros = [zero_point] * len(scales)
            tensor.quantization = table("QuantizationParameters", scale=scales, zeroPoint=zeros)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *args, **facts):
        self.graph.inputs.append(self.tensor(*args, **facts))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="float32", **facts):
        self.model.buffers.append(Buffer(array := np.array(values, dtype)))
        return self.tensor(array.shape, dtype, buffer=len(self.model.buffers) - 1, **facts)

    def add(self, op, inputs, outputs, options=None, version=1, custom=None, **fields):
        number = op if isinstance(op, int) else number_of("BuiltinOperator", op)
        numbers = {"builtinCode": number, "deprecatedBuiltinCode": min(number, 127)}
        codes = self.model.operatorCodes
        codes.append(table("OperatorCode", version=version, customCode=custom, **numbers))
        operator = table("Operator", opcodeIndex=len(codes) - 1, inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = number_of("BuiltinOptions", f"{options}Options")
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.graph.operators.append(operator)
        return outputs[0] if outputs else None

    def call(self, op, inputs, shape, *args, dtype="float32", **fields):
        return self.add(op, inputs, [self.tensor(shape, dtype)], *args, **fields)

    def returns(self, *outputs, signature=None):
        self.graph.outputs = list(outputs)
        if signature:
            inputs, outputs = (
                [table("TensorMap", name=f"{stem}{n}", tensorIndex=x) for n, x in enumerate(side)]
                for stem, side in (("in", self.graph.inputs), ("out", outputs))
            )
            entry = table("SignatureDef", signatureKey=signature, inputs=inputs, outputs=outputs)
            entry.subgraphIndex = len(self.model.subgraphs) - 1
            self.model.signatureDefs = [*(self.model.signatureDefs or ()), entry]
        return self

    def save(self, folder, name="model"):
        (path := folder / f"{name}.tflite").write_bytes(packed(self.model))
        return path


WEIGHTS = np.random.default_rng(0).normal(0, 0.5, (6, 8)).astype(np.float32)


def classifier(weights=WEIGHTS, version=1, free=False):
    """A dense layer with a fused ReLU on weights in float16, and a softmax."""
    f = File().subgraph()
    x = f.input([1, 8], name="x", shapeSignature=[-1, 8] if free else None)
    dense = f.call("DEQUANTIZE", [f.constant(weights, "float16")], [6, 8])
    operands = [x, dense, f.constant(np.arange(6) / 4)]
    hidden = f.tensor([1, 6], name="hidden")
    f.add(
        "FULLY_CONNECTED", operands, [hidden], "FullyConnected", version, fusedActivationFunction=1
    )
    return f.returns(f.add("SOFTMAX", [hidden], [f.tensor([1, 6], name="y")], "Softmax", beta=1.0))


def looping():
    """Halves its input three times in a loop, and then negates it if its sum is positive."""
    f = File().subgraph()
    x, state = f.input([2, 3], name="x"), [f.tensor([], "int32"), f.tensor([2, 3])]
    f.add(
        "WHILE",
        [f.constant(0, "int32"), x],
        state,
        "While",
        condSubgraphIndex=1,
        bodySubgraphIndex=2,
    )
    total = f.call("SUM", [x, f.constant([0, 1], "int32")], [], "Reducer")
    is_positive = f.call("GREATER", [total, f.constant(0)], [], dtype="bool")
    branches = {"thenSubgraphIndex": 3, "elseSubgraphIndex": 4}
    f.returns(f.add("IF", [is_positive, state[1]], [f.tensor([2, 3], name="y")], "If", **branches))
    count, _ = f.subgraph().input([], "int32"), f.input([2, 3])
    f.returns(f.call("LESS", [count, f.constant(3, "int32")], [], dtype="bool"))
    count, y = f.subgraph().input([], "int32"), f.input([2, 3])
    more = f.call("ADD", [count, f.constant(1, "int32")], [], "Add", dtype="int32")
    f.returns(more, f.call("MUL", [y, f.constant(0.5)], [2, 3], "Mul"))
    f.returns(f.call("NEG", [f.subgraph().input([2, 3])], [2, 3]))
    return f.returns(f.call("ABS", [f.subgraph().input([2, 3])], [2, 3]))


def accumulating():
    """Adds each input to a variable that starts at one."""
    f = File().subgraph()
    x = f.input([1, 4], name="x")
    f.add("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=1)
    handle = f.call("VAR_HANDLE", [], [], "VarHandle", dtype="resource", sharedName="total")
    total = f.call("ADD", [f.call("READ_VARIABLE", [handle], [1, 4]), x], [1, 4], "Add")
    f.add("ASSIGN_VARIABLE", [handle, total], [])
    f.returns(f.call("NEG", [total], [1, 4]), signature="step")
    handle = f.subgraph().call(
        "VAR_HANDLE", [], [], "VarHandle", dtype="resource", sharedName="total"
    )
    f.add("ASSIGN_VARIABLE", [handle, f.constant(np.ones((1, 4)))], [])
    return f


def of_one_op(op, *args, shape=(2, 4), **fields):
    """An op between two others."""
    f = File().subgraph()
    x = f.call("ABS", [f.input(shape, name="x")], shape)
    y = f.add(op, [x], [f.tensor(shape, name="middle")], *args, **fields)
    return f.returns(f.call("NEG", [y], shape))
