"""A runtime that comes from npm: installing it, and finding the project that has it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from ...core.errors import Unavailable, UsageError
from ...core.formats.files import write_text
from ...core.text import one_line
from .node import find_program, npm_install

Release = tuple[int, ...]


def release_of(version: str) -> Release:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:3])


@dataclass(frozen=True)
class NpmRuntime:
    key: str  # as in `kernelproof setup KEY` and `--KEY DIR`
    title: str
    default_version: str
    marks: tuple[str, ...]  # packages, any of which shows that a project has it

    @property
    def default_folder(self) -> Path:
        return user_data_path("kernelproof") / self.key

    def _is_in(self, folder: Path) -> bool:
        return any((folder / "node_modules" / n / "package.json").is_file() for n in self.marks)

    def find(self, folder: str | None) -> Path:
        """Return `folder`, else the current project, else what `setup` installed."""
        if folder:
            path = Path(folder).resolve()
            path = path.parent if path.name == "node_modules" else path
            if not self._is_in(path):
                raise Unavailable(
                    f"{folder} has no {self.title} in its node_modules; "
                    f"run `npm install` there, or `kernelproof setup {self.key} --dir {folder}`"
                )
            return path
        for candidate in (Path.cwd(), *Path.cwd().parents, self.default_folder):
            if self._is_in(candidate):
                return candidate
        fix = f"run `kernelproof setup {self.key}`, or pass --{self.key} DIR"
        raise Unavailable(f"{self.title} is not installed; {fix}")

    def release(self, version: str) -> Release:
        """Return the numbers of what a user gave as --version."""
        if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.-]+)?", version):
            example = self.default_version
            raise UsageError(f"--version {version!r}: give a whole release, such as {example}")
        return release_of(version)

    def install(self, packages: Sequence[str], version: str, folder: Path | None) -> Path:
        find_program("npm")  # before anything is written
        manifest = (folder or self.default_folder).resolve() / "package.json"
        # The default folder is ours: start it afresh, or packages of another release would stay.
        if folder is None or not manifest.exists():
            write_text(manifest, '{"private": true}\n')
        complaint = npm_install(manifest.parent, [f"{name}@{version}" for name in packages])
        if complaint and "ETARGET" in complaint:
            raise UsageError(
                f"npm has no {self.title} {version}; "
                f"list its releases with `npm view {packages[0]} versions`"
            )
        if complaint is not None:
            raise Unavailable(
                f"npm could not install {self.title}: {one_line(complaint, 240)}; "
                "check the connection and run it again"
            )
        return manifest.parent
