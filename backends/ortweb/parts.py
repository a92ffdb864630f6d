"""The three files that make one build of onnxruntime-web, and whether they belong together.

The runtime never checks. A mix spins for ever, ends the process, or runs another release unseen.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from ...core.errors import Unavailable
from ...core.formats.files import read_bytes
from ..js.projects import release_of
from .install import OLDEST, PACKAGE

_STEM = "ort-wasm-simd-threaded"
# For each build, the suffix of its loader and the bundles that may load it.
BUILDS = {
    "node": ("", ("ort.node.min.mjs",)),
    "wasm": ("", ("ort.wasm.min.mjs",)),
    "jsep": (".jsep", ("ort.min.mjs", "ort.webgpu.min.mjs")),
    "native": (".asyncify", ("ort.webgpu.min.mjs", "ort.min.mjs")),
}
_BANNER = re.compile(rb"ONNX Runtime Web v(\S+)")
_RELEASE = re.compile(rb"\0(1\.\d\d\.\d+)(?=\0)")
# A loader has no version, but holds its binary's inline scripts by their addresses there.
_SCRIPT_ADDRESS = re.compile(rb"[{,]\s*(\d{6,8}):\s*(?:\(|\w+=>|function)")
_I32_CONST = b"\x41"


@dataclass(frozen=True)
class Parts:
    bundle: Path
    loader: Path
    binary: Path

    @classmethod
    def find(cls, project: Path, build: str, served: str | None = None) -> Self:
        """Return a build's files. A loader or binary in the folder `served` comes first."""
        dist, (suffix, bundles) = project / "node_modules" / PACKAGE / "dist", BUILDS[build]
        names = (f"{_STEM}{suffix}.mjs", f"{_STEM}{suffix}.wasm")
        present = [path for name in bundles if (path := dist / name).is_file()]
        bundle = next((path for path in present if names[0].encode() in read_bytes(path)), None)
        if not bundle or not all((dist / name).is_file() for name in names):
            oldest = "1.23" if build == "native" else ".".join(map(str, OLDEST))
            raise Unavailable(
                f"{dist} lacks {names[1]}, its loader or their bundle; install {PACKAGE} again, "
                f"in release {oldest} or later"
            )
        own = [Path(served).resolve() / name for name in names] if served else []
        if served and not any(path.is_file() for path in own):
            raise Unavailable(f"{served} has no {' or '.join(names)}; check wasm_paths")
        chosen = {path.name: path for path in own if path.is_file()}
        return cls(bundle, *(chosen.get(name, dist / name) for name in names))

    @cached_property
    def version(self) -> str:
        found = _BANNER.search(read_bytes(self.bundle))
        return found[1].decode(errors="replace") if found else "of no known release"

    @cached_property
    def conflict(self) -> str | None:
        """Name each file that doesn't belong, with the fix. None if they agree."""
        if not (problems := list(self._problems())):
            return None
        dist = self.bundle.parent
        fix = f"delete {dist.parent}, and run `npm install` in {dist.parents[2]}"
        if served := {path.parent for path in (self.loader, self.binary)} - {dist}:
            fix = f"copy {self.loader.name} and {self.binary.name} from {dist} to {served.pop()}"
        return f"{'; '.join(problems)}. To mend it, {fix}"

    def _problems(self) -> Iterator[str]:
        binary, bundle = read_bytes(self.binary), f"{self.bundle.name} is {self.version}"
        releases = [found.decode() for found in _RELEASE.findall(binary)]
        if not binary.startswith(b"\0asm") or not releases:
            yield f"{self.binary.name} is cut short, or no binary of {PACKAGE} ({self.binary})"
        elif release_of(self.version) not in map(release_of, releases):
            yield f"{self.binary.name} is {releases[-1]}, and {bundle} ({self.binary})"
        elif not _loads(read_bytes(self.loader), binary):
            owner = f"{self.binary.name} {releases[-1]}"
            yield f"{self.loader.name} is not the loader of {owner} ({self.loader})"


def _loads(loader: bytes, binary: bytes) -> bool:
    """Say whether the binary's code has most of the first addresses that the loader lists."""
    found = [_constant(int(at)) in binary for at in _SCRIPT_ADDRESS.findall(loader)[:8]]
    return 2 * sum(found) > len(found)


def _constant(number: int) -> bytes:
    """Return the WebAssembly that pushes a number: an opcode, and the number in signed LEB128."""
    digits = [number >> shift & 0x7F for shift in range(0, number.bit_length() + 1, 7)]
    return _I32_CONST + bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])
