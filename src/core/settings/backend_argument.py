"""The options in a `--backend` argument."""

import re

from ..redaction import masked, masked_options

# The credentials of a URL and the padding of Base64 only look like the start of an option.
_OPTION = re.compile(r"://[^/\s,]+@|[,:]([\w.-]+)=(?!=)")


def _written(argument: str) -> list[tuple[str, int, int]]:
    """Return each option's name, with the start and end of its value."""
    found = [match for match in _OPTION.finditer(argument) if match[1]]
    while found and found[0][0].startswith(","):
        del found[0]
    ends = [*(match.start() for match in found[1:]), len(argument)]
    return [(m[1].replace("-", "_"), m.end(), end) for m, end in zip(found, ends, strict=False)]


def split_options(argument: str) -> tuple[str, dict[str, str]]:
    """Return what names the backend, and its options."""
    if not (written := _written(argument)):
        return argument, {}
    head = argument[: argument.rindex(":", 0, written[0][1])]
    return head, {name: argument[start:end] for name, start, end in written}


def without_secrets(argument: str) -> str:
    """Return the argument as it may be shown and stored."""
    head, options = split_options(argument)
    shown = masked_options(options)
    for name, start, end in reversed(_written(argument)):
        argument = argument[:start] + shown[name] + argument[end:]
    return masked(head) + argument[len(head) :]
