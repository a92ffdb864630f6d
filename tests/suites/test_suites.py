"""Whole runs: shards, saved cases, and the suites under a user's own pytest."""

import json
import socket
import subprocess
import sys

import pytest
from helpers import kernelproof, write_backend
from runs import command, wrong_add

SETTINGS = """\
[tool.kernelproof]
backend = "mine.py:Mine"
op = ["Neg", "Abs"]
suite = ["contract", "ops", "regressions"]
examples = 12
cases = "saved"
"""
NEG = {"op": "Neg", "inputs": {"x": {"dtype": "float32", "shape": [1], "values": [2]}}}


@pytest.fixture
def project(tmp_path):
    """Its backend's Neg is wrong."""
    write_backend(tmp_path, "return [np.abs(inputs['x'])]", ops=("Abs", "Neg"))
    (tmp_path / "pyproject.toml").write_text(SETTINGS)
    (tmp_path / "saved/deep").mkdir(parents=True)
    (tmp_path / "saved/deep/neg.json").write_text(json.dumps(NEG))
    (tmp_path / "saved/add.json").write_text(json.dumps(wrong_add().witness.to_json()))
    return tmp_path


def run_pytest(folder, *arguments):
    words = [sys.executable, "-m", "pytest", "--pyargs", "kernelproof.suites", "-q", *arguments]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def contents(folder):
    files = (folder / "results.json", *(folder / "cases").rglob("*.*"))
    return {file.relative_to(folder): file.read_text() for file in files}


def test_merged_shards_equal_one_whole_run(project, capsys):
    whole = kernelproof(project, "run", "--out", "whole")
    assert whole.row("saved/deep/neg.json")["status"] == "fail"
    assert whole.row("corpus/tfjs/abs-large-int32.json")["status"] == "pass"
    assert "add.json" not in json.dumps(whole.report)  # --op filters saved cases too
    shards = [kernelproof(project, "run", "--shard", f"{i}/2", "--out", i) for i in (1, 2)]
    assert all(0 < len(s.report["results"]) < len(whole.report["results"]) for s in shards)
    status, _, _ = command(capsys, "merge", *(s.out for s in shards), "--out", project / "merged")
    assert status == whole.status == 1
    assert contents(project / "merged") == contents(whole.out)


def test_a_bad_saved_case_gets_one_line(project):
    (project / "saved/bad.json").write_text(json.dumps(NEG | {"op": "Nge"}))
    kernelproof(project, "run").assert_refused("saved/bad.json", "unknown op 'Nge'")


def test_pytest_has_no_placeholders_and_honours_the_baseline(project):
    entry = {"backend": "mine", "op": "Neg", "kind": "value", "witness": json.dumps(NEG)}
    lines = [f"{key} = {json.dumps(value)}" for key, value in entry.items()]
    (project / "known.toml").write_text("\n".join(["format = 1", "[[known]]", *lines]))
    done = run_pytest(project, "--kp-suite=ops", "--kp-baseline=known.toml")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-1].startswith("1 passed, 1 xfailed in")


def test_pytest_fails_when_nothing_ran(project):
    done = run_pytest(project, "--kp-suite=ops", "--kp-op=Exp")
    assert done.returncode == pytest.ExitCode.NO_TESTS_COLLECTED and "nothing ran" in done.stdout


def test_results_arrive_whole_from_a_remote_worker(project, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    serve = [sys.executable, "-u", "-m", "execnet.script.socketserver", address]
    home = tmp_path_factory.mktemp("controller")  # it has neither the backend nor the settings
    with subprocess.Popen(serve, cwd=project, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            done = run_pytest(home, "--dist=loadgroup", f"--tx=socket={address}")
        finally:
            server.kill()
    assert done.returncode == 1, done.stdout
    results = json.loads((home / "kernelproof-report/results.json").read_text())["results"]
    (finding,) = next(row for row in results if row["subject"].endswith("neg.json"))["findings"]
    case = json.loads((home / "kernelproof-report" / finding["case"]).read_text())
    assert (case["inputs"], case["got"][0]["values"]) == (NEG["inputs"], [2])


def test_pytest_refuses_a_folder_with_the_users_files_before_any_test(project):
    (project / "site").mkdir()
    (own := project / "site/index.html").write_text("my own")
    done = run_pytest(project, "--kp-out=site")
    assert done.returncode == 2 and "index.html: not written" in done.stdout
    assert "passed" not in done.stdout and list(own.parent.iterdir()) == [own]
