"""Telling a GPU from a GPU interface that the CPU serves, by the name that its driver gives."""

import re

_SOFTWARE = re.compile(
    "swiftshader|llvmpipe|lavapipe|softpipe|software|basic render|emulation", re.IGNORECASE
)


def is_software(name: str) -> bool:
    return bool(_SOFTWARE.search(name))
