"""What each release stored still opens whole, and its user's backend still gets the same rows."""

import json
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from helpers import kernelproof

from kernelproof.core.case import CaseFile
from kernelproof.core.results import Run

RELEASED = Path(__file__).with_name("released")
MINE = ("--backend", "mine.py:Mine")
RUN = ("run", *MINE, "--suite", "ops", "--op", "Add", "--op", "Relu")


@pytest.fixture
def folder(tmp_path):
    """The files of the first release."""
    return shutil.copytree(RELEASED / "9815d11", tmp_path / "project")


@pytest.fixture
def second(tmp_path):
    """The files of the second release. Its README lists the commands that must keep working."""
    return shutil.copytree(RELEASED / "2710fc7", tmp_path / "project")


def holds(whole, part):
    """Whether `whole` has every key and value of `part`, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


@pytest.mark.parametrize(
    "results",
    sorted(RELEASED.glob("*/*/results.json")),
    ids=lambda path: "/".join(path.parts[-3:-1]),
)
def test_results_and_case_files_lose_nothing_when_read(results):
    assert holds(Run.read(results).to_json(), stored := json.loads(results.read_text()))
    assert not holds(Run.read(results).to_json() | {"seed": 1}, stored)
    for case in results.parent.glob("cases/*/*.json"):
        assert holds(CaseFile.read(case).to_json(), json.loads(case.read_text()))


def test_its_backend_gets_the_same_findings(folder):
    ran = kernelproof(folder, *RUN)
    old = json.loads((folder / "report/results.json").read_text())
    assert ran.status == 1
    for now, then in zip(ran.report["results"], old["results"], strict=True):
        findings = [{k: v for k, v in f.items() if k != "count"} for f in then["findings"]]
        assert now["status"] == then["status"] and holds(now["findings"], findings)
    assert kernelproof(folder, "diff", "report", ran.out).status == 0


def test_its_report_merges_with_its_case_files_and_scripts(folder):
    ran = kernelproof(folder, "merge", "report", "--out", "merged")
    (finding,) = ran.row("Relu")["findings"]
    for name in (finding["case"], finding["script"]):
        assert (ran.out / name).read_text() == (folder / "report" / name).read_text()


def test_its_baseline_gates_and_survives_an_update(folder):
    before = (folder / "baseline.toml").read_text()
    ran = kernelproof(folder, *RUN, "--baseline", "baseline.toml")
    assert (ran.status, ran.row("Relu")["status"]) == (0, "known")
    assert kernelproof(folder, *RUN, "--baseline", "baseline.toml", "--update-baseline").status == 0
    old, new = map(tomllib.loads, (before, (folder / "baseline.toml").read_text()))
    (then,), (now,) = old["known"], new["known"]
    assert json.loads(then.pop("witness")) == json.loads((folder / now["witness"]).read_text())
    assert holds(now, then) and now["symptom"] and new["covered"] == old["covered"]
    ran = kernelproof(folder, *RUN, "--baseline", "baseline.toml")
    assert ran.status == 0 and "Baseline:" not in ran.stdout


def test_its_case_file_and_its_script_show_the_fault(folder):
    (case,) = folder.glob("report/cases/*/*.json")
    assert kernelproof(folder, "replay", case, "--backend", "mine.py:Mine").status == 1
    assert kernelproof(folder, "replay", case, "--backend", "opencl").status == 0
    script = [sys.executable, case.with_suffix(".py")]
    done = subprocess.run(script, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "FAULT: wrong values")


def test_its_profile_is_applied(folder):
    selection = ("--backend", "opengl", "--suite", "ops", "--op", "Add", "--examples", "8")
    ran = kernelproof(folder, "run", *selection, "--profile", "phone.toml")
    profile = ran.report["backends"]["opengl"]["details"]["profile"]
    assert (ran.status, profile["name"]) == (0, "old phone")
    assert profile["applied"] == {"max_texture_size": 4096, "half_float": True}


def test_a_baseline_of_format_2_gates_and_survives_an_update(second):
    ops = ("--op", "Add", "--op", "Neg", "--op", "Relu")
    run = ("run", *MINE, *ops, "--baseline", "baseline.toml", "--out", "new")
    before = (second / "baseline.toml").read_text()
    ran = kernelproof(second, *run)
    statuses = [ran.row(op, suite="ops")["status"] for op in ("Add", "Neg", "Relu")]
    assert (ran.status, statuses) == (0, ["pass", "known", "known"])
    assert kernelproof(second, "diff", "report", "new").status == 0
    assert kernelproof(second, *run, "--update-baseline").status == 0
    kept = before.replace("format = 2", "format = 3")
    assert (second / "baseline.toml").read_text().startswith(kept + "\n[[terms]]")


def test_a_baseline_of_format_2_needs_its_record(second):
    (second / "baseline.record.json").unlink()
    ran = kernelproof(second, *RUN, "--examples", "20", "--baseline", "baseline.toml")
    assert ran.status == 1 and "baseline.record.json is missing" in ran.stdout


def test_case_files_witnesses_and_a_script_show_their_faults(second):
    cases = [*second.glob("report/cases/mine/*.json"), *second.glob("baseline.witnesses/*.json")]
    ran = kernelproof(second, "replay", *cases, *MINE, "--out", "replayed")
    assert (ran.status, [row["status"] for row in ran.report["results"]]) == (1, ["fail"] * 4)
    script = [sys.executable, "report/cases/mine/Relu-0d0513cb.py", "mine.py"]
    done = subprocess.run(script, cwd=second, capture_output=True, text=True)
    assert done.returncode == 1 and "FAULT" in done.stdout


def test_a_graph_replays(second):
    assert kernelproof(second, "replay", "graph.json", "--backend", "onnxruntime").status == 0


def test_a_run_merges_with_a_comparison(second):
    assert kernelproof(second, "merge", "report", "compared", "--out", "both").status == 0


def test_a_model_is_checked_under_a_profile(second):
    words = ("model.onnx", *MINE, "--profile", "phone.toml", "--out", "checked")
    assert kernelproof(second, "check", *words).status == 0


def test_a_program_that_follows_the_manual_runs(second):
    done = subprocess.run([sys.executable, "use.py"], cwd=second, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:2]) == (0, "OK"), done.stderr
