"""Reading the files given to --input."""

import math
import warnings
import zipfile
import zlib
from collections.abc import Container, Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy

from ..core import Array, as_tensor, describe_dtype
from ..core.errors import UsageError
from ..core.text import one_line
from .files import head_of, refuse_stand_in

MAX_INPUT_ELEMENTS = 2**25
_LIMIT = f"past the limit of {MAX_INPUT_ELEMENTS:,} elements"
_SUFFIXES = (".npy", ".npz", ".png", ".jpg", ".jpeg")
_DAMAGED = (OSError, ValueError, EOFError, SyntaxError, RuntimeError, TokenError, zlib.error)


class Given(NamedTuple):
    """The arrays and files of one sample, by input."""

    name: str  # of its file, if it is one of a folder
    inputs: Mapping[str, Any]


def by_sample(given: Mapping[str, Any]) -> list[Given]:
    """Return what is given for each sample: one file of each folder, and all else."""
    folders = {
        name: files_in(Path(value), _SUFFIXES)
        for name, value in given.items()
        if isinstance(value, str | Path) and Path(value).is_dir()
    }
    for name in (name for name, files in folders.items() if not files):
        raise UsageError(
            f"{given[name]}: holds no .npy, .npz, PNG or JPEG file; put the samples there"
        )
    if len({len(files) for files in folders.values()}) > 1:
        counts = ", ".join(f"{given[name]} has {len(files)}" for name, files in folders.items())
        raise UsageError(f"the folders must have as many samples each, and {counts}")
    rows = (dict(zip(folders, files, strict=True)) for files in zip(*folders.values(), strict=True))
    samples = [Given(next(iter(files.values())).name, {**given, **files}) for files in rows]
    return samples or [Given("", given)]


def files_in(folder: Path, suffixes: Container[str]) -> list[Path]:
    """Return a folder's files with these suffixes, by name and less the hidden ones."""
    try:
        files = sorted(path for path in folder.iterdir() if path.suffix.lower() in suffixes)
    except OSError as error:
        raise UsageError(f"{folder}: cannot read it ({error.strerror}); check the path") from None
    return [path for path in files if not path.name.startswith(".")]


def is_image(path: Path) -> bool:
    return head_of(path).startswith((b"\x89PNG", b"\xff\xd8\xff"))


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays of an .npz file by name, or that of an .npy file under ""."""
    refuse_stand_in(path, head := head_of(path))
    try:
        if head.startswith(npy.MAGIC_PREFIX):
            with path.open("rb") as file:
                return {"": _array(path, file, MAX_INPUT_ELEMENTS)}
        if head.startswith(b"PK"):
            return _archive(path)
    except UsageError:
        raise
    except (*_DAMAGED, zipfile.BadZipFile) as error:
        raise UsageError(f"{path}: damaged ({one_line(error, 120)}); save it again") from None
    raise UsageError(f"{path}: not an .npy, .npz, PNG or JPEG file; save the input as one of those")


def _archive(path: Path) -> dict[str, Array]:
    arrays: dict[str, Array] = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                room = MAX_INPUT_ELEMENTS - sum(array.size for array in arrays.values())
                arrays[name.removesuffix(".npy")] = _array(path, file, room)
    if not arrays:
        raise UsageError(f"{path}: holds no arrays; save it again")
    return arrays


def _array(path: Path, file: IO[bytes], room: int) -> Array:
    first = npy.read_magic(file) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)
    row = describe_dtype(dtype)
    if dtype.hasobject or not (row.is_numeric or row.is_string):
        raise UsageError(f"{path}: holds {dtype} values, not numbers or text; save a plain array")
    if math.prod(shape) * math.ceil(dtype.itemsize / 8) > room:
        raise UsageError(f"{path}: its shape {list(shape)} is {_LIMIT}")
    file.seek(0)
    return as_tensor(npy.read_array(file, allow_pickle=False))


def read_image(path: Path, height: int | None, width: int | None, channels: int) -> Array:
    """Read a picture as upright uint8 height × width × channels. A size of None keeps its own."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise UsageError(
            f"{path}: reading pictures needs Pillow; run `pip install pillow`"
        ) from None
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as opened:
            if max(math.prod(opened.size), (height or 1) * (width or 1)) > MAX_INPUT_ELEMENTS:
                raise Image.DecompressionBombError
            image = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I"):  # 16 bits, which converting would clip
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert({1: "L", 3: "RGB", 4: "RGBA"}[channels])
            size = (width or image.width, height or image.height)
            pixels = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    except Image.DecompressionBombError:
        raise UsageError(f"{path}: the picture is {_LIMIT}") from None
    except _DAMAGED as error:
        raise UsageError(f"{path}: damaged ({one_line(error, 120)}); save it again") from None
    return pixels.reshape(size[1], size[0], channels)
