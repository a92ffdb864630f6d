"""The PyTorch module and source line that `torch.onnx.export` records for a node."""

import onnx

from ...core.results import SourceLine
from ..torch_sources import source_line


def source_of(node: onnx.NodeProto) -> SourceLine | None:
    recorded = {each.key: each.value for each in getattr(node, "metadata_props", ())}
    # Each scope is "name: class", and the last is that of the op itself.
    scopes = recorded.get("namespace", "").split("/")[:-1]
    module = scopes[-1].partition(":")[0] if scopes else ""
    return source_line(module, recorded.get("pkg.torch.onnx.stack_trace", ""))
