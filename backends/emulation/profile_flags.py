"""What the flags of TensorFlow.js say about the device that they were read on."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ...core.errors import UsageError, one_line

# What a desktop GPU reports. TensorFlow.js uses at most 16 texture units.
_UNRESTRICTED = {
    "WEBGL_MAX_TEXTURE_SIZE": ("max_texture_size", 16384),
    "WEBGL_MAX_TEXTURES_IN_SHADER": ("max_texture_units", 16),
    "WEBGL_VERSION": ("webgl_version", 2),
}
_HALF_FLOAT = {
    "WEBGL_RENDER_FLOAT32_CAPABLE": False,
    "WEBGL_RENDER_FLOAT32_ENABLED": False,
    "WEBGL_FORCE_F16_TEXTURES": True,
}
# These choose code paths that any device can take.
_SWITCHES = re.compile(
    r"WEBGL_(PACK\w*|LAZILY_UNPACK|CONV_IM2COL|EXP_CONV|USE_SHAPES_UNIFORMS|CPU_FORWARD"
    r"|CHECK_NUMERICAL_PROBLEMS|AUTO_SQUARIFY_NARROW_TEXTURE_SHAPE)|WEBGL2_ISNAN_CUSTOM"
)
_THRESHOLDS = re.compile(
    r"WEBGL_(SIZE_UPLOAD_UNIFORM|MAX_SIZE_FOR_NARROW_TEXTURE|\w+_THRESHOLD)|\w*CPU_HANDOFF_\w+"
)
# These can be taken away, but not granted.
_ABILITIES = ("WEBGL_DOWNLOAD_FLOAT_ENABLED", "WEBGL_FENCE_API_ENABLED", "WEBGL_BUFFER_SUPPORTED")
_NOT_OF_THE_DEVICE = (
    *("IS_BROWSER", "IS_NODE", "IS_TEST", "DEBUG", "PROD", "DEPRECATION_WARNINGS_ENABLED"),
    *("TENSORLIKE_CHECK_SHAPE_CONSISTENCY", "CHECK_COMPUTATION_FOR_ERRORS"),
    *("KEEP_INTERMEDIATE_TENSORS", "ENGINE_COMPILE_ONLY", "SOFTWARE_WEBGL_ENABLED"),
)


def fields_from_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Fields of a `Profile`. Raises UsageError, naming the flag."""
    fields: dict[str, Any] = {}
    settings: dict[str, bool | float] = {}
    ignored = []
    for name, value in flags.items():
        # JSON.stringify writes an infinite threshold, which is the default, as null.
        if value is None or value in (math.inf, "inf", "Infinity") or name in _NOT_OF_THE_DEVICE:
            continue
        if name in _UNRESTRICTED:
            field, enough = _UNRESTRICTED[name]
            if _count(name, value, least=int(name != "WEBGL_VERSION")) < enough:
                fields[field] = value
        elif name in _HALF_FLOAT:
            if _switch(name, value) is _HALF_FLOAT[name]:
                fields["half_float"] = True
        elif name == "HAS_WEBGL":
            if not _switch(name, value):
                fields["webgl_version"] = 0
        elif name in _ABILITIES:
            if not _switch(name, value):
                settings[name] = False
        elif _SWITCHES.fullmatch(name):
            settings[name] = _switch(name, value)
        elif _THRESHOLDS.fullmatch(name):
            settings[name] = _threshold(name, value)
        else:
            ignored.append(one_line(name, 80))
    return fields | {"flags": settings, "ignored": tuple(ignored)}


def restricts(fields: Mapping[str, Any]) -> bool:
    limited = fields.keys() - {"flags", "ignored"}
    return bool(limited) or any(name in fields["flags"] for name in _ABILITIES)


def must_be(name: str, wanted: str, value: object) -> UsageError:
    return UsageError(f"{one_line(name, 80)}: must be {wanted}, not {one_line(repr(value), 60)}")


def _switch(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise must_be(name, "true or false", value)
    return value


def _count(name: str, value: object, least: int) -> int:
    if type(value) is not int or value < least:
        raise must_be(name, f"a whole number from {least} up", value)
    return value


def _threshold(name: str, value: Any) -> float:
    if type(value) not in (int, float) or not (value == -1 or 0 <= value < 2**53):
        raise must_be(name, "a number from 0 up, or -1", value)
    return float(value)
