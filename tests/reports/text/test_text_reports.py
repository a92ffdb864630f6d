import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from runs import HOSTILE, row, run_of, wrong_add

from kernelproof.core.errors import Exit, UsageError
from kernelproof.core.results import BackendInfo, Finding, Run
from kernelproof.reports.folder import check_writable, write_report
from kernelproof.reports.text.junit import render_junit
from kernelproof.reports.text.markdown import render_markdown
from kernelproof.reports.text.terminal import render_run


def rounding(ops):
    return [row(op, Finding("value", op, f"{op} rounds", traits=("large-int",))) for op in ops]


def test_a_fault_of_many_ops_is_told_once():
    wide = run_of(*rounding(["Abs", "Neg", "Tile", "Slice"]), row("Add", wrong_add()))
    text = render_run(wide, None)
    assert text.count(" rounds") == 1
    assert "4 ops fail for integers above 2^24 (large-int): Abs, Neg, Slice, Tile" in text
    assert "2 new faults in " in render_markdown(wide)
    assert render_run(run_of(*rounding(["Abs", "Neg"])), None).count(" rounds") == 2


def test_a_saved_case_joins_the_finding_that_explains_it():
    def saved(name, *traits):
        return row(name, wrong_add(traits=traits), suite="regressions")

    generated = row("Add", wrong_add(traits=("nan",)))
    text = render_run(
        run_of(generated, saved("same.json", "nan", "zero"), saved("other.json")), None
    )
    assert "also in   same.json\n" in text
    assert "mine  other.json  wrong value" in text


@pytest.mark.parametrize("status", ["blocked", "unavailable"])
def test_a_backend_that_did_not_run_is_told_once(tmp_path, status):
    run = run_of(*(row(f"Op{i}", status=status, message="the cause") for i in range(20)))
    write_report(run, tmp_path)
    texts = [
        render_run(run, None),
        *((tmp_path / f).read_text() for f in ("summary.md", "junit.xml")),
    ]
    texts.append((tmp_path / "index.html").read_text().partition('<script id="data"')[0])
    assert [text.count("the cause") for text in texts] == [1] * 4
    assert ElementTree.fromstring(texts[2]).get("errors") == "1"


def test_junit_counts_each_outcome():
    run = run_of(
        row("Abs"),
        row("Add", wrong_add()),
        row("Mul", wrong_add(known=True, reason="upstream")),
        row("Neg", status="missing"),
        row("Sub", status="harness-error", message="ours"),
    )
    root = ElementTree.fromstring(render_junit(run, Path()))
    assert [root.get(key) for key in ("tests", "failures", "errors", "skipped")] == list("5112")
    assert "[7.0]" in root.find(".//testcase[@name='Add']/failure").text
    known = root.find(".//testcase[@name='Mul']/skipped").get("message")
    assert known == "known: wrong value (baseline: upstream)"


def test_hostile_text_stays_text(tmp_path):
    finding = wrong_add(message=HOSTILE, node=HOSTILE, traits=(HOSTILE,))
    fixed = row(HOSTILE, replace(finding, known=True), backend=HOSTILE, fixed=(finding,))
    run = run_of(row(HOSTILE, finding, backend=f"../{HOSTILE}"), fixed, device=HOSTILE)
    run = write_report(run, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert render_run(run, tmp_path).replace("\n", "").isprintable()
    failure = ElementTree.parse(tmp_path / "out/junit.xml").find(".//failure")
    assert failure.get("message").startswith("</script><img")
    for line in (tmp_path / "out/summary.md").read_text().splitlines():
        outside_code = "".join(line.split("``")[::2])
        assert "<" not in outside_code and "@" not in outside_code
        assert line.count("|") - line.count("\\|") == outside_code.count("|")


def test_markdown_fits_a_pull_request_comment():
    rows = [row(f"Op{i}", Finding("value", f"Op{i}", f"{i} " * 300)) for i in range(600)]
    text = render_markdown(run_of(*rows))
    assert len(text) < 65_536 and "560 more" in text


def test_the_contract_alone_counts_only_when_it_was_asked_for():
    rows = (row("interface", suite="contract"), row("Add", status="missing"))
    assert run_of(*rows).exit_status is Exit.UNAVAILABLE
    assert run_of(rows[0], settings={"suites": ["contract"]}).exit_status is Exit.OK
    assert run_of(*rows, row("Abs")).exit_status is Exit.OK


def test_an_empty_shard_passes_unless_no_backend_is_here():
    shard = Run(settings={"shard": "2/2"})
    assert shard.exit_status is Exit.OK
    assert replace(shard, backends={"mine": BackendInfo(False)}).exit_status is Exit.UNAVAILABLE


def test_results_are_strict_json(tmp_path):
    details = {"nodes": [{"worst": float("inf")}]}
    write_report(run_of(row("net", suite="models", details=details)), tmp_path)
    data = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert data["results"][0]["details"] == {"nodes": [{"worst": "inf"}]}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format": 1', '"format": 2', "upgrade kernelproof"),
        ('"format": 1', '"format": 1.0', r"format: must be a whole number such as 1, not 1\.0"),
        ('"results": [', '"results": [[', "not valid JSON at line"),
        ('"results"', '"other"', "results: must be a list"),
        ('"cases":10', '"cases":"ten"', r"results\[0\]\.cases: must be a whole number"),
        ('"status":"fail"', '"status":"bad"', "status: must be one of pass"),
        ('"message":"wrong value"', '"message":[]', "message: must be a string"),
    ],
)
def test_damaged_results_are_named_and_kept(tmp_path, old, new, cause):
    write_report(run_of(row("Add", wrong_add())), tmp_path)
    file = tmp_path / "results.json"
    file.write_text(damaged := file.read_text().replace(old, new))
    for attempt in (check_writable, lambda out: write_report(Run(), out)):
        with pytest.raises(UsageError, match=cause):
            attempt(tmp_path)
    assert file.read_text() == damaged
