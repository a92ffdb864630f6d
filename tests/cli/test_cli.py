"""The command line: bad input, exit statuses, replay, and the same suites under pytest."""

import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT, kernelproof, write_backend

from kernelproof.cli.main import main

TENSOR = {"dtype": "float32", "shape": [2], "values": [1, 2]}
CASE = {"op": "Add", "inputs": {"a": TENSOR, "b": TENSOR}}
ADD = 'return [inputs["a"] + inputs["b"]]'
SUBTRACT = 'return [inputs["a"] - inputs["b"]]'


@pytest.fixture
def refusal(capsys, tmp_path, monkeypatch):
    """The one line that the command prints, with exit status 2."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        assert main(words) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (["run", "--backend", "opncl"], ["opncl", "opencl"]),
        (["run", "--op", "conv2d"], ["conv2d", "Conv2D"]),
        (["run", "--suite", "op"], ["'op'", "ops"]),
        (["run", "--examples", "0"], ["--examples", "above zero"]),
        (["run", "--backend", "absent.py:Mine"], ["absent.py"]),
        (["run", "--baseline", "absent.toml"], ["absent.toml"]),
        (["setup", "tfjs", "--version", "four"], ["four", "4.22.0"]),
        (["rn"], ["rn", "run"]),
    ],
)
def test_bad_usage_gets_one_line(refusal, words, wanted):
    line = refusal(*words)
    assert all(word in line for word in wanted)


def with_b(**changes):
    return CASE | {"inputs": {"a": TENSOR, "b": TENSOR | changes}}


@pytest.mark.parametrize(
    ("content", "field"),
    [
        ("{not json", "line 1"),
        ([], "must be an object"),
        (CASE | {"op": "Ad"}, "Add"),
        (CASE | {"inputs": {"a": TENSOR}}, "inputs.b"),
        (CASE | {"attrs": {"axis": 1}}, "attrs.axis"),
        (with_b(dtype="float"), "inputs.b.dtype"),
        (with_b(values=[1]), "inputs.b.values"),
        (with_b(values=[1, "two"]), "inputs.b.values[1]"),
        (with_b(shape=[2**20, 2**20]), "inputs.b.shape"),
        (with_b(shape=[3], values=[1, 2, 3]), "broadcast"),
        (CASE | {"expected": [TENSOR]}, "expected"),
        ({"op": "Sum", "inputs": {"x": TENSOR}, "attrs": {"axis": "first"}}, "attrs.axis"),
    ],
)
def test_a_malformed_case_file_gets_its_path_and_field(refusal, tmp_path, content, field):
    (tmp_path / "bad.json").write_text(content if isinstance(content, str) else json.dumps(content))
    line = refusal("replay", "bad.json")
    assert "bad.json" in line
    assert field in line


def test_a_case_file_reads_as_windows_saves_it(tmp_path, capsys):
    path = tmp_path / "cas dû.json"
    path.write_text(json.dumps(CASE, indent=1), encoding="utf-8-sig", newline="\r\n")
    for name, body, status in (("right", ADD, 0), ("wrong", SUBTRACT, 1)):
        backend = write_backend(tmp_path, body, name=name)
        assert main(["replay", str(path), "--backend", backend, "--in-process"]) == status
    assert "expected  [2.0, 4.0]" in capsys.readouterr().out


def test_a_missing_node_gets_the_install_command(tmp_path):
    words = ("run", "--backend", "tfjs-cpu", "--op", "Add")
    ran = kernelproof(tmp_path, *words, env=os.environ | {"PATH": str(tmp_path)})
    ran.assert_refused("tfjs-cpu", "apt-get install nodejs", status=3)


def test_a_run_in_which_nothing_ran_is_no_pass(tmp_path):
    ran = kernelproof(tmp_path, "run", "--backend", write_backend(tmp_path, ADD), "--op", "Cosh")
    ran.assert_refused("nothing ran", status=3)
    assert ran.row("Cosh", suite="ops")["status"] == "missing"


def test_backends_lists_what_is_here_and_the_fix_for_the_rest(tmp_path):
    words = ("--backend", "opencl", "--backend", "tfjs-wasm", "--tfjs", tmp_path)
    listed = json.loads(kernelproof(tmp_path, "backends", "--json", *words).stdout)
    assert listed["opencl"]["available"]
    assert listed["opencl"]["versions"]
    assert "kernelproof setup tfjs" in listed["tfjs-wasm"]["reason"]


def run_pytest(cwd, *words):
    command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


def test_pytest_with_two_workers_finds_what_the_command_does(tmp_path):
    backend = write_backend(tmp_path, SUBTRACT, ops=["Add", "Sub"])
    options = [f"backend={backend}", "suite=ops", "op=Add", "op=Sub", "examples=16"]
    ran = kernelproof(tmp_path, "run", *(f"--{option}" for option in options))
    options.append(f"out={tmp_path / 'by-pytest'}")
    done = run_pytest(ROOT, "-n", "2", "-k", "backend", *(f"--kp-{option}" for option in options))
    assert "1 failed, 1 passed" in done.stdout
    report = json.loads((tmp_path / "by-pytest" / "results.json").read_text())
    assert report["results"] == ran.report["results"]


def test_the_plugin_is_inert_in_other_projects(tmp_path):
    (tmp_path / "test_theirs.py").write_text(
        "import sys\ndef test_it(): assert 'kernelproof.harness' not in sys.modules"
    )
    assert run_pytest(tmp_path).returncode == 0
    assert not (tmp_path / "kernelproof-report").exists()


def test_the_example_backend_passes(tmp_path):
    example = f"{ROOT / 'examples' / 'numpy_backend.py'}:NumpyBackend"
    ran = kernelproof(tmp_path, "run", "--backend", example, "--suite", "ops")
    assert ran.status == 0
    assert sum(row["status"] == "pass" for row in ran.report["results"]) == 5
