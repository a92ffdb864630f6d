"""Backends that get worse fail the gate and `diff` alike; those that don't, pass both."""

import json
import shutil
import textwrap

import pytest
from helpers import kernelproof, write_backend
from runs import command

from kernelproof.core.baseline.update import update_baseline
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.checks.losses import charged_to_their_ops
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.search.known import is_valid_witness
from kernelproof.harness.session import Session, run_of
from kernelproof.reports.diff import changes_between
from kernelproof.reports.folder import write_report

BACKEND = """
import os
import numpy as np
import kernelproof
from kernelproof import Crashed, Unsupported

def once():
    marker = __file__ + ".once"
    return not os.path.exists(marker) and not os.mkdir(marker)

class Mine(kernelproof.Backend):
    name = "mine"
    default_examples = 100
    damaged = False
    def __init__(self):
        if os.path.exists(__file__ + ".wedged"): raise kernelproof.Unavailable("no device")
    def ops(self): return {{"Abs", "Neg"}}
    def device(self): return kernelproof.Device("a device", software={software})
    def run(self, op, inputs, attrs):
        x = inputs["x"]
        y = np.asarray(np.abs(x) if op == "Abs" else -x)
        is_float = x.dtype.kind == "f"
{fault}
        return [y]
"""
SLIGHT = "if is_float: y = y * np.float32(1.0001)"
DROPS_NAN = "y[y != y] = 0"
RAISES = "if x.ndim > 3: raise ValueError(f'rank {x.ndim} of {x.shape} is too high')"
LONG_PREFIX = "if x.ndim > 3: raise ValueError('the runtime reports an error ' * 4 + {!r})"
ABS_IS_OFF = "if op == 'Abs' and not is_float: y = y + 1"


class Project:
    def __init__(self, folder):
        self.folder, self.baseline = folder, folder / "known.toml"
        self.record = folder / "known.record.json"

    def write(self, fault, software=False):
        body = textwrap.indent(fault, " " * 8)
        (self.folder / "mine.py").write_text(BACKEND.format(fault=body, software=software))
        # Python takes a file of the same length, written in the same second, for unchanged.
        shutil.rmtree(self.folder / "__pycache__", ignore_errors=True)

    def run(self, fault, *, gate=False, ops=("Neg",), software=False, **more):
        """Run the ops suite in this process, which spares a start-up."""
        self.write(fault, software)
        baseline = str(self.baseline) if gate else None
        settings = Settings((f"{self.folder}/mine.py:Mine",), ops=ops, baseline=baseline, **more)
        with Session(settings) as session:
            (runner,) = session.runners
            rows = [
                guarded(session, runner, "ops", op, lambda op=op: check_op(session, runner, op))
                for op in ops
            ]
            return run_of(
                settings, {"mine": session.info(runner)}, charged_to_their_ops(rows), True
            )

    def accept(self, fault, **more):
        run = self.run(fault, gate=self.baseline.exists(), **more)
        assert update_baseline(self.baseline, run, is_valid=is_valid_witness).run.exit_status == 0
        return run

    def command(self, fault, *words):
        self.write(fault)
        selection = ("--backend", "mine.py:Mine", "--op", "Abs", "--op", "Neg")
        return kernelproof(self.folder, "run", *selection, *words)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def regressions(old, new):
    return [change for change in changes_between(old, new) if change.regression]


WORSE = {
    "zeros": (SLIGHT, "if is_float: y = y * 0"),
    "ten times the error": (SLIGHT, "if is_float: y = y * np.float32(1.001)"),
    "noise": (SLIGHT, "if is_float: y = np.random.rand(y.size).astype('f').reshape(y.shape)"),
    "NaN as well": (SLIGHT, f"{SLIGHT}\ny = np.where(y != y, 0, y).astype(x.dtype)"),
    "the neighbours of NaN": (DROPS_NAN, "if (y != y).any(): y[...] = 0"),
    "more elements": (
        "if is_float and y.size > 20: y.flat[-1] = 5e5",
        "if is_float and y.size > 20: y.flat[:] = 5e5",
    ),
    "more cases with the same traits": (
        "if y.size > 20 and y.size % 2: y.flat[-1] = 77",
        "if y.size > 20: y.flat[-1] = 77",
    ),
    "another error": (RAISES, "if x.ndim > 3: raise RuntimeError('it failed to compile')"),
    "another ending": (LONG_PREFIX.format("bad rank"), LONG_PREFIX.format("no memory")),
    "an error becomes silence": (RAISES, "if x.ndim > 3: y = y * 0 + 5"),
    "a refusal becomes the known fault": (
        f"if x.ndim > 3: raise Unsupported('rank')\n{SLIGHT}",
        SLIGHT,
    ),
    "values behind a known dtype": ("y = y.astype('d')", "y = np.zeros(y.shape, 'd')"),
    "a crash spreads": (
        "if y.size > 20 and y.size % 2: raise Crashed('trap')",
        "if y.size > 20: raise Crashed('trap')",
    ),
    "every case declined": ("", "raise Unsupported('no kernel')"),
    "all but the known fault declined": (
        "if not y.size: raise ValueError('empty')",
        "raise Unsupported('no') if y.size else ValueError('empty')",
    ),
    "a dtype declined": ("", "if not is_float: raise Unsupported('no')"),
    "a wrong dtype declined": (
        "if not is_float: y = y + 1",
        "if not is_float: raise Unsupported('no')",
    ),
    "a rank declined, for the old reason": (
        "if x.ndim > 5: raise Unsupported('rank')",
        "if x.ndim > 3: raise Unsupported('rank')",
    ),
}


