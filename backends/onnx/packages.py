"""Importing the optional packages, with their telemetry off."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ...core.errors import Unavailable


def turn_off_telemetry() -> None:
    """Both runtimes report usage by default, and read these when they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"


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
