"""The user's own line in a stack trace that PyTorch recorded for a node."""

import re

from ..core.results import SourceLine
from ..core.text import one_line

_FRAME = re.compile(r'^ *File "(.*)", line (\d{1,9}).*(?:\n(?! *File ") *(.*))?', re.MULTILINE)
_PYTORCHS_OWN = re.compile(
    r"-packages[\\/]torch[\\/]|(^|[\\/])torch[\\/](nn|_\w+|fx|export)[\\/]|^<"
)
_LONGEST = 300  # characters


def source_line(module: str, stack_trace: str) -> SourceLine | None:
    """Return a node's module, with its innermost frame outside PyTorch."""
    module = one_line(module, _LONGEST)
    for file, line, text in reversed(_FRAME.findall(stack_trace)):
        if not _PYTORCHS_OWN.search(file):
            return SourceLine(module, file, int(line), one_line(text, _LONGEST))
    return SourceLine(module) if module else None
