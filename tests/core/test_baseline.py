import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import kernelproof, write_backend
from runs import HOSTILE, command, row, run_of, wrong_add

from kernelproof.core.baseline.baseline import Baseline
from kernelproof.core.baseline.entries import Known
from kernelproof.core.baseline.gate import Gate
from kernelproof.core.baseline.terms import Place
from kernelproof.core.baseline.update import update_baseline
from kernelproof.core.case import Case, CaseFile
from kernelproof.core.record import Record, State
from kernelproof.core.results import Finding
from kernelproof.core.symptom import Symptom
from kernelproof.harness.search.widening import widen_entry
from kernelproof.reference.registry import get_op

ADD = "a, b = inputs['a'], inputs['b']\ny = np.asarray(a + b)\n{}\nreturn [y]"
DROPS_NAN = "y = np.where(np.isnan(inputs['a']), 0, y).astype(y.dtype)"
REFUSES_RANK_3 = "assert y.ndim < 3"
LOPSIDED_POOL = Case(
    "MaxPool", {"x": np.ones((1, 1, 2, 1), "f")}, {"filterSize": [1, 2], "strides": 1, "pad": 0}
)
NAN_IN_A_CUBE = Case("Add", dict.fromkeys("ab", np.full((1, 1, 1), np.nan, "f")))

ENTRY = 'format = 2\n[[known]]\nbackend = "mine"\nop = "Add"\nkind = "value"\n'
PASSED = State.PASSED
RECORD = Record(blocks={"cases": [PASSED]})

WRITTEN = '''\
# The head.
format = 3

# About the first.
[[known]]
backend = "mine"
op = "first"  # inline
kind = "contract"
reason = """
[[known]]
"""

# A section.

# About the second.
[[known]]
backend = "mine"
op = "second"
kind = "contract"

[covered]
other = ["Abs"]  # elsewhere
mine = [
    "Abs",  # since 2.0
    "Neg",
]
'''


def test_the_life_of_an_entry(tmp_path):
    def run(fault, *more, ops=("Add",)):
        backend = write_backend(tmp_path, ADD.format(fault), ops, more="default_examples = 30")
        words = ("--backend", backend, "--suite", "ops", "--op", "Add", "--baseline", "known.toml")
        return kernelproof(tmp_path, "run", *words, *more)

    written = run(DROPS_NAN, "--update-baseline")
    assert written.status == 0 and len(list(tmp_path.glob("known.witnesses/*"))) == 1
    assert written.row("Add")["status"] == "known" and written.row("Add")["cases"] >= 30
    assert run(DROPS_NAN, "--seed", "1").status == 0
    beside = run(f"{DROPS_NAN}\n{REFUSES_RANK_3}")
    assert beside.status == 1
    assert {f["kind"] for f in beside.row("Add")["findings"] if not f["known"]} == {"error"}
    assert run("").row("Add")["fixed"]
    assert run("", "--update-baseline").status == 0
    baseline = Baseline.read(tmp_path / "known.toml")
    assert (baseline.known, baseline.covered) == ((), {"mine": {"Add"}})
    assert not list(tmp_path.glob("known.witnesses/*"))
    assert run("", ops=("Abs",)).row("Add")["findings"][0]["kind"] == "missing"


def gate(path):
    return (Baseline.read(path) if path.exists() else Baseline()).gate(Place("mine", False, ""))


def cured(failing):
    """The row once the witnesses of its findings pass."""
    return row(failing.subject, fixed=failing.findings)


def update(path, *rows):
    return update_baseline(path, run_of(*map(gate(path).mark, rows)))


def test_ops_that_fail_alike_are_one_entry_from_which_each_can_leave(tmp_path):
    def rounding(op, *more):
        case = Case(op, {"x": np.int32([2**24 + 1])})
        found = Finding("value", op, "rounded", traits=("large-int", *more), witness=CaseFile(case))
        return row(op, replace(found, symptom=Symptom(error=6e-8)), record=RECORD)

    ops = [rounding(op) for op in ("Abs", "Neg", "Relu", "Sign")] + [rounding("Square", "zero")]
    update(path := tmp_path / "known.toml", *ops)
    path.write_text(path.read_text().replace("ops =", 'reason = "float32"  # since 1.0\nops ='))
    (entry,) = tomllib.loads(path.read_text())["known"]
    assert (entry["ops"], entry["also"][0]["op"]) == (["Abs", "Neg", "Relu", "Sign"], "Square")
    assert gate(path).mark(ops[2]).findings[0].reason == "float32"
    update(path, row("Neg"))  # on other cases, which prove nothing
    update(path, cured(ops[0]), row("Relu", record=RECORD))
    (entry,) = tomllib.loads(path.read_text())["known"]
    assert {form.op for form in Baseline.read(path).known} == {"Neg", "Sign", "Square"}
    assert 'reason = "float32"  # since 1.0' in path.read_text()
    assert [file.name for file in tmp_path.glob("*/*.json")] == [Path(entry["witness"]).name]


