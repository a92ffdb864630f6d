"""Ops that a user declares beside a backend or in conftest.py, and a backend's traceback."""

import subprocess
import sys
from pathlib import Path

import pytest
from helpers import kernelproof, write_backend

FORMULA = """\
import numpy as np
from kernelproof.authoring import op

@op("acme.Scale", shapes={"x": "rows width", "gain": "width"})
def scale(x, gain):
    return np.exp(x) * gain
"""
STRATEGY = """\
import numpy as np
from kernelproof import authoring

def calls(draw):
    shape = draw.shape(1)
    return authoring.Call({"x": draw.tensor(shape), "gain": draw.tensor(shape[-1:])})

@authoring.op("acme.Scale", calls)
def scale(x, gain):
    return np.exp(x) * gain
"""
RIGHT = "return [(np.exp(inputs['x'].astype('d')) * inputs['gain']).astype('f')]"
WRONG = "return [np.exp(inputs['x']) * inputs['gain'].astype('e')]"
RUN = ("run", "--op", "acme.Scale", "--examples", 40, "--backend")


def backend_after(folder, declaration, body):
    argument = write_backend(folder, body, ops=["acme.Scale"])
    path = Path(argument.rpartition(":")[0])
    path.write_text(declaration + path.read_text())
    return argument


def run_pytest(folder, *arguments):
    words = [sys.executable, "-m", "pytest", "-q", *arguments]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("declaration", [FORMULA, STRATEGY])
def test_an_op_in_the_backends_file_is_tested_and_replayed(tmp_path, declaration):
    ran = kernelproof(tmp_path, *RUN, backend_after(tmp_path, declaration, RIGHT))
    assert ran.status == 0 and ran.row("acme.Scale", suite="ops")["status"] == "pass"
    ran = kernelproof(tmp_path, *RUN, backend := backend_after(tmp_path, declaration, WRONG))
    case = ran.out / ran.row("acme.Scale", suite="ops")["findings"][0]["case"]
    replayed = kernelproof(tmp_path, "replay", case, "--backend", backend, "--in-process")
    assert (ran.status, replayed.status) == (1, 1) and "wrong value" in replayed.stdout


@pytest.mark.parametrize("argument", ["acme/mine.py:Mine", "acme.mine:Mine"])
def test_a_backend_whose_sibling_has_the_ops_stays_in_its_worker(tmp_path, monkeypatch, argument):
    (package := tmp_path / "acme").mkdir()
    (package / "its_ops.py").write_text(FORMULA)
    imports = "import its_ops" if "/" in argument else "from . import its_ops"
    guard = "import os\nassert 'KERNELPROOF_WORKER' in os.environ\n"
    backend_after(package, f"{imports}\n{guard}", RIGHT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ran = kernelproof(tmp_path, *RUN, argument, "--suite", "ops")
    assert ran.row("acme.Scale")["status"] == "pass"


@pytest.mark.parametrize("declaration", [FORMULA, STRATEGY])
def test_a_formula_without_a_bound_is_refused(tmp_path, declaration):
    backend = backend_after(tmp_path, declaration.replace("np.exp", "np.cbrt"), RIGHT)
    kernelproof(tmp_path, *RUN, backend).assert_refused("mine.py", "numpy.cbrt")


def test_such_a_formula_may_be_declared_exact(tmp_path):
    exact = STRATEGY.replace("np.exp", "np.cbrt").replace(", calls)", ', calls, bound="exact")')
    same = "return [np.cbrt(inputs['x']) * inputs['gain']]"
    for body, status in ((same, 0), (RIGHT, 1)):
        assert kernelproof(tmp_path, *RUN, backend_after(tmp_path, exact, body)).status == status


def test_plain_pytest_finds_the_suites_and_conftests_op_and_shows_a_failure_once(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CI", "true")  # where pytest repeats whole messages in its summary
    write_backend(tmp_path, WRONG, ops=["acme.Scale"])
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/conftest.py").write_text(FORMULA)
    (tmp_path / "tests/test_own.py").write_text("def test_own():\n    assert True\n")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.pytest.ini_options]\naddopts = "--pyargs"\n'
        'testpaths = ["tests", "kernelproof.suites"]\n'
        '[tool.kernelproof]\nbackend = "mine.py:Mine"\nop = "acme.*"\n'
        'suite = "ops"\nexamples = 30\n'
    )
    done = run_pytest(tmp_path, "-k", "backend")
    assert "1 failed, 1 deselected" in done.stdout
    ran = kernelproof(tmp_path, "run")
    findings = ran.row("acme.Scale")["findings"]
    assert done.stdout.count("  expected  ") == done.stdout.count("  replay  ") == len(findings)


def test_a_backends_exception_keeps_its_traceback(tmp_path):
    backend = write_backend(
        tmp_path, "return self.add()", more="def add(self):\n    return {}['<b>']"
    )
    ran = kernelproof(
        tmp_path, "run", "--backend", backend, "--op=Add", "--suite=ops", "--examples=8"
    )
    (finding, *_) = ran.row("Add")["findings"]
    frames = [line.split()[-1] for line in finding["traceback"].splitlines() if "File" in line]
    assert frames == ["run", "add"]
    replayed = kernelproof(
        tmp_path, "replay", ran.out / finding["case"], "--backend", backend, "--in-process"
    )
    for text in (ran.stdout, replayed.stdout, (ran.out / "junit.xml").read_text()):
        assert ", in add" in text
    page = (ran.out / "index.html").read_text()
    assert ", in add" in page and "'<b>'" not in page
