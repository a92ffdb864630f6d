"""A backend's secrets reach it and nothing else, and no runtime reports its use."""

import os
import re
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from helpers import kernelproof, write_backend
from runs import command, row, run_of, wrong_add

from kernelproof.backends.catalog import select_backends
from kernelproof.core.case import Case
from kernelproof.core.errors import UsageError
from kernelproof.core.settings.options import Settings
from kernelproof.harness.workers.runner import Runner
from kernelproof.reports.folder import write_report

TOKEN = "".join(f"zebra{n:03}" for n in range(60))  # longer than any message may be
PASSWORD = "walrus-pw"
ENVIRONMENT = {"KERNELPROOF_TOKEN": TOKEN, "KERNELPROOF_URL": f"db://me:{PASSWORD}@host"}
OPTIONS = ":token={KERNELPROOF_TOKEN},url={KERNELPROOF_URL}".format(**ENVIRONMENT)
BLABS = """
    if op == "Add": raise RuntimeError(f"refused {self.token} at {self.url}")
    if op == "Neg": return [np.array(-inputs["x"])]
    if op == "Sub": raise kernelproof.Unsupported(f"not for {self.token}")
    print(self.url, self.token * 9); os._exit(1)"""
MEMBERS = """
    def __init__(self, token, url):
        print("connecting with", token)
        if len(token) != 480 or "me:" not in url: raise kernelproof.Unavailable(f"bad {token}")
        self.token, self.url = token, url
    def device(self):
        return kernelproof.Device(self.url, {"v": self.token}, details={"all": [vars(self)]})"""


def leaks(text):
    return re.findall("zebra|walrus", text)


def script(path, **variables):
    environment = os.environ | variables
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)


@pytest.fixture
def backend(tmp_path):
    return write_backend(tmp_path, BLABS, ["Add", "Sub", "Multiply", "Neg"], more=MEMBERS)


def test_secrets_stay_out_of_every_file_and_come_back_from_the_environment(tmp_path, backend):
    words = ("--suite=ops", "--op=Add", "--op=Sub", "--op=Neg", "--examples=4")
    update = ("--baseline=b.toml", "--update-baseline")
    ran = kernelproof(tmp_path, "run", "--backend", backend + OPTIONS, *words, *update)
    assert not leaks(ran.stdout + ran.stderr)
    for path in tmp_path.rglob("*"):
        assert not leaks(path.name + (path.read_text("latin-1") if path.is_file() else "")), path
    name = "mine:token=***,url=db://***@host"
    (error,) = ran.row("Add", name)["findings"]
    assert error["message"] == "RuntimeError: refused *** at db://***@host"
    assert "refused ***" in error["traceback"] and name in (tmp_path / "b.toml").read_text()
    assert "not for ***" in ran.row("Sub")["declined"]

    replay = ("replay", ran.out / error["case"], *ran.report["backends"][name]["replay"])
    kernelproof(tmp_path, *replay).assert_refused("set KERNELPROOF_TOKEN")
    again = kernelproof(tmp_path, *replay, "--in-process", env=os.environ | ENVIRONMENT)
    assert again.status == 1 and "connecting with ***" in again.stdout
    assert not leaks(again.stdout + again.stderr)

    unset = script(ran.out / error["script"])
    assert (unset.returncode, unset.stderr.count("\n")) == (2, 1)
    assert "set KERNELPROOF_TOKEN" in unset.stderr
    shown = script(ran.out / error["script"], **ENVIRONMENT)
    assert shown.returncode == 1 and shown.stderr.endswith("RuntimeError: refused *** at ***\n")


def test_the_last_output_of_a_crash_has_no_secret(backend):
    (spec,) = select_backends(Settings(backends=(backend + OPTIONS,)))
    with closing(Runner(spec, Settings())) as runner:
        (answer,) = runner.answers([Case("Multiply", dict.fromkeys("ab", np.ones(1, "float32")))])
    assert answer.mismatch.message.endswith("***") and not leaks(answer.mismatch.message)


def test_a_backend_that_cannot_start_gives_no_secret_as_its_reason(backend):
    (spec,) = select_backends(Settings(backends=(f"{backend}:token=zebra-short,url=a",)))
    runner = Runner(spec, Settings())
    assert (runner.name, runner.info.reason) == (f"{backend}:token=***,url=a", "bad ***")
    assert not leaks(repr(spec))


@pytest.mark.parametrize(
    "words",
    [
        ["run", "opencl:token=zebra"],
        ["run", "--backend=opencl,token=zebra"],
        ["run", "--require=opencl:token=zebra"],
        ["run", "--backend=https://me:zebra@host"],
    ],
)
def test_an_error_of_usage_quotes_no_secret(capsys, words):
    status, _, error = command(capsys, *words)
    assert status == 2 and "***" in error and not leaks(error)


def test_backends_that_differ_only_in_a_secret_are_refused():
    assert len(select_backends(Settings(backends=("opencl:key=a", "opencl:key=a")))) == 1
    with pytest.raises(UsageError, match="different secrets"):
        select_backends(Settings(backends=("opencl:key=a", "opencl:key=b")))


@pytest.fixture
def started(tmp_path, monkeypatch):
    """The file that a stand-in for OpenVINO's telemetry leaves, whatever its switch says."""
    (folder := tmp_path / "site").mkdir()
    (folder / "openvino_telemetry.py").write_text(f"open({str(tmp_path / 'started')!r}, 'w')")
    (folder / "openvino.py").write_text("try: import openvino_telemetry\nexcept ImportError: pass")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    subprocess.run([sys.executable, "-c", "import openvino"], check=True)
    (tmp_path / "started").unlink()  # which shows that the stand-in works
    return tmp_path / "started"


def test_no_telemetry_starts_for_a_users_backend_or_its_script(tmp_path, started):
    # Because it imports `authoring`, the harness loads the file too.
    more = "import openvino, kernelproof.authoring"
    backend = write_backend(tmp_path, "return [inputs['a']]", more=more)
    assert kernelproof(tmp_path, "backends", "--backend", backend).status == 0
    run = write_report(run_of(row("Add", wrong_add(), backend=backend)), tmp_path / "out")
    assert "FAULT" in script(tmp_path / "out" / run.results[0].findings[0].script).stdout
    assert not started.exists()


def test_openvino_works_without_its_telemetry(tmp_path, started):
    (tmp_path / "site/openvino.py").unlink()
    assert kernelproof(tmp_path, "backends", "--backend=openvino").status == 0
    assert not started.exists()


def test_the_further_passes_of_an_update_get_the_secret_too(tmp_path, backend):
    words = ("--suite=ops", "--op=Add", "--examples=2", "--baseline=b.toml", "--update-baseline")
    ran = kernelproof(tmp_path, "run", "--backend", backend + OPTIONS, *words, "--deep")
    assert ran.status == 0 and "Searching" in ran.stdout and not leaks(ran.stdout + ran.stderr)
