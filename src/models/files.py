"""Finding a model's files, and recognising what was saved in their place."""

import os
import posixpath
import re
from pathlib import Path

from ..core.errors import UsageError

_HEAD_BYTES = 512
_CONVERT = "convert it with tensorflowjs_converter"
_ORT = "a model in onnxruntime's own format; check the .onnx file that it was converted from"
_FORMATS = (
    (rb".{4}ORTM", _ORT),
    (rb"\x89HDF", f"a Keras HDF5 file; {_CONVERT}"),
    (rb"PK\x03\x04", "a zip archive (as Keras and PyTorch files are); unpack or convert it"),
    (rb"\x1f\x8b", "a gzip archive; unpack it"),
    (rb"GGUF", "a GGUF model, which kernelproof doesn't read"),
)


def head_of(path: Path) -> bytes:
    """The first bytes of a regular file."""
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path}: not a regular file")
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise UsageError(f"{path}: cannot read it ({error.strerror}); check the path") from None


def refuse_stand_in(path: Path, head: bytes) -> None:
    """Refuse what a failed download or checkout leaves: an LFS pointer or an error page."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        raise UsageError(f"{path}: a Git LFS pointer, not the file itself; run `git lfs pull`")
    if re.match(rb"<(!doctype|html|head|body|\?xml|!--|h1|title)", text):
        raise UsageError(
            f"{path}: an HTML or XML page, probably a server's error page; download the file again"
        )


def refuse_other_format(path: Path, head: bytes) -> None:
    if path.suffix.lower() == ".pt2" and head.startswith(b"PK"):
        return  # its own reader says what it lacks
    for magic, what in _FORMATS:
        if re.match(magic, head, re.DOTALL):
            raise UsageError(f"{path}: {what}")
    if path.suffix == ".pb":
        raise UsageError(f"{path}: a TensorFlow SavedModel or frozen graph; {_CONVERT}")


def file_beside(model: Path, location: str, what: str) -> Path:
    """Return the file that a model names. One outside the model's folder is refused."""
    advice = "keep it beside the model, under a relative path"
    if re.match(r"[a-zA-Z][\w+.-]+:|//", location):
        raise UsageError(f"{what} {location!r} is a URL; {advice}")
    try:
        os.fsencode(location)
    except UnicodeEncodeError:
        raise UsageError(f"this locale can't name {what} {location!r}; set PYTHONUTF8=1") from None
    path = model.parent / (relative := location.replace("\\", "/"))
    # A cache may make links of all of a model's files, into one other folder.
    homes = (model.parent.resolve(), model.resolve().parent)
    climbs = re.match(r"[a-zA-Z]:|/|\.\.(/|$)", posixpath.normpath(relative))
    if climbs or not any(Path(os.path.realpath(path)).is_relative_to(home) for home in homes):
        raise UsageError(f"{what} {location!r} is outside the model's folder; {advice}")
    if not os.path.exists(path):
        raise UsageError(f"{path} is missing, and {model.name} needs it; copy it there")
    refuse_stand_in(path, head_of(path))
    return path
