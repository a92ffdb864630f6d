"""Writing into a folder that may hold the user's files too, and touching none of those.

A ledger records the digest of each file written. A file is ours while it still has that digest.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from enum import StrEnum
from pathlib import Path, PurePosixPath

from ..core.errors import UsageError
from ..core.formats.files import read_json, write_bytes, write_text

LEDGER = "kernelproof-files.json"
_FIX = "it is left as it is: move it, or pass another --out"

Digests = dict[str, list[str]]  # by file


class Writer(StrEnum):
    """The key under which a ledger lists its files. A folder has one writer."""

    PAGE = "written by kernelproof page"
    REPORT = "written by kernelproof as a report"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class Ledger:
    """The files that `writer` wrote in `out`. With no ledger there, `recognise` names them."""

    def __init__(
        self, out: Path, writer: Writer, recognise: Callable[[], Iterable[str]] = tuple
    ) -> None:
        self._out, self._writer = out, writer
        with self._accessing():
            if os.path.lexists(out / LEDGER):
                self._listed = self._read()
            else:
                found = {name: self._digest_of(name) for name in recognise()}
                self._listed = {name: [own] for name, own in found.items() if own}

    def obstacle(self, name: str, content: bytes | None = None) -> Path | None:
        """Return the file of someone else's that writing `content` as `name` would destroy."""
        with self._accessing():
            same = [] if content is None else [digest(content)]
            if self._digest_of(name) in self._listed.get(name, []) + same:
                return None
            path = self._out / name
            return self._not_a_folder(name) or (path if os.path.lexists(path) else None)

    def require_free(self, files: Mapping[str, bytes | None]) -> None:
        """Raise UsageError if someone else's file is in the way. None is any content."""
        for name, content in files.items():
            if obstacle := self.obstacle(name, content):
                raise UsageError(f"{obstacle}: not {self._writer}, or changed since; {_FIX}")

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write the files in order."""
        self.require_free(files)
        # A file of the user's that happens to be the same stays the user's.
        new = {
            name: [digest(content)]
            for name, content in files.items()
            if name in self._listed or not (self._out / name).exists()
        }
        # With both digests listed, a run that is interrupted can be repeated.
        self._record({name: self._listed.get(name, []) + own for name, own in new.items()})
        for name in new:
            write_bytes(self._out / name, files[name])
        self._record(new)

    def remove(self, names: Iterable[str]) -> None:
        """Remove those of these files that are ours."""
        with self._accessing():
            for name in self._listed.keys() & names:
                if self._digest_of(name) in self._listed.pop(name):
                    (self._out / name).unlink()
                    if "/" in name:
                        with contextlib.suppress(OSError):  # unless it is empty
                            (self._out / name).parent.rmdir()

    def replace_all(self, files: Mapping[str, bytes]) -> None:
        """Write the files, and remove the earlier ones that aren't among them."""
        self.write(files)
        self.remove(self._listed.keys() - files.keys())
        self._record({})

    def _not_a_folder(self, name: str) -> Path | None:
        """Return a file or a link that lies where a folder on the way to `name` should be."""
        if os.path.lexists(self._out) and not self._out.is_dir():
            return self._out
        folders = (self._out / parent for parent in PurePosixPath(name).parents[:-1])
        return next((f for f in folders if f.is_symlink() or (f.exists() and not f.is_dir())), None)

    def _digest_of(self, name: str) -> str | None:
        """Return a file's digest; None unless it is a plain file within the folder."""
        path = self._out / name
        if os.path.isabs(name) or ".." in Path(name).parts or self._not_a_folder(name):
            return None
        if path.is_symlink() or not path.is_file():
            return None
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def _read(self) -> Digests:
        path = self._out / LEDGER
        try:
            ((key, listed),) = read_json(path).items()
            writer, digests = Writer(key), {name: list(own) for name, own in listed.items()}
        except (AttributeError, TypeError, ValueError):
            raise UsageError(f"{path}: not the list that kernelproof keeps; {_FIX}") from None
        if writer is not self._writer:
            raise UsageError(f"{self._out}: holds files {writer}; pass another --out")
        return digests

    def _record(self, changed: Digests) -> None:
        self._listed |= changed
        text = json.dumps({self._writer: self._listed}, indent=1, sort_keys=True)
        write_text(self._out / LEDGER, text + "\n")

    @contextlib.contextmanager
    def _accessing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"cannot write there ({error.strerror})"
            raise UsageError(f"{self._out}: {cause}; pass another --out") from None
