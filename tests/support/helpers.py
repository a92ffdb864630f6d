"""What the project's tests share."""

import fcntl
import json
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from kernelproof.backends.ortweb import install as ortweb_installer
from kernelproof.backends.tfjs import install as tfjs_installer

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "kernelproof"]


@contextmanager
def installing(folder):
    """Whether npm has yet to run there. Tests in other processes wait meanwhile."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield not (folder / "node_modules" / ".package-lock.json").exists()


def project_with(installer, version=None):
    """A folder with that release of an npm runtime, installed on first use."""
    version = version or installer.DEFAULT_VERSION
    folder = ROOT / f".{installer.RUNTIME.key}" / version
    with installing(folder) as needed:
        if needed:
            installer.install(version, folder)
    return folder


tfjs, ortweb = partial(project_with, tfjs_installer), partial(project_with, ortweb_installer)


@dataclass
class Ran:
    status: int
    stdout: str
    stderr: str
    out: Path

    @property
    def report(self):
        return json.loads((self.out / "results.json").read_text())

    def row(self, subject, backend=None, suite=None):
        (row,) = (
            row
            for row in self.report["results"]
            if row["subject"] == subject
            and backend in (None, row["backend"])
            and suite in (None, row["suite"])
        )
        return row

    def case(self, finding):
        return json.loads((self.out / finding["case"]).read_text())

    def assert_refused(self, *words, status=2):
        """One line on stderr, which has all these words."""
        assert self.status == status, self.stdout + self.stderr
        assert len(self.stderr.splitlines()) == 1, self.stderr
        assert "Traceback" not in self.stdout
        for word in words:
            assert word in self.stderr


def kernelproof(cwd, *arguments, env=None):
    """Run the command as a user would, from `cwd`."""
    words = [str(argument) for argument in arguments]
    done = subprocess.run([*COMMAND, *words], cwd=cwd, env=env, capture_output=True, text=True)
    out = words[words.index("--out") + 1] if "--out" in words else "kernelproof-report"
    return Ran(done.returncode, done.stdout, done.stderr, Path(cwd) / out)


def write_backend(folder, run_body, ops=("Add",), name="mine", more=""):
    """A user's backend whose `run` has this body. Returns its --backend argument."""
    body = textwrap.indent(textwrap.dedent(run_body).strip(), " " * 8)
    path = Path(folder) / f"{name}.py"
    path.write_text(
        "import os, sys\nimport numpy as np\nimport kernelproof\n"
        f"class Mine(kernelproof.Backend):\n    name = {name!r}\n"
        f"    def ops(self):\n        return {set(ops)!r}\n"
        f"    def run(self, op, inputs, attrs):\n{body}\n"
        f"{textwrap.indent(textwrap.dedent(more), ' ' * 4)}\n"
    )
    return f"{path}:Mine"
