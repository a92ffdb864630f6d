import json
from dataclasses import replace
from itertools import permutations

import pytest
from runs import command, row, run_of, wrong_add

from kernelproof.core.results import Finding
from kernelproof.reports.diff import changes_between
from kernelproof.reports.folder import write_report
from kernelproof.reports.merge import merge

NAN, EMPTY = wrong_add(traits=("nan",)), wrong_add(traits=("empty",))
LOST = Finding("missing", "Add", "the baseline has this op")
PARTIAL = row("Add", traits=("nan",), declined={"no int32": 4})


@pytest.mark.parametrize(
    ("old", "new", "sorts", "regression"),
    [
        (row("Add"), row("Add"), [], False),
        (row("Add"), row("Add", NAN), ["newly failing"], True),
        (row("Add", NAN), row("Add"), ["fixed"], False),
        (row("Add", NAN), row("Add", replace(NAN, known=True)), [], False),
        (row("Add", NAN), row("Add", wrong_add(traits=("nan", "rank>=2"))), [], False),
        (row("Add", NAN), row("Add", EMPTY), ["newly failing", "fixed"], True),
        (row("Add", NAN), row("Add", status="missing"), ["newly missing"], True),
        (
            row("Add", wrong_add(traits=("nan", "rank>=2"))),
            row("Add", NAN),
            ["newly failing"],
            True,
        ),
        (row("Add"), replace(row("Add", LOST), cases=0), ["newly missing"], True),
        (row("Add"), row("Add", status="blocked"), ["newly missing"], True),
        (row("Add"), row("Abs"), ["newly missing", "newly covered"], True),
        (row("Add", traits=("nan", "input=int32")), PARTIAL, ["newly missing"], True),
        (row("Add", status="missing"), row("Add"), ["newly covered"], False),
        (row("Add", status="missing"), row("Add", NAN), ["newly failing", "newly covered"], True),
    ],
)
def test_changes(old, new, sorts, regression):
    changes = changes_between(run_of(old), run_of(new))
    assert [change.sort for change in changes] == sorts
    assert any(change.regression for change in changes) == regression


def test_it_does_not_matter_which_suite_found_a_fault():
    saved = row("nan.json", suite="regressions")
    old = run_of(row("Add"), saved.charged_with([NAN]))
    new = run_of(row("Add", NAN), saved.charged_with([NAN]))
    assert not changes_between(old, new) and not changes_between(new, old)


def test_diff_names_both_versions(tmp_path, capsys):
    write_report(run_of(row("Add", NAN), version="3.20"), old := tmp_path / "old")
    write_report(run_of(row("Add"), version="4.22"), new := tmp_path / "new")
    status, out, _ = command(capsys, "diff", old, new / "results.json")
    assert status == 0 and "3.20" in out and "4.22" in out and "fixed (1)\n  mine  Add" in out
    status, out, _ = command(capsys, "diff", "--json", new, old)
    assert status == 1 and json.loads(out)[0]["sort"] == "newly failing"
    status, _, error = command(capsys, "diff", old, tmp_path)
    assert status == 2 and "cannot read" in error


def test_diff_names_a_lost_op_once(tmp_path, capsys):
    for status in ("pass", "missing"):
        rows = (row("Add", suite=suite, status=status) for suite in ("ops", "warmup"))
        write_report(run_of(*rows), tmp_path / status)
    _, out, _ = command(capsys, "diff", tmp_path / "pass", tmp_path / "missing")
    assert "  mine  Add  now missing" in out


def shard(name, subject="Add", backend="mine", **fields):
    return run_of(row(subject, backend=backend), settings={"shard": name}, **fields)


