"""A report replaces only what a report wrote."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import ROOT
from runs import command, row, run_of, write_page_files, wrong_add

from kernelproof.core.errors import UsageError
from kernelproof.reports.folder import check_writable, write_report
from kernelproof.reports.ledger import LEDGER

VIEWS = ("index.html", "summary.md", "junit.xml")
FAILED = run_of(row("Add", wrong_add(), backend="opencl"))
PASSED = run_of(row("Add", backend="opencl"))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", [*VIEWS, "results.json", "cases", LEDGER])
def test_a_file_of_the_users_is_refused(tmp_path, name):
    (tmp_path / name).write_text("my own")
    with pytest.raises(UsageError, match=rf"{name}: .*pass another --out"):
        check_writable(tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"my own"}
    with pytest.raises(UsageError, match=name):
        write_report(FAILED, tmp_path)
    assert (tmp_path / name).read_text() == "my own"


@pytest.mark.parametrize(
    "words",
    [
        ("run", "--backend=opencl", "--op=Add"),
        ("check", "built-in:detector", "--backend=opencl"),
        ("compare", "built-in:detector", "built-in:detector"),
        ("replay", ROOT / "suites/corpus/tfjs/maximum-nan.json", "--backend=opencl"),
        ("merge", "absent"),
    ],
    ids=lambda words: words[0],
)
def test_every_command_refuses_before_its_work(tmp_path, capsys, words):
    (tmp_path / "index.html").write_text("my own")
    status, out, error = command(capsys, *words, "--out", tmp_path)
    assert (status, out, error.count("\n")) == (2, "", 1) and "index.html: not written" in error
    assert contents(tmp_path) == {tmp_path / "index.html": b"my own"}


@pytest.mark.parametrize("name", VIEWS)
def test_a_report_that_was_edited_is_the_users(tmp_path, name):
    write_report(FAILED, tmp_path)
    write_report(PASSED, tmp_path)
    with (tmp_path / name).open("a") as file:
        file.write("my remark")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=f"{name}: .*changed since"):
        write_report(FAILED, tmp_path)
    assert contents(tmp_path) == before


def test_an_edited_script_stays_and_the_new_one_goes_beside_it(tmp_path):
    def script():
        return tmp_path / write_report(FAILED, tmp_path).results[0].findings[0].script

    first = script()
    assert script() == first
    text = first.read_text()
    first.write_text("my experiment")
    second = script()
    assert (first.read_text(), second.read_text()) == ("my experiment", text)
    assert script() == second and second.with_suffix(".json").is_file()


def test_a_report_and_a_page_keep_off_each_other(tmp_path):
    write_page_files(page := tmp_path / "page", {"index.html": b"a page"})
    write_report(FAILED, report := tmp_path / "report")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="written by kernelproof page"):
        check_writable(page)
    with pytest.raises(UsageError, match="as a report"):
        write_page_files(report, {"index.html": b"a page"})
    assert contents(tmp_path) == before


def test_a_report_with_no_ledger_is_replaced(tmp_path):
    write_report(FAILED, tmp_path)
    (tmp_path / LEDGER).unlink()
    (script := next(tmp_path.rglob("*.py"))).write_text("as an earlier release wrote it")
    write_report(FAILED, tmp_path)
    assert "FAULT" in script.read_text()
    (tmp_path / LEDGER).unlink()
    write_report(PASSED, tmp_path)
    assert "no new failures" in (tmp_path / "summary.md").read_text()


@pytest.mark.parametrize("report", sorted(ROOT.glob("tests/api/released/*/report")))
def test_the_report_of_an_earlier_release_is_replaced(tmp_path, report):
    write_report(PASSED, out := shutil.copytree(report, tmp_path / "out"))
    assert list(json.loads((out / "results.json").read_text())["backends"]) == ["opencl"]


def test_the_results_from_a_device_are_no_report(tmp_path, capsys):
    sent = json.dumps({"format": 1, "backends": {}, "results": []}, indent=1)
    (file := tmp_path / "results.json").write_text(sent)
    assert command(capsys, "merge", file, "--out", tmp_path)[0] == 2 and file.read_text() == sent


def test_runs_that_end_together_leave_a_folder_that_can_be_replaced(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda run: write_report(run, tmp_path), [FAILED, PASSED] * 3))
    assert write_report(PASSED, tmp_path) == PASSED
