"""What the flags of TensorFlow.js say about the device that they were read on."""

import math
import re
from collections.abc import Mapping
from typing import Any

from ...core.formats.records import at_least, read_value, rule
from ...core.text import one_line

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
_threshold = rule(
    "a number from 0 up, or -1", lambda n: type(n) in (int, float) and (n == -1 or 0 <= n < 2**53)
)
# These can be taken away, but not granted.
_ABILITIES = ("WEBGL_DOWNLOAD_FLOAT_ENABLED", "WEBGL_FENCE_API_ENABLED", "WEBGL_BUFFER_SUPPORTED")
_NOT_OF_THE_DEVICE = (
    *("IS_BROWSER", "IS_NODE", "IS_TEST", "DEBUG", "PROD", "DEPRECATION_WARNINGS_ENABLED"),
    *("TENSORLIKE_CHECK_SHAPE_CONSISTENCY", "CHECK_COMPUTATION_FOR_ERRORS"),
    *("KEEP_INTERMEDIATE_TENSORS", "ENGINE_COMPILE_ONLY", "SOFTWARE_WEBGL_ENABLED"),
)


def fields_from_flags(flags: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the fields of a `Profile` that the flags imply. Raises UsageError, naming the flag."""
    fields: dict[str, Any] = {}
    settings: dict[str, bool | float] = {}
    ignored = []
    for name, value in flags.items():
        # JSON.stringify writes an infinite threshold, which is the default, as null.
        if value is None or value in (math.inf, "inf", "Infinity") or name in _NOT_OF_THE_DEVICE:
            continue
        if name in _UNRESTRICTED:
            field, enough = _UNRESTRICTED[name]
            if at_least(0 if name == "WEBGL_VERSION" else 1)(value, prefix + name) < enough:
                fields[field] = value
        elif name in _HALF_FLOAT:
            if read_value(bool, value, prefix + name) is _HALF_FLOAT[name]:
                fields["half_float"] = True
        elif name == "HAS_WEBGL":
            if not read_value(bool, value, prefix + name):
                fields["webgl_version"] = 0
        elif name in _ABILITIES:
            if not read_value(bool, value, prefix + name):
                settings[name] = False
        elif _SWITCHES.fullmatch(name):
            settings[name] = read_value(bool, value, prefix + name)
        elif _THRESHOLDS.fullmatch(name):
            settings[name] = float(_threshold(value, prefix + name))
        else:
            ignored.append(one_line(name, 80))
    return fields | {"flags": settings, "ignored": tuple(ignored)}


def restricts(fields: Mapping[str, Any]) -> bool:
    limited = fields.keys() - {"flags", "ignored"}
    return bool(limited) or any(name in fields["flags"] for name in _ABILITIES)