def merged(tmp_path, capsys, *runs):
    folders = [tmp_path / str(index) for index in range(len(runs))]
    for run, folder in zip(runs, folders, strict=True):
        write_report(run, folder)
    return command(capsys, "merge", *folders, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (shard("3/3"), "missing shard 2/2"),
        (shard("1/2"), "both shard 1/2"),
        (shard("2/2", seed=1), "share their seed"),
        (shard("2/2", complete=False), "did not finish"),
        (shard("2/2", version="2.0"), "differs from another shard"),
    ],
)
def test_shards_that_make_no_whole_run_are_refused(tmp_path, capsys, second, cause):
    status, _, error = merged(tmp_path, capsys, shard("1/2"), second)
    assert status == 2 and cause in error and error.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_an_unfinished_run_is_refused(tmp_path, capsys):
    whole, part = run_of(row("Add")), run_of(row("Abs"), complete=False)
    assert merged(tmp_path, capsys, whole)[0] == 0
    for runs in ([part], [whole, part]):
        status, _, error = merged(tmp_path, capsys, *runs)
        assert status == 2 and error.endswith("the run did not finish; run it again\n")


def of_models(backend, *models, suite="warmup", **fields):
    rows = (row(path, suite=suite, backend=backend, details={"digest": d}) for path, d in models)
    return run_of(*rows, **fields)


def test_a_matrix_of_backends_and_shards(tmp_path, capsys):
    runs = [shard(f"{i}/2", f"Op{i}", backend) for i in (1, 2) for backend in "ab"]
    assert merged(tmp_path, capsys, *runs)[0] == 0
    assert len(json.loads((tmp_path / "out/results.json").read_text())["results"]) == 4
    assert merged(tmp_path, capsys, *runs[:3])[0] == 2


def test_a_results_file_from_a_device(tmp_path, capsys):
    (tmp_path / "secret.json").write_text(json.dumps(wrong_add().witness.to_json()))
    findings = [{"kind": "timeout", "message": "it hung", "case": "../secret.json"}]
    result = {"suite": "warmup", "backend": "mine", "subject": "net", "status": "fail"}
    data = {"format": 1, "backends": {"mine": {"available": True, "device": "a phone"}}}
    (file := tmp_path / "phone/report (1).json").parent.mkdir()
    text = json.dumps(data | {"results": [result | {"findings": findings}]}, indent=1)
    file.write_text(text, "utf-8-sig", newline="\r\n")
    write_report(run_of(row("net", suite="warmup")), tmp_path / "laptop")
    status, out, _ = command(capsys, "merge", tmp_path / "laptop", file, "--out", tmp_path / "out")
    assert status == 1 and "mine (a phone): on a phone" in out and "mine (a device): on" in out
    assert not (tmp_path / "out/cases").exists()


@pytest.mark.parametrize(
    ("first", "second", "rows"),
    [
        (("models/a/model.json", "1"), ("web.json", "1"), 1),
        (("a/model.json", "1"), ("model.json", "2"), 2),
        (("model.json", "1"), ("model.json", "2"), 2),
        (("model.json", "1"), ("model.json", "1"), 1),
        (("a/model.json", ""), ("model.json", "2"), 1),  # from a release with no digests
        (("a/model.json", ""), ("b/model.json", ""), 2),
    ],
)
def test_one_model_under_two_paths_is_one_row(tmp_path, capsys, first, second, rows):
    merged(tmp_path, capsys, of_models("a", first), of_models("b", second))
    results = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert len(results) == 2 and len({result["subject"] for result in results}) == rows


def test_however_runs_are_merged_a_name_stands_for_one_model():
    runs = {
        "no digest": of_models("a", ("m", "")),
        "first": of_models("b", ("m", "1")),
        "second": of_models("c", ("m", "2")),
        "swapped": of_models("d", ("m", "2"), ("n", "1")),
        "third": of_models("e", ("m", "3"), ("m (2)", "4")),
    }
    for order in permutations(runs):
        early = merge({source: runs[source] for source in order[:3]})
        rows = merge({"early": early} | {source: runs[source] for source in order[3:]}).results
        pairs = {(row.subject, row.details["digest"]) for row in rows if row.details["digest"]}
        assert len(rows) == 7 and len(pairs) == len(dict(pairs)) == 4, order


def test_shards_of_different_models_are_refused(tmp_path, capsys):
    first = of_models("a", ("m", "1"), suite="models", settings={"shard": "1/2"})
    same, other = (of_models("a", ("m", d), settings={"shard": "2/2"}) for d in "12")
    assert merged(tmp_path, capsys, first, same)[0] == 0
    status, _, error = merged(tmp_path, capsys, first, other)
    assert status == 2 and "its m differs from another shard's" in error
