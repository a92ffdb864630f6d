"""A file in LiteRT's interpreter."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from ...core import Array
from ...core.errors import Unsupported
from ...core.text import one_line
from ...models.tflite.program import Entry, Runnable
from .base import explain_loading

KERNELS = {
    "optimized": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "reference": OpResolverType.BUILTIN_REF,
}
WITH_XNNPACK = OpResolverType.AUTO
# A kernel states what it takes as it is prepared. Some leave the dtype to their first call.
_REFUSAL = re.compile(
    r"(?i)\(\w+\) failed to prepare|not (currently )?supported|unsupported|only supports?"
)
_DELEGATE_FAILED = re.compile(r"Delegate\) failed|XNNPACK")
_NODE = re.compile(r"Node number \d+ ")
_DELEGATE = "DELEGATE"


class Interpreted:
    def __init__(self, runnable: Runnable, kernels: Any = KERNELS["optimized"]) -> None:
        self._runners: dict[str, Any] = {}
        try:
            self.interpreter = Interpreter(
                model_content=runnable.data, experimental_op_resolver_type=kernels
            )
            self.interpreter.allocate_tensors()
        except (RuntimeError, ValueError) as error:
            explain_loading(runnable, str(error))
            raise _explained(error) from None

    def run(self, entry: Entry, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return self._by_signature(entry, inputs) if entry.key else self._by_index(entry, inputs)
        except (RuntimeError, ValueError) as error:
            raise _explained(error) from None

    def _by_signature(self, entry: Entry, inputs: Mapping[str, Array]) -> list[Array]:
        runner = self.interpreter.get_signature_runner(entry.key)
        outputs = runner(**{port.key: inputs[port.name] for port in entry.inputs})
        return [outputs[port.key] for port in entry.outputs]

    def _by_index(self, entry: Entry, inputs: Mapping[str, Array]) -> list[Array]:
        interpreter = self.interpreter
        shapes = {x["index"]: tuple(x["shape"]) for x in interpreter.get_input_details()}
        if resized := [x for x in entry.inputs if inputs[x.name].shape != shapes[x.index]]:
            for port in resized:
                interpreter.resize_tensor_input(port.index, inputs[port.name].shape)
            interpreter.allocate_tensors()
        for port in (port for port in entry.inputs if inputs[port.name].size):
            interpreter.set_tensor(port.index, inputs[port.name])
        interpreter.invoke()
        return [self._read(port.index) for port in entry.outputs]

    def _read(self, index: int) -> Array:
        try:
            return np.asarray(self.interpreter.get_tensor(index))
        except ValueError:  # it gives no tensor that has no memory
            details = self.interpreter._get_tensor_details(index, 0)
            if details["shape"].all():
                raise
            return np.zeros(details["shape"], details["dtype"])

    def delegated(self) -> list[bool]:
        """Say of each node of the first subgraph whether it lies in a partition of a delegate."""
        nodes = self.interpreter._get_ops_details()
        own = [node for node in nodes if node["op_name"] != _DELEGATE]
        makers = {tensor: node for node in own for tensor in node["outputs"]}
        taken = [False] * len(own)
        for partition in (node for node in nodes if node["op_name"] == _DELEGATE):
            waiting, seen = list(partition["outputs"]), set(partition["inputs"])
            for tensor in waiting:  # which grows
                if tensor not in seen and (maker := makers.get(tensor)):
                    seen.add(tensor)
                    taken[maker["index"]] = True
                    waiting += list(maker["inputs"])
        return taken


def _explained(error: Exception) -> Exception:
    message = one_line(_NODE.sub("", str(error)), 300)
    is_refusal = _REFUSAL.search(message) and not _DELEGATE_FAILED.search(message)
    return Unsupported(message) if is_refusal else RuntimeError(message)
