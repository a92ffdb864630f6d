"""The rule of severity, and the order and length of what the terminal prints."""

import shlex
from fnmatch import filter as matching
from pathlib import Path

import pytest
from helpers import kernelproof, tfjs, write_backend
from runs import row, run_of

from kernelproof.core.results import Finding
from kernelproof.core.symptom import Symptom
from kernelproof.harness.severity import rated
from kernelproof.reference.registry import all_ops, families
from kernelproof.reports.faults import faults
from kernelproof.reports.text.terminal import render_run


def finding(kind, *traits, op="Add", **fields):
    return Finding(kind, op, fields.pop("message", "it fails"), traits=traits, **fields)


@pytest.mark.parametrize(
    ("found", "least_rank", "severity"),
    [
        (finding("value", "fraction", "rank>=4"), 0, "high"),
        (finding("crash"), 0, "high"),
        (finding("timeout"), 0, "high"),
        (finding("error", symptom=Symptom(silent=True)), 0, "high"),
        (finding("error", message="WebGPU rejected its work"), 0, "medium"),
        (finding("state", symptom=Symptom("value")), 0, "high"),
        (finding("value", "rank>=5"), 5, "high"),
        (finding("value", "rank>=5"), 0, "medium"),
        (finding("value", "large-int"), 0, "medium"),
        (finding("shape", "empty"), 0, "medium"),
        (finding("error"), 0, "medium"),
        (finding("state", symptom=Symptom("error it fails")), 0, "medium"),
        (finding("error", "nan"), 0, "low"),
        (finding("crash", "input=complex64"), 0, "low"),
        (finding("leak"), 0, "low"),
        (finding("value", op="AvgPool"), 0, "high"),
        (finding("value", op="AvgPoolGrad"), 0, "medium"),
        (finding("crash", "no-window-fits", op="AvgPool"), 0, "medium"),
        (finding("value", "nan", op="AvgPoolGrad"), 0, "low"),
        (finding("value", op="onnx.Pow"), 0, "high"),
        (finding("value", "input=int64", op="onnx.Pow"), 0, "medium"),
    ],
)
def test_the_rule(found, least_rank, severity):
    (result,) = rated(run_of(row("Add", found, least_rank=least_rank))).results
    assert result.findings[0].severity == severity


def test_each_rarity_names_an_op():
    for family in families():
        ops = [family.short_name(op.name) for op in all_ops().values() if op.family == family.name]
        assert [glob for glob in family.rarities if not matching(ops, glob.partition(":")[0])] == []


def test_what_a_model_reaches_is_high_and_names_it():
    in_model = row("net", finding("value", "nan", "zero", node="add"), suite="models")
    faulty = (finding("value", "nan"), finding("value", "inf"))
    run = rated(run_of(row("Add", *faulty), row("Add", *faulty, backend="other"), in_model))
    ratings = [[(f.severity, f.models) for f in result.findings] for result in run.results]
    assert ratings[:2] == [[("high", ("net",)), ("medium", ())], [("medium", ())] * 2]
    assert "severity  high, reached by net" in render_run(run, None).split("\n\n")[0]


def test_a_rank_that_an_op_always_has_is_no_cause():
    def causes(least_rank):
        rows = (row(op, finding("value", "rank>=5", op=op), least_rank=least_rank) for op in "ABCD")
        return {fault.cause for fault in faults(run_of(*rows), known=False)}

    assert causes(0) == {"for rank 5 and above (rank>=5)"} and causes(5) == {""}


def test_a_green_run_prints_a_screenful():
    known = [row(f"Op{n}", finding("leak", op=f"Op{n}", known=True)) for n in range(180)]
    worst = row("Tile", finding("value", op="Tile", known=True))
    lines = render_run(rated(run_of(*known, worst)), Path("out")).splitlines()
    assert len(lines) <= 24 and lines[0].startswith("known  high  mine  Tile")


def replay_of(ran):
    line = next(line for line in ran.stdout.splitlines() if line.startswith("  replay  "))
    return shlex.split(line)[2:]


def test_a_replay_command_works_from_any_folder_and_after_a_merge(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "node_modules").symlink_to(tfjs() / "node_modules")
    write_backend(project, "return [inputs['a']]")
    only = ("--suite=ops",)
    wasm = kernelproof(project, "run", "--backend=tfjs-wasm", "--op=Cast", *only, "--out", "a")
    own = kernelproof(project, "run", "--backend=mine.py:Mine", "--op=Add", *only, "--out", "b")
    merged = kernelproof(project, "merge", "a", "--out", "c")
    severities = {f["severity"] for f in wasm.row("Cast")["findings"] if "fraction" in f["traits"]}
    assert severities == {"high"}
    for ran in (wasm, own, merged):
        assert kernelproof(tmp_path, *replay_of(ran)).status == 1


def test_a_refusal_that_check_found_under_a_profile_replays_as_a_failure(tmp_path):
    (tmp_path / "tiny.toml").write_text("max_texture_size = 16")
    ran = kernelproof(
        tmp_path, "check", "built-in:detector", "--backend=opengl", "--profile=tiny.toml"
    )
    again = kernelproof("/", *replay_of(ran))
    assert again.status == 1 and "the limit is 16" in again.stdout
    assert kernelproof("/", *replay_of(ran)[:-2]).status == 0
