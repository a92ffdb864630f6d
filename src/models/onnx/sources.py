"""The PyTorch module and source line that `torch.onnx.export` records for a node."""

import re

import onnx

from ...core.results import SourceLine
from ...core.text import one_line

_FRAME = re.compile(r'^ *File "(.*)", line (\d{1,9}).*(?:\n(?! *File ") *(.*))?', re.MULTILINE)
_PYTORCHS_OWN = re.compile(
    r"-packages[\\/]torch[\\/]|(^|[\\/])torch[\\/](nn|_\w+|fx|export)[\\/]|^<"
)
_LONGEST = 300  # characters


def source_of(node: onnx.NodeProto) -> SourceLine | None:
    """Return the node's innermost module, and its innermost frame outside PyTorch."""
    recorded = {each.key: each.value for each in getattr(node, "metadata_props", ())}
    # Each scope is "name: class", and the last is that of the op itself.
    scopes = recorded.get("namespace", "").split("/")[:-1]
    module = one_line(scopes[-1].partition(":")[0], _LONGEST) if scopes else ""
    frames = _FRAME.findall(recorded.get("pkg.torch.onnx.stack_trace", ""))
    for file, line, text in reversed(frames):
        if not _PYTORCHS_OWN.search(file):
            return SourceLine(module, file, int(line), one_line(text, _LONGEST))
    return SourceLine(module) if module else None