@pytest.mark.parametrize(("before", "after"), WORSE.values(), ids=WORSE)
def test_a_worse_backend_fails_the_gate_and_diff(project, before, after):
    old = project.accept(before)
    same = project.run(before, gate=True)
    assert same.exit_status == 0 and not changes_between(old, same)
    worse = project.run(after, gate=True)
    assert worse.exit_status == 1
    assert regressions(old, worse) and regressions(same, project.run(after))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (SLIGHT, "if is_float: y = y * np.float32(1.0002)"),
        ("if is_float: y = y * 0", SLIGHT.replace("if is_float", "if is_float and y.size > 9")),
        (RAISES, "if x.ndim > 3: raise Unsupported('too many axes')"),
        (RAISES, RAISES.replace("{x.shape}", "{id(x):#x}")),
        (DROPS_NAN, ""),
    ],
)
def test_a_backend_that_is_no_worse_passes_both(project, before, after):
    old = project.accept(before)
    new = project.run(after, gate=True)
    assert new.exit_status == 0 and not regressions(old, new)


@pytest.mark.parametrize(("fault", "status"), [(SLIGHT, 0), ("if is_float: y = y * 0", 1)])
def test_on_another_seed_traits_and_symptom_decide(project, fault, status):
    old = project.accept(SLIGHT)
    new = project.run(fault, gate=True, seed=7, examples=16)  # too few to share a case
    assert not old.results[0].record.blocks.keys() & new.results[0].record.blocks.keys()
    assert (new.exit_status, bool(regressions(old, new))) == (status, bool(status))


def test_a_known_failure_shows_what_the_backend_returns_now(project):
    project.accept(SLIGHT)
    ran = project.command("if is_float: y = y * np.float32(1.0003)", "--baseline", "known.toml")
    assert "known  high  mine  Neg  wrong value: got -1.0003" in ran.stdout
    assert "1.0001" not in ran.stdout + (ran.out / "junit.xml").read_text()


def test_an_update_accepts_a_regression_and_remembers_an_improvement(project):
    project.accept(SLIGHT)
    project.baseline.write_text(
        project.baseline.read_text().replace("kind =", 'link = "x"\nkind =')
    )
    project.accept("if is_float: y = y * 0")
    assert project.run("if is_float: y = y * 0", gate=True).exit_status == 0
    project.accept(SLIGHT)
    assert "error = 0.0001" in project.baseline.read_text()
    assert 'link = "x"' in project.baseline.read_text()


def test_a_second_update_changes_nothing(project):
    fault = f"{DROPS_NAN}\nif x.ndim > 4: os.abort()"
    project.accept(fault)
    project.accept(fault)  # the command does so too, for the cases that a new crash cut off
    written = project.baseline.read_text(), project.record.read_text()
    assert project.accept(fault).results[0].skipped
    assert (project.baseline.read_text(), project.record.read_text()) == written


def stale_cases(project):
    stored = json.loads(project.record.read_text())
    record = stored["rows"][0]["record"]
    record["blocks"] = {name[::-1]: block for name, block in record["blocks"].items()}
    project.record.write_text(json.dumps(stored))


def altered_witness(project):
    (path,) = project.folder.glob("known.witnesses/*")
    path.write_text(path.read_text().replace("1.0", "0.0"))


def invalid_witness(project):
    (path,) = project.folder.glob("known.witnesses/*")
    path.with_stem("own").write_text('{"op": "Neg", "inputs": {}}')
    replacing("baseline", path.stem, "own")(project)


