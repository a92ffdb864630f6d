"""Importing the optional packages, with their telemetry off."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import Unavailable
from ...core.telemetry import turn_off_telemetry


@contextmanager
def importing(*packages: str) -> Iterator[None]:
    turn_off_telemetry()
    try:
        yield
    except ModuleNotFoundError as error:
        if error.name not in packages:
            raise
        fix = f"pip install {' '.join(packages)}"
        raise Unavailable(f"the package {error.name} is not installed; run `{fix}`") from None