def test_an_occasional_entry_is_never_fixed_or_held_to_the_record(tmp_path):
    passing = row("saved.json", suite="regressions", record=Record("Add", blocks={"a": [PASSED]}))
    failing = replace(passing, record=Record("Add", blocks={"a": [wrong_add().failure]}))
    failing = failing.charged_with([wrong_add()])
    update(path := tmp_path / "known.toml", row("Add", wrong_add()), passing)
    assert gate(path).mark(failing).findings[0].earlier == "this case passed"
    path.write_text(path.read_text().replace("kind =", "occasional = true\nkind ="))
    assert gate(path).mark(failing).status == "known"
    assert not update(path, cured(row("Add", wrong_add()))).dropped


def test_comments_and_what_did_not_run_are_left_alone(tmp_path):
    (path := tmp_path / "known.toml").write_text(WRITTEN, "utf-8-sig", newline="\r\n")
    update(path, row("Abs"), row("first", suite="contract", status="blocked"))
    assert path.read_text().startswith(WRITTEN + "\n[[terms]]")
    update(
        path, row("first", suite="contract"), row("Neg", status="missing"), row("Add", wrong_add())
    )
    text, baseline = path.read_text(), Baseline.read(path)
    assert [entry.op for entry in baseline.known] == ["Add", "second"]
    assert baseline.covered == {"mine": {"Abs", "Add"}, "other": {"Abs"}}
    assert "About the first" not in text and "# About the second.\n[[known]]" in text
    assert all(comment in text for comment in ("The head", "A section", "elsewhere", "since 2.0"))


@pytest.mark.parametrize(("same_update", "left"), [(True, 1), (False, 2)])
def test_a_wider_entry_replaces_only_those_of_its_own_update(tmp_path, same_update, left):
    path = tmp_path / "known.toml"
    narrow = wrong_add(traits=("nan", "rank>=3"))
    first = update(path, row("Add", narrow))
    wider = run_of(row("Add", narrow, wrong_add((2,), traits=("nan", "rank>=2"))))
    update_baseline(path, wider, first.added if same_update else ())
    known = Baseline.read(path).known
    assert len(known) == left and known[-1].traits == {"nan", "rank>=2"}


@pytest.mark.parametrize(
    ("case", "found", "kept"),
    [
        (LOPSIDED_POOL, "non-square pad=explicit window>1 length>=2", "non-square pad=explicit"),
        (NAN_IN_A_CUBE, "nan rank>=3 input=float32", "nan rank>=3 input=float32"),
    ],
)
def test_an_entry_loses_only_traits_that_exclude_hardly_any_case(case, found, kept):
    witness = CaseFile(get_op(case.op).complete(case))
    entry = Known("mine", case.op, "value", frozenset(found.split()), witness)
    assert widen_entry(entry).traits == set(kept.split())


@pytest.mark.parametrize(("kind", "keeps_length"), [("value", True), ("crash", False)])
def test_only_a_crash_loses_a_length_that_excludes_a_few_cases(kind, keeps_length):
    attrs = {"begin": [0, 0, 7], "end": [1, 0, 0], "strides": [1, 1, -1]}
    attrs |= {"newAxisMask": 2, "shrinkAxisMask": 1}
    case = get_op("StridedSlice").complete(Case("StridedSlice", {"x": np.ones((1, 8), "f")}, attrs))
    needed = frozenset({"newAxisMask>1", "shrinkAxisMask", "strides<0"})
    traits = widen_entry(
        Known("mine", case.op, kind, needed | {"length>=8"}, CaseFile(case))
    ).traits
    assert needed <= traits and ("length>=8" in traits) == keeps_length


