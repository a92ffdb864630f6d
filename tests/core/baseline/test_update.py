"""An update loses nothing that it didn't see go, and commits nothing that is the user's own."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gating import Project
from runs import row, run_of, wrong_add

from kernelproof.core.baseline.baseline import Baseline
from kernelproof.core.baseline.privacy import example_of
from kernelproof.core.baseline.terms import Place
from kernelproof.core.baseline.update import update_baseline
from kernelproof.core.results import Finding
from kernelproof.reports.summary import caveats
from kernelproof.reports.text.markdown import render_markdown
from kernelproof.reports.text.terminal import render_run

SLIGHT = "if is_float: y = y * np.float32(1.0001)"
NO_GPU, NO_DRIVER = "raise Unsupported('no GPU today')", "raise RuntimeError('driver not loaded')"
BOTH = ("Abs", "Neg")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.write(SLIGHT).update()
    project.edit("kind =", 'reason = "my words"\nkind =')
    return project


@pytest.mark.parametrize(
    ("fault", "members", "more"),
    [
        (NO_GPU, "", {}),
        (NO_DRIVER, "", {}),
        (NO_DRIVER, "", {"ops": BOTH}),
        ("", "def ops(self): return {'Abs'}", {}),
        ("", "", {"examples": 20}),
        ("y = y + 1", "", {"examples": 20}),
    ],
)
def test_an_update_that_shows_too_little_changes_nothing(project, fault, members, more):
    before = project.files()
    run = project.write(fault, members).update(**more)
    assert project.files() == before and "left as it was" in caveats(run)[0]
    assert (run.exit_status == 0) == (not fault and not members)


def test_a_short_update_does_not_stand_in_for_a_lost_record(project):
    project.record.unlink()
    assert project.update(examples=20).exit_status == 1 and not project.record.exists()


def test_a_first_update_refuses_a_backend_that_answers_nothing(tmp_path):
    project = Project(tmp_path).write(NO_DRIVER)
    assert project.update(ops=BOTH).exit_status == 1 and not project.files()
    assert project.write(f"if op == 'Neg': {NO_DRIVER}").update(ops=BOTH).exit_status == 0


def test_a_lost_verdict_is_accepted_by_hand_while_other_ops_are_updated(project):
    project.write(f"if op == 'Neg': {NO_GPU}")
    assert project.update(ops=BOTH).exit_status == 1
    assert Baseline.read(project.baseline).covered == {"mine": set(BOTH)}
    project.edit('    "Neg",\n', "")
    assert project.update(ops=BOTH).exit_status == project.run(ops=BOTH).exit_status == 0
    assert "my words" in project.baseline.read_text()


def test_an_op_that_the_backend_gives_up_keeps_its_entries_for_its_return(project):
    project.write(members="def ops(self): return {'Abs'}")
    assert project.update(ops=BOTH).exit_status == project.run(ops=BOTH).exit_status == 0
    (back,) = project.write(SLIGHT).update().results
    assert back.findings[0].reason == "my words"


def test_a_fault_that_another_hides_keeps_its_reason_until_it_is_fixed(project):
    assert project.write("if is_float: raise ValueError('floats')").update().exit_status == 0
    assert "my words" in project.baseline.read_text()
    project.write().update()
    assert not Baseline.read(project.baseline).known


def test_updates_at_once_all_land(tmp_path):
    path, names = tmp_path / "known.toml", [f"backend{number}" for number in range(8)]
    runs = [run_of(row("Add", wrong_add(), backend=name)) for name in names]
    with ThreadPoolExecutor(len(runs)) as pool:
        list(pool.map(lambda run: update_baseline(path, run), runs))
    baseline = Baseline.read(path)
    assert [entry.backend for entry in baseline.known] == baseline.backends == names
    assert sorted(stored.backend for stored in baseline.rows.values()) == names


@pytest.mark.parametrize("suite", ["models", "warmup", "regressions"])
@pytest.mark.parametrize("folder", ["/home/jo/secret", "."])
def test_nothing_of_a_users_model_or_machine_is_committed(tmp_path, monkeypatch, suite, folder):
    monkeypatch.chdir(tmp_path)
    found = wrong_add(node="sum", message="wrong value: got 0.31337")
    names = {"backend": "mine:lib=/home/jo/secret/a.so,threads=2", "suite": suite}
    failing = row(str(Path(folder, "net.onnx").absolute()), found, **names)
    assert update_baseline(tmp_path / "known.toml", run_of(failing)).run.exit_status == 0
    committed = "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())
    assert not any(word in committed for word in ("secret", "31337", "values", str(tmp_path)))
    place = Place.of(failing.backend, run_of(failing).backends[failing.backend])
    gate = Baseline.read(tmp_path / "known.toml").gate(place)
    assert gate.mark(failing).status == "known"
    assert gate.mark(row("/elsewhere/net.onnx", found, **names)).status == "fail"


def test_an_update_takes_paths_and_worker_output_out_of_an_older_entry(tmp_path):
    (path := tmp_path / "known.toml").write_text(
        'format = 2\n[[known]]\nbackend = "mine"\nop = "/home/jo/net.onnx"\nsuite = "models"\n'
        'kind = "crash"\nexample = "its last output: jo"\nreason = "my words"\n'
    )
    crash = row("/home/jo/net.onnx", Finding("crash", None, "its last output: jo"), suite="models")
    assert not update_baseline(path, run_of(crash)).added
    assert "jo" not in path.read_text() and "my words" in path.read_text()


@pytest.mark.parametrize(
    ("message", "example"),
    [
        ("cannot open /home/jo/lib/a.so: no a/b", "cannot open a.so: no a/b"),
        ("in '/home/Jo Smith/a.py', line 2", "in 'a.py', line 2"),
        (r"at C:\Users\jo\a.cc:12", "at a.cc:12"),
        ("at (file:///home/jo/a.js:1)", "at (file:a.js:1)"),
    ],
)
def test_an_example_names_no_folder(message, example):
    assert example_of("error", message) == example


def test_a_known_crash_skips_only_the_cases_that_crash(tmp_path):
    project = Project(tmp_path, in_process=False)
    crash = "if is_float and x.size % 8 == 7: print('private words'); os.abort()"
    assert project.write(crash, "default_examples = 100").update().exit_status == 0
    assert "private words" not in str(project.files())
    (stored,) = Baseline.read(project.baseline).rows.values()
    crashing = sum(case != "p" for case in stored.record.cases)
    (same,) = (run := project.run()).results
    assert (run.exit_status, same.skipped) == (0, crashing) and same.cases >= 100 - crashing
    for report in (render_run(run, None), render_markdown(run)):
        assert f"Neg {crashing} of {crashing + same.cases}" in report
    project.write(f"{crash}\nif is_float and x.size > 40: y = y * 0", "default_examples = 100")
    assert project.run().exit_status == 1


@pytest.mark.parametrize(
    ("fault", "members"), [("if not x.ndim: " + NO_GPU, ""), ("", "def ops(self): return {'Abs'}")]
)
def test_a_saved_case_that_is_declined_fails_until_it_is_accepted(tmp_path, fault, members):
    case = {"op": "Neg", "inputs": {"x": {"dtype": "float32", "shape": [], "values": [1]}}}
    (tmp_path / "kept.json").write_text(json.dumps(case))
    project = Project(tmp_path)
    saved = {"suites": ("regressions",), "cases": (str(tmp_path / "kept.json"),)}
    assert project.run(baseline=None, **saved).exit_status == 0
    run = project.write(fault, members).run(baseline=None, **saved)
    (failed,) = (each for each in run.results if each.status == "fail")
    assert failed.subject.endswith("kept.json") and failed.findings[0].kind == "missing"
    assert project.update(**saved).exit_status == project.run(**saved).exit_status == 0


def test_an_older_entry_with_a_secret_still_applies_and_is_masked(tmp_path):
    (path := tmp_path / "known.toml").write_text(
        'format = 2\n[[known]]\nbackend = "mine:token=hunter22"\nop = "Add"\nkind = "value"\n'
        'reason = "my words"\n[covered]\n"mine:token=hunter22" = ["Add"]\n'
    )
    assert not update_baseline(
        path, run_of(row("Add", wrong_add(), backend="mine:token=***"))
    ).added
    assert "hunter22" not in path.read_text() and "my words" in path.read_text()
