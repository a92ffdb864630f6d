"""PyTorch's exporter to ONNX. ONNX Runtime runs its models, with no optimisation of its own."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from tempfile import TemporaryDirectory
from typing import Any

from ...core.errors import Unsupported
from ...core.text import one_line
from ...models.pt2.from_case import CHANNELS_LAST
from ...models.pt2.in_place import IN_PLACE
from ...models.pt2.program import Program
from ..onnx.packages import importing
from ..onnx.refusals import ONNXRUNTIME

with importing("torch", "onnx", "onnxruntime", "onnxscript"):
    import onnx
    import onnxruntime
    import onnxscript  # noqa: F401 - the exporter imports it only when it is called
    import torch

    from ..onnx.ort_values import calling
    from .compiling import CompilingBackend, Refused
    from .modules import Compiled
    from .programs import Runnable, exported, nodes_under, statements_of
    from .tensors import to_array, to_tensor

_UNTRANSLATED = "No ONNX function found for"
# The last two are a dtype that ONNX's op doesn't take, and a size that the export fixed.
_REFUSAL = re.compile(
    "|".join(
        [*map(re.escape, ONNXRUNTIME), r"Type 'tensor\(\w+\)' of input", "Got invalid dimensions"]
    )
)
_NUMBER_OF_NODE = re.compile(r"\b(node_\w*?[A-Za-z])(_\d+)+\b")
_FATAL_ONLY = 4


class TorchOnnx(CompilingBackend):
    name = "torch-onnx"
    packages = ("onnxscript", "onnxruntime")
    layouts = (CHANNELS_LAST,)  # a model has none, but the exporter traces with them
    writes = (IN_PLACE,)  # ONNX has no way to write to an input

    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        _remember_translations()
        super().__init__()

    def compile(self, program: Program) -> Compiled:
        try:
            written = torch.onnx.export(exported(program), dynamo=True, verbose=False)
        except torch.onnx.OnnxExporterError as error:
            cause = _root(error)
            for node in nodes_under(error) if _UNTRANSLATED in str(cause) else ():
                alike = (other for other in node.graph.nodes if other.target == node.target)
                blamed = (number for other in alike for number in statements_of(other))
                raise Refused(dict.fromkeys(blamed, f"it can't export {node.target}")) from None
            if isinstance(cause, NotImplementedError):
                raise Unsupported(f"it can't export this: {one_line(cause, 160)}") from error
            raise RuntimeError(
                f"the export fails: {type(cause).__name__}: {one_line(cause, 300)}"
            ) from error
        return Compiled(
            _runnable(partial(_saved, written)),
            part=partial(_part_of, cache(lambda: written.model_proto)),
        )


def _session(model: str | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = _FATAL_ONLY, 1
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _saved(written: Any) -> onnxruntime.InferenceSession:
    """Return a session of a whole model, by way of its files, which may be past 2 GB."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        written.save(path := f"{folder}/model.onnx", external_data=True)
        return _session(path)


def _runnable(load: Callable[[], onnxruntime.InferenceSession]) -> Runnable:
    load = cache(load)

    def run(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        try:
            names = [port.name for port in load().get_inputs()]
            outputs = calling(load())(dict(zip(names, map(to_array, inputs), strict=True)))
        except Exception as error:
            if reason := _REFUSAL.search(str(error)):
                raise Unsupported(f"onnxruntime: {reason[0]}") from None
            # A node's number depends on the cases beside it, and must not tell faults apart.
            raise RuntimeError(_NUMBER_OF_NODE.sub(r"\1", str(error))) from None
        return list(map(to_tensor, outputs))

    return run


def _part_of(whole: Callable[[], onnx.ModelProto], inputs: slice, outputs: slice) -> Runnable:
    """Return some of a model's outputs as a model of their own, which no other's error stops."""

    def load() -> onnxruntime.InferenceSession:
        model = whole()
        graph, nodes = model.graph, []
        needed = {port.name for port in graph.output[outputs]}
        for node in reversed(graph.node):
            if not needed.isdisjoint(node.output):
                needed.update(_read_by(node))
                nodes.append(node)
        constants = [tensor for tensor in graph.initializer if tensor.name in needed]
        own = onnx.helper.make_graph(
            nodes[::-1], "part", graph.input[inputs], graph.output[outputs], constants
        )
        header = {"opset_import": model.opset_import, "functions": model.functions}
        part = onnx.ModelProto(ir_version=model.ir_version, graph=own, **header)
        return _session(part.SerializeToString())

    return _runnable(load)


def _read_by(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for inner in (inner for attribute in node.attribute for inner in attribute.g.node):
        yield from _read_by(inner)


def _root(error: BaseException) -> BaseException:
    return _root(error.__cause__) if error.__cause__ else error


def _remember_translations() -> None:
    """Have the exporter list its translations once. It does so for every export."""
    from torch.onnx._internal.exporter._registration import ONNXRegistry

    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
