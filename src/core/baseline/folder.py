"""What `--baseline` names: one file for all backends, or a folder with a BACKEND.toml for each."""

from functools import cache, partial
from pathlib import Path

from ..errors import UsageError
from ..formats.files import file_name, followed
from .baseline import Baseline
from .privacy import portable


class Baselines:
    """The baselines at a path. One that doesn't exist yet is a folder if it has no suffix."""

    def __init__(self, path: Path) -> None:
        self.path = followed(path)
        self._is_folder = path.is_dir() or not (path.exists() or path.suffix)
        self._read = cache(partial(Baseline.read, witnesses=False))

    @property
    def files(self) -> list[Path]:
        return sorted(self.path.glob("[!.]*.toml")) if self._is_folder else [self.path]

    def file_of(self, backend: str) -> Path:
        own = self.path / f"{file_name(portable(backend))}.toml"
        return followed(own) if self._is_folder else self.path

    def require_readable(self) -> None:
        """Refuse a bad file, or a folder with none. A folder's files are read on first use."""
        if not self._is_folder:
            self._read(self.path)
        elif not self.files:
            fix = "check the path, or write one with --update-baseline"
            raise UsageError(f"{self.path}: no BACKEND.toml is there; {fix}")

    def of(self, backend: str) -> Baseline:
        """Return a backend's baseline, less its witnesses. With no file, it lists the others."""
        if (file := self.file_of(backend)).exists():
            return self._read(file)
        return Baseline(covered={other.stem: frozenset() for other in self.files}, path=self.path)

    @property
    def backends(self) -> list[str]:
        """The backends that an update has run, which takes reading every file."""
        return sorted({name for file in self.files for name in self._read(file).backends})