@pytest.mark.parametrize(
    "failing",
    [
        row("ops-run", wrong_add(kind="contract"), suite="contract"),
        row(HOSTILE.replace("\ud800", ""), Finding("slow", None, HOSTILE), suite="warmup"),
        row("net", Finding("missing", "OneHot", "no kernel"), suite="models"),
        row("net", wrong_add(node="sum"), suite="models"),
        row("saved.json", wrong_add(traits=("rank>=3",)), suite="regressions"),
    ],
)
def test_findings_of_every_suite_can_be_known(tmp_path, failing):
    assert Gate().mark(failing).status == "fail"
    path = tmp_path / "known.toml"
    assert len(update(path, failing).added) == 1
    assert gate(path).mark(failing).status == "known" and not gate(path).mark(failing).fixed
    assert gate(path).mark(row("OneHot", status="missing")).status == "missing"
    assert not update(path, failing).added


def test_an_entry_with_no_witness_holds_for_its_own_row(tmp_path):
    slow = Finding("slow", None, "too slow")
    update(path := tmp_path / "known.toml", row("net", slow, suite="warmup"))
    assert gate(path).mark(row("other", slow, suite="warmup")).status == "fail"
    assert not update(path, row("net", suite="models")).dropped
    assert update(path, row("net", suite="warmup")).dropped


def test_a_saved_case_that_outlives_its_entry_gets_its_own(tmp_path):
    update(path := tmp_path / "known.toml", failing := row("Add", wrong_add(traits=("nan",))))
    saved = row("saved.json", wrong_add((2,), traits=("length>=2",)), suite="regressions")
    done = update(path, cured(failing), saved)
    assert len(done.dropped) == 1
    assert [entry.traits for entry in Baseline.read(path).known] == [{"length>=2"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("format = 4", "upgrade kernelproof"),
        ("format = 1\n[[known]\n", "line 2"),
        ("[project]\nname = 'mine'", "not a baseline"),
        ('format = 1\n[[known]]\nbackend = "mine"\nop = "Add"\nkind = "odd"', "known[0].kind"),
        ('format = 2\n[[known]]\nbackend = "mine"\nkind = "value"', "known[0].op"),
        (ENTRY + 'witness = "../elsewhere/case.json"', "known[0].witness"),
        (ENTRY + 'symptom = { error = "large" }', "known[0].symptom.error"),
    ],
)
def test_a_damaged_baseline_is_named_and_kept(tmp_path, capsys, text, cause):
    (path := tmp_path / "known.toml").write_text(text)
    status, _, error = command(capsys, "run", "--baseline", path, "--update-baseline")
    assert status == 2 and cause in error and error.count("\n") == 1
    assert path.read_text() == text


@pytest.mark.parametrize("suite", ["regressions", "models", "warmup"])
@pytest.mark.parametrize(
    ("known", "kind", "traits", "status"),
    [
        ("value", "value", ("rank>=5", "nan"), "known"),
        ("value", "value", ("rank>=2",), "fail"),
        ("value", "error", ("rank>=3",), "fail"),
        ("value", "value", ("rank>=3", "changes-input"), "fail"),
        ("crash", "timeout", ("rank>=3",), "known"),
        ("crash", "timeout", (), "fail"),
        ("crash", "value", ("rank>=3",), "fail"),
        ("timeout", "crash", ("rank>=3",), "fail"),
    ],
)
def test_every_suite_matches_entries_by_the_same_rule(suite, known, kind, traits, status):
    entry = Known("mine", "Add", known, frozenset({"rank>=3"}), wrong_add().witness)
    failing = row("any", wrong_add(kind=kind, traits=traits), suite=suite)
    assert Gate([entry]).mark(failing).status == status
    assert entry.covers(failing.findings[0].failure) == (status == "known")


def test_an_entry_names_no_folder_of_the_machine_that_wrote_it(tmp_path):
    body = """raise RuntimeError('File "/home/me/venv/lib/site-packages/acme/add.py" failed')"""
    words = ("--backend", write_backend(tmp_path, body), "--suite=ops", "--op=Add", "--examples=8")
    kernelproof(tmp_path, "run", *words, "--baseline", "known.toml", "--update-baseline")
    written = (tmp_path / "known.toml").read_text()
    assert "acme/add.py" in written and "/home/me" not in written
