"""Odd homes, streams, signals and systems: it works, or one line gives the true cause."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from helpers import COMMAND, kernelproof, tfjs, write_backend
from runs import command, row, run_of, wrong_add

from kernelproof.core import installing
from kernelproof.reports import folder
from kernelproof.reports.folder import write_report

RIGHT = "return [inputs['a'] + inputs['b']]"
WRONG = "return [inputs['a'] - inputs['b']]"
ADD = ("--suite=ops", "--op=Add", "--examples=20")
LIKE_WINDOWS = """\
import ctypes, os, signal, subprocess, sys
import hypothesis, numpy, psutil, pytest
for name in ("fcntl", "resource", "pwd", "grp", "termios", "pty"):
    sys.modules[name] = None
for name in ("fork", "killpg", "getuid", "geteuid", "setsid"):
    delattr(os, name)
del signal.SIGKILL, signal.SIGHUP
def no_default_library(name, *more, load=ctypes.CDLL):
    return load(name + "", *more)
ctypes.CDLL = no_default_library
"""


def test_a_home_that_cannot_be_written(tmp_path):
    env = {k: v for k, v in os.environ.items() if not k.startswith("XDG_")} | {"HOME": "/proc/none"}
    assert kernelproof(tmp_path, "run", "--backend=opencl", *ADD, env=env).status == 0


def test_a_long_temporary_folder(tmp_path):
    (long := tmp_path / ("t" * 60)).mkdir()
    words = ("backends", "--backend=tfjs-webgl", "--tfjs", tfjs())
    assert kernelproof(tmp_path, *words, env=os.environ | {"TMPDIR": str(long)}).status == 0


@pytest.mark.parametrize(
    ("body", "redirection", "status", "words"),
    [
        (RIGHT, ">&-", 0, ""),
        (WRONG, "| true", 1, ""),
        (WRONG, ">/dev/full", 1, "cannot write to stdout (No space left on device)"),
        (RIGHT, ">/dev/full", 2, "cannot write to stdout"),
    ],
)
def test_stdout_costs_neither_the_report_nor_the_verdict(
    tmp_path, body, redirection, status, words
):
    run = shlex.join([*COMMAND, "run", "--backend", write_backend(tmp_path, body), *ADD])
    shell = ["bash", "-o", "pipefail", "-c", f"{run} {redirection}"]
    done = subprocess.run(shell, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == status and words in done.stderr
    assert len(done.stderr.splitlines()) == bool(words)
    assert json.loads((tmp_path / "kernelproof-report/results.json").read_text())["complete"]


def test_a_hang_up_leaves_the_results_so_far(tmp_path):
    hang_up = f"os.kill(os.getppid(), {int(signal.SIGHUP)}); __import__('time').sleep(9)"
    backend = write_backend(tmp_path, f"if op == 'Sub': {hang_up}\n{RIGHT}", ["Add", "Sub"])
    ran = kernelproof(tmp_path, "run", "--backend", backend, *ADD, "--op=Sub")
    assert ran.status == 130 and ran.row("Add")["status"] == "pass" and not ran.report["complete"]


def test_a_baseline_that_is_a_link_stays_one(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    (link := tmp_path / "known.toml").symlink_to(shared / "real.toml")
    run = ("run", "--backend", write_backend(tmp_path, WRONG), *ADD, "--baseline", link.name)
    assert kernelproof(tmp_path, *run, "--update-baseline").status == 0
    assert link.is_symlink() and (shared / "real.record.json").is_file()
    ran = kernelproof(tmp_path, *run)
    assert ran.status == 0 and "Baseline:" not in ran.stdout


def test_a_folder_with_no_cases_is_refused(tmp_path):
    (tmp_path / "cases").mkdir()
    words = ("--backend", write_backend(tmp_path, RIGHT), "--op=Add", "--cases=cases")
    kernelproof(tmp_path, "run", *words).assert_refused("cases: has no .json case files")


def test_a_failed_write_leaves_no_old_verdict(tmp_path, capsys):
    write_report(run_of(row("Add")), out := tmp_path / "out")
    write_report(run_of(row("Add", wrong_add())), tmp_path / "new")
    (out / f".junit.xml.{os.getpid()}.tmp").mkdir()  # where its draft goes
    status, _, error = command(capsys, "merge", tmp_path / "new", "--out", out)
    assert status == 2 and "junit.xml: cannot write it" in error
    assert "fail" in (out / folder.RESULTS).read_text() and not (out / "index.html").exists()


@pytest.mark.parametrize(
    ("manager", "user", "advice"),
    [
        ("dnf", 1000, "run `sudo dnf install nodejs npm`"),
        ("apk", 0, "run `apk add nodejs npm`"),
        ("brew", 501, "run `brew install node`"),
        ("nix", 1000, "install Node.js and npm"),
    ],
)
def test_advice_fits_the_system(monkeypatch, manager, user, advice):
    monkeypatch.setattr(installing.shutil, "which", lambda name, path: name == manager)
    monkeypatch.setattr(installing.os, "geteuid", lambda: user)
    assert installing.install_advice("node") == advice


def test_without_posix_a_kernel_is_checked_and_a_command_says_why_not(tmp_path):
    script = f"""{LIKE_WINDOWS}
import kernelproof
from kernelproof.cli.main import main
kernelproof.check_kernel(lambda x: -x, "Neg", examples=20)
kernelproof.assert_close(numpy.negative, {{"x": numpy.ones(2)}}, -numpy.ones(2))
sys.exit(main(["run", "--backend=opencl", "--op=Add"]))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and "need Linux or macOS" in line
