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

RELEASES = sorted(path for path in Path(__file__).with_name("released").iterdir() if path.is_dir())
RUN = ("run", "--backend", "mine.py:Mine", "--suite", "ops", "--op", "Add", "--op", "Relu")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "project")


def holds(whole, part):
    """Whether `whole` has every key and value of `part`, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_results_and_case_files_lose_nothing_when_read(folder):
    results = folder / "report/results.json"
    assert holds(Run.read(results).to_json(), stored := json.loads(results.read_text()))
    assert not holds(Run.read(results).to_json() | {"seed": 1}, stored)
    (case,) = folder.glob("report/cases/*/*.json")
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