def replacing(name, old, new):
    def change(project):
        path = getattr(project, name)
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    return change


@pytest.mark.parametrize(
    ("spoil", "word"),
    [
        (lambda project: project.record.unlink(), "missing"),
        (lambda project: project.record.write_text('{"format": 1, "rows": [{'), "damaged"),
        (replacing("record", "value:0:", "value:9:"), "damaged"),
        (replacing("record", '"format": 1', '"format": 9'), "upgrade kernelproof"),
        (stale_cases, "stale"),
        (replacing("baseline", "error = 0.0001", "error = 0.0002"), "stale"),
        (lambda project: next(project.folder.glob("known.witnesses/*")).unlink(), "witness"),
        (altered_witness, "witness"),
        (invalid_witness, "witness"),
        (lambda project: project.record.write_text('{"format": 1, "rows": []}'), "nothing of mine"),
    ],
)
def test_a_run_fails_without_its_other_files_until_an_update(project, capsys, spoil, word):
    project.accept(SLIGHT)
    spoil(project)
    same = write_report(project.run(SLIGHT, gate=True), project.folder / "out")
    status, out, _ = command(capsys, "merge", project.folder / "out", "--out", project.folder / "m")
    (line,) = (line for line in out.splitlines() if line.startswith("Baseline: not met"))
    assert (status, same.results[0].status) == (1, "known") and word in line
    assert word in (project.folder / "m/summary.md").read_text()
    assert '<failure type="baseline"' in (project.folder / "m/junit.xml").read_text()
    if "--update-baseline" in line:
        project.accept(SLIGHT)
        assert project.run(SLIGHT, gate=True).exit_status == 0


def test_the_record_excuses_nothing_by_itself(project):
    project.accept(SLIGHT)
    project.baseline.write_text("format = 2\n")
    assert project.run(SLIGHT, gate=True).exit_status == 1


def test_a_software_device_does_not_excuse_a_real_one(project):
    project.accept(DROPS_NAN, software=True)
    real = project.run(DROPS_NAN, gate=True)
    assert real.exit_status == 1 and "software device a device" in real.results[0].caveat
    project.accept("")
    assert project.run(DROPS_NAN, gate=True, software=True).exit_status == 0
    assert project.run(DROPS_NAN, gate=True).exit_status == 1


UNWRITTEN = "if x.ndim > 3 and y.size: y = np.empty_like(y)"


def test_unwritten_memory_gives_one_finding_whatever_ran_before(project):
    alone = project.accept(UNWRITTEN).results[0].findings
    later = project.run(UNWRITTEN, ops=("Abs", "Neg"), seed=3).results[1].findings
    assert [(f.traits, f.message, f.symptom.varies) for f in later] == [
        (("rank>=4",), alone[0].message, True)
    ]
    assert len(alone) == 1 and alone[0].witness.case.digest() == later[0].witness.case.digest()
    assert project.run(UNWRITTEN, gate=True, ops=("Abs", "Neg")).results[1].status == "known"


@pytest.mark.parametrize("harm", ["os.abort()", "return [y * 0 + 9]"])
def test_damage_is_charged_to_the_call_that_does_it(project, harm):
    fault = f"if op == 'Neg' and self.damaged: {harm}\nif op == 'Abs' and x.ndim > 4:\n"
    fault += "    self.damaged = True\n    raise ValueError('too many axes')"
    damaging, victim = project.run(fault, ops=("Abs", "Neg")).results
    (state,) = (finding for finding in damaging.findings if finding.kind == "state")
    assert (state.op, state.witness.case.op, victim.findings) == ("Abs", "Neg", ())
    assert [case.inputs["x"].ndim > 4 for case in state.witness.before] == [True]


def test_a_crash_on_input_that_is_left_open_is_a_finding(project):
    project.write("")
    text = (project.folder / "mine.py").read_text().replace('{"Abs", "Neg"}', '{"FloorDiv"}')
    kernel = """
    def run(self, op, inputs, attrs):
        a, b = inputs["a"], inputs["b"]
        if a.dtype.kind == "i" and not b.all(): {}
        return kernelproof.evaluate(op, inputs, attrs)
"""
    for ending, status in (("raise ZeroDivisionError", 0), ("os.abort()", 1)):
        (project.folder / "div.py").write_text(text + kernel.format(ending))
        words = ("--backend", "div.py:Mine", "--suite", "ops", "--op", "FloorDiv")
        assert kernelproof(project.folder, "run", *words).status == status


