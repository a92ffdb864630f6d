"""The weights manifest, its shards and their encodings."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ...core import DTYPES, MAX_RANK, Array, describe_dtype, to_text
from ...core.errors import UsageError
from ..files import file_beside

_PLAIN = {"float32": "<f4", "int32": "<i4", "bool": "u1", "complex64": "<c8"}
_QUANTISED = {"uint8": "u1", "uint16": "<u2", "float16": "<f2"}
_LENGTH_BYTES = 4  # before each string
MAX_WEIGHT_BYTES = 2**30  # once decoded; TensorFlow.js takes them as one buffer
_LIMIT = f"the limit of {MAX_WEIGHT_BYTES // 2**20} MiB"


def read_shards(model: Path, manifest: list[Any]) -> tuple[list[Any], bytes]:
    """The entries of every group, and their bytes end to end."""
    specs = [spec for group in manifest for spec in group["weights"]]
    for spec in specs:
        _check_spec(model, spec)
    if sum(4 * math.prod(spec["shape"]) for spec in specs) > MAX_WEIGHT_BYTES:
        raise UsageError(f"{model}: its manifest lists weights past {_LIMIT}")
    groups = [
        [file_beside(model, name, f"{model}: the shard") for name in group["paths"]]
        for group in manifest
    ]
    if sum(shard.stat().st_size for shards in groups for shard in shards) > MAX_WEIGHT_BYTES:
        raise UsageError(f"{model}: its shards are past {_LIMIT}")
    for group, shards in zip(manifest, groups, strict=True):
        _check_sizes(model, shards, group["weights"])
    try:
        return specs, b"".join(shard.read_bytes() for shards in groups for shard in shards)
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot read it ({error.strerror})") from None


def _check_spec(model: Path, spec: Any) -> None:
    where, shape = f"{model}: the weight {spec['name']!r}", spec["shape"]
    if isinstance(shape, list):  # to JavaScript, 4.0 is 4
        shape[:] = [int(n) if isinstance(n, float) and n.is_integer() else n for n in shape]
    sizes = isinstance(shape, list) and all(type(size) is int and size >= 0 for size in shape)
    if not sizes or len(shape) > MAX_RANK:
        raise UsageError(f"{where} has the shape {shape!r:.60}, which no tensor can have")
    if spec["dtype"] not in (*_PLAIN, "string"):
        raise UsageError(f"{where} has the dtype {spec['dtype']!r}, which TensorFlow.js lacks")
    if quantization := spec.get("quantization"):
        if (stored := quantization["dtype"]) not in _QUANTISED:
            raise UsageError(f"{where} is quantised to {stored!r}, not {', '.join(_QUANTISED)}")
        if stored != "float16" and not {"min", "scale"} <= quantization.keys():
            raise UsageError(f'{where} is quantised to {stored}, but lacks "min" or "scale"')


def narrow_weights(specs: list[Any]) -> Counter[str]:
    """Count the elements that are quantised, by the dtype in which they are stored."""
    counts = Counter[str]()
    for spec in (spec for spec in specs if spec.get("quantization")):
        counts[_stored(spec).name] += math.prod(spec["shape"])
    return counts


def _stored(spec: Any) -> np.dtype[Any]:
    quantization = spec.get("quantization")
    return np.dtype(_QUANTISED[quantization["dtype"]] if quantization else _PLAIN[spec["dtype"]])


def _check_sizes(model: Path, shards: list[Path], specs: list[Any]) -> None:
    if any(spec["dtype"] == "string" for spec in specs):
        return  # their sizes are in the data, and decoding checks them
    needed = sum(math.prod(spec["shape"]) * _stored(spec).itemsize for spec in specs)
    sizes = [shard.stat().st_size for shard in shards]
    if sum(sizes) == needed:
        return
    if not shards:
        raise UsageError(f"{model}: its manifest lists weights but no shards; export it again")
    # The converter cuts every shard but the last to one size.
    short = (shard for shard, size in zip(shards, sizes, strict=True) if size < max(sizes))
    cause = "truncated, or the manifest disagrees with it"
    if sum(sizes) > needed:
        cause = "larger than its manifest says, so the two disagree"
    raise UsageError(
        f"{next(short, shards[-1])}: {cause} ({model.name} lists {needed:,} bytes of weights "
        f"and there are {sum(sizes):,}); download or export both again"
    )


def decode_weights(specs: list[Any], data: bytes) -> dict[str, Array]:
    weights, offset = {}, 0
    for spec in specs:
        decode = _strings if spec["dtype"] == "string" else _numbers
        values, offset = decode(spec, data, offset)
        weights[spec["name"]] = values.reshape(spec["shape"])
    return weights


def _require_bytes(spec: Any, data: bytes, end: int) -> None:
    if end > len(data):
        raise UsageError(f"its shards are truncated, within the weight {spec['name']!r}")


def _numbers(spec: Any, data: bytes, offset: int) -> tuple[Array, int]:
    count, stored = math.prod(spec["shape"]), _stored(spec)
    _require_bytes(spec, data, end := offset + count * stored.itemsize)
    values = np.frombuffer(data, stored, count, offset)
    if describe_dtype(stored).is_integer and (quantization := spec.get("quantization")):
        values = values * float(quantization["scale"]) + float(quantization["min"])
        if spec["dtype"] == "int32":
            values = np.floor(values + 0.5)  # as JavaScript rounds
    with np.errstate(all="ignore"):
        return np.require(values, DTYPES[spec["dtype"]].numpy, "A"), end


def _strings(spec: Any, data: bytes, offset: int) -> tuple[Array, int]:
    texts = []
    for _ in range(math.prod(spec["shape"])):
        start = offset + _LENGTH_BYTES
        offset = start + int.from_bytes(data[offset:start], "little")
        _require_bytes(spec, data, offset)
        texts.append(to_text(data[start:offset]))
    return np.array(texts, dtype=object), offset
