"""Writing into a folder that may hold the user's files too, and touching none of those.

A ledger records the digest of each file written. A file is ours while it still has that digest.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ...core.errors import UsageError
from ...core.formats.files import read_json, write_bytes, write_text

LEDGER = "kernelproof-files.json"
_KEY = "written by kernelproof page"
_FIX = "it is left as it is: move it, or pass another --out"

Ledger = dict[str, list[str]]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def require_free(out: Path, files: Mapping[str, bytes]) -> Ledger:
    """Return the files that are ours. Raises UsageError if another's is in the way."""
    try:
        ours = {
            name: digests
            for name, digests in _read_ledger(out).items()
            if _digest_of(out, name) in digests
        }
        for name, content in files.items():
            if name in ours or _digest_of(out, name) == digest(content):
                continue
            if obstacle := _obstacle(out, name) or (os.path.lexists(out / name) and out / name):
                raise UsageError(
                    f"{obstacle}: not written by `kernelproof page`, or changed since; {_FIX}"
                )
    except OSError as error:
        raise _unwritable(out, error) from None
    return ours


def write_folder(out: Path, files: Mapping[str, bytes]) -> None:
    """Write the files in order, and remove those of an earlier page that aren't among them."""
    old = require_free(out, files)
    # A file of the user's that happens to be the same stays the user's.
    new = {
        name: [digest(content)]
        for name, content in files.items()
        if name in old or not (out / name).exists()
    }
    # With both digests listed, a run that is interrupted can be repeated.
    _write_ledger(out, {name: old.get(name, []) + new.get(name, []) for name in old | new})
    try:
        for name in new:
            write_bytes(out / name, files[name])
        for name in old.keys() - new.keys():
            (out / name).unlink()
            if "/" in name:
                with contextlib.suppress(OSError):  # unless it is empty
                    (out / name).parent.rmdir()
    except OSError as error:
        raise _unwritable(out, error) from None
    _write_ledger(out, new)


def _obstacle(out: Path, name: str) -> Path | None:
    """A file or a link, where a folder on the way to `name` should be."""
    if os.path.lexists(out) and not out.is_dir():
        return out
    folders = (out / parent for parent in PurePosixPath(name).parents[:-1])
    return next((f for f in folders if f.is_symlink() or (f.exists() and not f.is_dir())), None)


def _digest_of(out: Path, name: str) -> str | None:
    """Return its digest; None unless it is a plain file within `out`."""
    path = out / name
    if os.path.isabs(name) or ".." in Path(name).parts or _obstacle(out, name):
        return None
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_ledger(out: Path) -> Ledger:
    if not os.path.lexists(path := out / LEDGER):
        return {}
    with contextlib.suppress(UsageError, AttributeError, LookupError, TypeError):
        return {name: list(digests) for name, digests in read_json(path)[_KEY].items()}
    raise UsageError(f"{path}: not the list that `kernelproof page` keeps; {_FIX}")


def _write_ledger(out: Path, ledger: Ledger) -> None:
    write_text(out / LEDGER, json.dumps({_KEY: ledger}, indent=1) + "\n")


def _unwritable(out: Path, error: OSError) -> UsageError:
    return UsageError(f"{out}: cannot write there ({error.strerror}); pass another --out")