def test_one_crash_after_a_known_fault_fails_on_any_number_of_workers(project):
    update = ("--baseline", "known.toml", "--update-baseline", "--out", "old")
    assert project.command(ABS_IS_OFF, *update).status == 0
    gate = ("--baseline", "known.toml", "-n", "2", "--out", "new")
    for more, status in (("", 0), ("if op == 'Neg' and y.size > 3 and once(): os.abort()", 1)):
        ran = project.command(f"{ABS_IS_OFF}\n{more}", *gate)
        assert ran.status == status and "Baseline:" not in ran.stdout
        assert ran.row("Neg", suite="ops")["status"] == ("fail" if status else "pass")
        assert kernelproof(project.folder, "diff", "old", "new").status == status


@pytest.mark.parametrize("suites", [(), ("--suite", "ops"), ("--suite", "warmup")])
def test_a_crash_is_reported_though_the_device_is_lost(project, suites):
    ran = project.command("if op == 'Neg': os.mkdir(__file__ + '.wedged'); os.abort()", *suites)
    (finding,) = (f for row in ran.report["results"] for f in row["findings"])
    assert (ran.status, finding["op"], finding["kind"]) == (1, "Neg", "crash")
    assert "would not open again" in finding["message"] and ran.case(finding)["op"] == "Neg"


def test_an_entry_for_an_op_does_not_excuse_the_contract(project):
    never = "if op == 'Neg': raise ValueError('no')"
    update = ("--baseline", "known.toml", "--update-baseline")
    assert project.command(never, *update, "--suite", "ops").status == 0
    ran = project.command(never, "--baseline", "known.toml")
    assert (ran.status, ran.row("ops-run")["status"]) == (1, "fail")
    assert project.command(never, *update).row("ops-run")["status"] == "known"


def test_deep_searches_other_seeds_and_records_this_one(project):
    rare = "if op == 'Neg' and x.shape == (1, 1) and is_float and x == 1: raise KeyError('rare')"
    fault, update = f"{rare}\n{RAISES}", ("--baseline", "known.toml", "--update-baseline")
    plain = project.command(fault, *update, "--suite", "ops")
    assert plain.status == 0 and "Searching" not in plain.stdout
    recorded = [row["record"] for row in json.loads(project.record.read_text())["rows"]]
    deep = project.command(fault, *update, "--suite", "ops", "--deep")
    assert deep.status == 0 and "Searching 2 ops on seed" in deep.stdout
    assert [row["record"] for row in json.loads(project.record.read_text())["rows"]] == recorded
    project.command(fault, "--deep").assert_refused("--update-baseline")


@pytest.mark.parametrize(
    ("fault", "status", "exit_status"),
    [
        ("if y.size: raise Unsupported('no')", "uncovered", 3),
        ("if y.size > 1: raise Unsupported('no')", "uncovered", 3),
        ("if y.size % 23: raise Unsupported('no')", "uncovered", 3),
        ("if not is_float: raise Unsupported('no')", "pass", 0),
    ],
)
def test_a_pass_needs_evidence(project, fault, status, exit_status):
    run = project.run(fault)
    assert (run.results[0].status, run.exit_status) == (status, exit_status)


def test_an_op_asked_for_by_name_needs_a_verdict_until_a_baseline_accepts_that(project):
    declines = "if op == 'Abs': raise Unsupported('no kernel')"
    ran = project.command(declines)
    ran.assert_refused("no verdict: Abs on mine is uncovered", "no kernel", status=3)
    project.accept(declines, ops=("Abs", "Neg"))
    assert project.run(declines, gate=True, ops=("Abs", "Neg")).exit_status == 0


def test_partial_says_how_much_and_why_but_not_of_unclaimed_dtypes(project):
    def run(body):
        backend = write_backend(
            project.folder, f"{body}\nreturn kernelproof.evaluate(op, inputs, attrs)", ["Cast"]
        )
        words = ("--backend", backend, "--suite", "ops", "--op", "Cast")
        return kernelproof(project.folder, "run", *words)

    ran = run("if inputs['x'].dtype != 'f': raise kernelproof.Unsupported('floats only')")
    (line,) = (line for line in ran.stdout.splitlines() if line.startswith("partial"))
    row = ran.row("Cast")
    claimed = row["cases"] - sum(row["declined"][reason] for reason in row["unclaimed"])
    share = row["declined"]["floats only"] / claimed
    assert row["unclaimed"] and line.endswith(
        f"Cast: declined {share:.0%} of its cases: floats only"
    )
    assert "partial" not in run("").stdout
