"""Keeping the runtimes from reporting their use. The standalone scripts do the same."""

import os
import sys

SWITCHES = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}  # read on import
# Before 2026.5 it ignores its switch. Where it can't be imported, OpenVINO uses a stub of its own.
BLOCKED_MODULE = "openvino_telemetry"


def turn_off_telemetry() -> None:
    """Turn telemetry off in any runtime that this process imports from now on."""
    os.environ.update(SWITCHES)
    sys.modules.setdefault(BLOCKED_MODULE, None)  # type: ignore[arg-type]
