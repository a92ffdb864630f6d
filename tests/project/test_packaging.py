"""The wheel holds everything, claims one name, and works from a clean environment."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from helpers import ROOT, tfjs

FOLDERS = ("backends", "reference", "reports", "src", "suites")
UV = [sys.executable, "-m", "uv", "-q"]


def run(*words, cwd):
    done = subprocess.run([str(word) for word in words], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy without build leftovers, which could hide a missing file."""
    copy = tmp_path_factory.mktemp("source")
    for name in FOLDERS:
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *words, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--wheel", "--python", sys.executable, "--out-dir", out, cwd=source)
    (built,) = out.glob("*.whl")
    return built


@pytest.mark.xdist_group("packaging")
def test_the_wheel_holds_every_file_under_one_name(source, wheel):
    tracked = run("git", "ls-files", *FOLDERS, cwd=source).splitlines()
    wanted = {f"kernelproof/{path.removeprefix('src/')}" for path in tracked}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if "dist-info" not in name} == wanted


@pytest.mark.xdist_group("packaging")
def test_a_third_party_runs_the_suites_on_its_own_backend_and_op(wheel, tmp_path):
    project = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "acme")
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env/bin/python", wheel, project, cwd=tmp_path)
    run(tmp_path / "env/bin/pytest", "--pyargs", "kernelproof.suites", cwd=project)
    report = json.loads((project / "kernelproof-report" / "results.json").read_text())
    rows = {
        (r["backend"], r["subject"], r["status"]) for r in report["results"] if r["suite"] == "ops"
    }
    assert rows == {("acme", "Relu", "pass"), ("acme", "acme.Swish", "pass")}


@pytest.mark.xdist_group("packaging")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_from_a_clean_environment(source, wheel, tmp_path, origin):
    requirement = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    run(*UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(*UV, "pip", "install", "--python", "env/bin/python", requirement, cwd=tmp_path)
    backends = ["--backend", "opencl", "--backend", "opengl", "--backend", "tfjs-cpu"]
    options = ["--tfjs", tfjs(), "--suite", "ops", "--op", "Add", "--examples", "8"]
    printed = run(tmp_path / "env/bin/kernelproof", "run", *backends, *options, cwd=tmp_path)
    assert "Add pass pass pass" in " ".join(printed.split())
