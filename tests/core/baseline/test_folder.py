"""A folder of baselines has a file for each backend, and a run reads only those that it needs."""

import shutil

import pytest
from helpers import kernelproof, write_backend

WRONG_ADD = 'return [inputs["a"] + inputs["b"] + 1]'
RUN = ("run", "--suite=ops", "--op=Add", "--examples=20", "--baseline=baselines")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name in ("one", "two", "three"):
        write_backend(folder, WRONG_ADD, name=name)
    backends = ("--backend=one.py:Mine", "--backend=two.py:Mine")
    assert kernelproof(folder, *RUN, *backends, "--update-baseline").status == 0
    return folder


@pytest.fixture
def project(written, tmp_path):
    return shutil.copytree(written, tmp_path / "project")


def files_of(project, name):
    paths = (project / "baselines").rglob("*")
    return {p: p.read_bytes() for p in paths if p.is_file() and f"baselines/{name}." in str(p)}


pytestmark = pytest.mark.xdist_group("baseline folder")


def test_each_backend_gets_its_own_files_and_they_gate_it(project):
    names = {path.name for path in (project / "baselines").glob("[!.]*")}
    assert names == {
        f"{b}.{end}" for b in ("one", "two") for end in ("toml", "record.json", "witnesses")
    }
    assert "two" not in (project / "baselines/one.toml").read_text().split('"')
    ran = kernelproof(project, *RUN, "--backend=one.py:Mine")
    assert (ran.status, ran.row("Add")["status"]) == (0, "known")
    write_backend(project, WRONG_ADD.replace("+ 1", "+ 1e6"), name="one")
    assert kernelproof(project, *RUN, "--backend=one.py:Mine").status == 1


def test_another_backends_file_is_neither_read_nor_written(project):
    (project / "baselines/two.toml").write_text("not [ TOML")
    before = files_of(project, "two")
    assert kernelproof(project, *RUN, "--backend=one.py:Mine").status == 0
    assert kernelproof(project, *RUN, "--backend=one.py:Mine", "--update-baseline").status == 0
    for update in ((), ("--update-baseline",)):
        kernelproof(project, *RUN, "--backend=two.py:Mine", *update).assert_refused("two.toml")
    assert files_of(project, "two") == before


def test_a_backend_with_no_file_fails_until_an_update_writes_one(project):
    write_backend(project, WRONG_ADD.replace(" + 1", ""), name="three")
    ran = kernelproof(project, *RUN, "--backend=three.py:Mine")
    assert ran.status == 1 and "Baseline: not met:" in ran.stdout
    assert kernelproof(project, *RUN, "--backend=three.py:Mine", "--update-baseline").status == 0
    assert kernelproof(project, *RUN, "--backend=three.py:Mine").status == 0


def test_one_backends_file_serves_alone(project):
    ran = kernelproof(project, *RUN, "--backend=two.py:Mine", "--baseline=baselines/two.toml")
    assert (ran.status, ran.row("Add")["status"]) == (0, "known")


def test_a_folder_with_no_baseline_is_refused(project):
    (project / "empty").mkdir()
    for path in ("empty", "absent"):
        ran = kernelproof(project, *RUN, "--backend=one.py:Mine", "--baseline", path)
        ran.assert_refused(path, "--update-baseline")


def test_an_update_keeps_a_record_of_a_newer_format(project):
    (project / "baselines/one.record.json").write_text('{"format": 99, "rows": []}')
    before = files_of(project, "one")
    ran = kernelproof(project, *RUN, "--backend=one.py:Mine", "--update-baseline")
    assert ran.status == 2 and "one.record.json" in ran.stderr
    assert files_of(project, "one") == before
