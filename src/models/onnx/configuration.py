"""The sizes of a decoder's cache, by the configuration that its exporter wrote beside it."""

from contextlib import suppress
from pathlib import Path

from ...core.errors import UsageError
from ...core.formats.files import read_json

_LARGEST = 2**16


def cache_sizes(model: Path | None) -> dict[int, int]:
    """Return the number of heads and their size, by their axes in a cache of rank 4."""
    for folder in (model.parent, model.parent.parent) if model else ():  # a hub has it in onnx/
        for name in ("genai_config.json", "config.json"):
            # The graph may do without, so a file that doesn't say is passed over.
            with suppress(UsageError, LookupError, TypeError, AttributeError, ZeroDivisionError):
                config = read_json(folder / name)
                config = config["model"]["decoder"] if "genai" in name else config
                heads = config["num_attention_heads"]
                size = config.get("head_size") or config.get("head_dim")
                sizes = {1: config.get("num_key_value_heads", heads)}
                sizes[3] = size or config["hidden_size"] // heads
                return {axis: n for axis, n in sizes.items() if type(n) is int and 0 < n < _LARGEST}
    return {}
