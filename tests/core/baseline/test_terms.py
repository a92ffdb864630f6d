"""A run on weaker terms than its baseline's fails, and one that the user narrowed doesn't."""

import json
from dataclasses import replace

import pytest
from gating import Project
from runs import command

from kernelproof.core.baseline.baseline import Baseline
from kernelproof.core.baseline.entries import digest_of
from kernelproof.core.baseline.looseness import loosened, stored_model
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import BFLOAT16, LIBRARY, NUMERIC_MODELS, OPENCL, TF32, Accuracy
from kernelproof.core.settings.file import configured
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.session import Session
from kernelproof.reports.diff import changes_between
from kernelproof.reports.folder import write_report
from kernelproof.reports.summary import caveats

SLIGHT = "if is_float: y = y * np.float32(1.0001)"
ZEROS, HUGE = "if is_float: y = y * 0", "if is_float: y = y * 0 + 777"
FLOAT64 = "extra_dtypes = {'float64'}"
BY_HAND = 'format = 2\n[[known]]\nbackend = "mine"\nop = "Neg"\nkind = "value"\n'


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def fails_with(run, *words):
    (line,) = caveats(run)
    return run.exit_status == 1 and all(word in line for word in ("not met", *words))


def regressions(old, new):
    return [change.detail for change in changes_between(old, new) if change.regression]


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ("", "no longer claims float64"),
        (f"{FLOAT64}\nnumeric_model = 'tf32'", "looser numeric model, in precision"),
        (f"{FLOAT64}\nnumeric_model = replace(LIBRARY, has_nan=False)", "model, in has_nan"),
    ],
)
def test_a_backend_that_claims_less_fails_the_gate_and_diff_until_an_update(
    project, members, words
):
    ops = ("onnx.Neg",)
    old = project.write(members=FLOAT64).update(ops=ops)
    assert project.run(ops=ops).exit_status == 0
    weaker = project.write(members=members).run(ops=ops)
    assert fails_with(weaker, words, "--update-baseline")
    assert any(words in detail for detail in regressions(old, weaker))
    assert not regressions(old, old)
    assert project.update(ops=ops).exit_status == project.run(ops=ops).exit_status == 0


def test_diff_sees_weaker_terms_beside_results_that_state_none(project):
    old = project.write(members=FLOAT64).run(ops=("onnx.Neg",), baseline=None)
    info = replace(old.backends["mine"], numerics={}, extra_dtypes=(), default_examples=0)
    new = project.write(members="numeric_model = 'tf32'").run(ops=("onnx.Neg",), baseline=None)
    released = replace(old, backends={"mine": info})
    dtype, model = regressions(released, new)
    assert "float64" in dtype and "precision" in model and not regressions(released, old)


@pytest.mark.parametrize(
    ("old", "new", "looser"),
    [
        *((model, replace(model, name="renamed"), []) for model in NUMERIC_MODELS.values()),
        (BFLOAT16, replace(TF32, accumulator="float32"), []),
        (TF32, BFLOAT16, ["precision"]),
        (LIBRARY, replace(LIBRARY, accumulator="float16"), ["accumulator"]),
        (LIBRARY, replace(LIBRARY, convolution_offset=1), ["convolution_offset"]),
        (LIBRARY, replace(LIBRARY, other_functions=Accuracy(ulps=8)), []),
        (LIBRARY, replace(LIBRARY, other_functions=None), ["other_functions"]),
        (LIBRARY, replace(LIBRARY, functions={}), ["div", "exp", "log", "pow"]),
        (OPENCL, replace(OPENCL, functions={**OPENCL.functions, "sin": Accuracy(3)}), []),
        (OPENCL, replace(OPENCL, functions={**OPENCL.functions, "sin": Accuracy(5)}), ["sin"]),
        (
            OPENCL,
            replace(OPENCL, functions={**OPENCL.functions, "sin": Accuracy(4, domain=9)}),
            ["sin"],
        ),
    ],
)
def test_numeric_models_are_compared_by_what_they_allow(old, new, looser):
    assert list(loosened(stored_model(old), stored_model(new))) == looser


def test_an_absent_field_has_its_default_and_an_unknown_one_may_not_change():
    plain, later = {"name": "a"}, {"name": "a", "guesses": False}
    assert not list(loosened(plain, plain | {"has_nan": True, "storage": "none"}))
    assert not list(loosened(later, later))
    assert list(loosened(plain, later)) == list(loosened(later, plain)) == ["guesses"]


def test_a_new_name_fails_until_its_first_update(project):
    project.update()
    renamed = {"backends": (f"{project.backend}:threads=2",)}
    assert fails_with(project.run(**renamed), "knows mine, but nothing of mine:threads=2")
    assert project.update(**renamed).exit_status == 0
    assert project.run(**renamed).exit_status == project.run().exit_status == 0


def test_a_projects_own_baseline_lets_a_case_try_any_backend(project):
    project.update()
    settings = project.settings(backends=(f"{project.backend}:a=1",))

    def breaks_terms(settings):
        with Session(settings, in_process=True) as session:
            row = project.run(baseline=None).results[0]
            return session.marked(session.runners[0], row).breach

    assert breaks_terms(settings)
    assert not breaks_terms(replace(settings, from_project=("baseline",)))


def test_with_none_named_every_covered_backend_must_run(project):
    project.update()
    with pytest.raises(UsageError, match=r"covers mine, which would not run.*--backend"):
        project.run(backends=())
    project.baseline.write_text('format = 1\n[covered]\ntfjs-wasm = ["Neg"]\n')
    absent = project.settings(backends=(), tfjs=str(project.folder))

    def row_of(settings):
        with Session(settings, of_suites=True) as session:
            (runner,) = (runner for runner in session.runners if runner.name == "tfjs-wasm")
            return guarded(session, runner, "ops", "Neg", lambda: None)

    row = row_of(absent)
    assert row.status == "unavailable" and "the baseline covers it" in row.message
    assert row_of(replace(absent, require=("opencl",))) is None


def test_a_backend_that_drops_a_whole_family_has_lost_its_ops(project):
    project.update()
    (row,) = project.write(members="def ops(self): return {'onnx.Neg'}").run().results
    assert (row.status, row.findings[0].kind) == ("fail", "missing")


def test_fewer_cases_fail_unless_a_flag_asks_for_them(project):
    old = project.write(SLIGHT).update()
    assert project.run(examples=20).exit_status == 0
    assert fails_with(project.run(examples=20, from_project=("examples",)), "--examples 40")
    fewer = project.write(SLIGHT, "default_examples = 20").run()
    assert fails_with(fewer, "fewer cases") and "down from 40" in regressions(old, fewer)[0]
    assert project.update().exit_status == 1
    project.edit("examples = 40", "examples = 20")
    assert project.update().exit_status == project.run().exit_status == 0


@pytest.mark.parametrize(
    ("key", "narrow"), [("suites", "regressions"), ("ops", "Neg"), ("dtypes", "float32")]
)
def test_a_flag_may_narrow_a_run_and_pyproject_may_not(project, monkeypatch, key, narrow):
    project.update(ops=("Abs", "Neg"))
    flag = key.removesuffix("s")
    (project.folder / "pyproject.toml").write_text(f'[tool.kernelproof]\n{flag} = "{narrow}"\n')
    case = {"op": "Neg", "inputs": {"x": {"dtype": "float32", "shape": [], "values": [1]}}}
    (project.folder / "case.json").write_text(json.dumps(case))
    monkeypatch.chdir(project.folder)

    def run(flags):
        chosen = {key: (narrow,), "from_project": configured(flags).from_project}
        return project.run(cases=("case.json",), **chosen)

    assert run({key: [narrow]}).exit_status == 0
    assert fails_with(run({}), f"`{flag}` in pyproject.toml leaves out")


@pytest.mark.parametrize("sample", [{"seed": 5, "examples": 16}, {"dtypes": ("float32",)}])
def test_on_other_cases_an_entry_still_limits_the_error(project, sample):
    project.write(ZEROS).update()
    assert project.run(**sample).exit_status == 0
    for worse in (HUGE, f"{ZEROS}\nif x.ndim: raise ValueError", "raise Unsupported('no')"):
        assert project.write(worse).run(**sample).exit_status in (1, 3)
    assert project.write(members="def ops(self): return {'Abs'}").run(**sample).exit_status == 1


def test_a_dtype_that_was_always_declined_is_no_loss_when_it_is_chosen(project):
    project.write("if not is_float: raise Unsupported('floats only')").update()
    (row,) = project.run(dtypes=("int32",)).results
    assert (row.status, row.findings) == ("uncovered", ())


@pytest.mark.parametrize(("changed", "status"), [(0, 0), (1, 0), (2, 1)])
def test_a_record_is_stale_once_half_of_its_blocks_are_of_other_cases(project, changed, status):
    project.update()
    stored = json.loads(project.record.read_text())
    blocks = stored["rows"][0]["record"]["blocks"]
    for name in list(blocks)[len(blocks) - changed :]:
        blocks[name[::-1]] = blocks.pop(name)
    project.record.write_text(json.dumps(stored, sort_keys=True))
    run = project.run()
    assert (run.exit_status, bool(caveats(run))) == (status, bool(changed))
    assert project.run(seed=3).exit_status == 0


def test_a_baseline_that_never_had_a_record_works_on_its_entries(project):
    project.baseline.write_text(BY_HAND)
    run = project.write(ZEROS).run()
    assert run.exit_status == 0 and "has no record of mine" in caveats(run)[0]
    assert project.write(HUGE).run().exit_status == 1


def test_format_2_takes_the_size_of_a_large_error_from_its_record(project):
    small = "if is_float and y.size > 1: y.flat[0] = 777"
    project.write(small).update()
    measured = project.files()
    head = (
        project.baseline.read_text().partition("[[terms]]")[0].replace("format = 3", "format = 2")
    )
    project.baseline.write_text(head.replace("error = 800.0", "error = 1.0"))
    rows = json.loads(project.record.read_text())
    rows["rows"][0]["entries"] = digest_of(Baseline.read(project.baseline).known)
    project.record.write_text(json.dumps(rows))
    for _ in ("format 2", "format 3, once another op is updated"):
        assert project.write(small).run().exit_status == project.run(seed=4).exit_status == 0
        assert project.write(small + "000").run(seed=4, examples=16).exit_status == 1
        project.write().update(ops=("Abs",))
        assert "unmeasured = true" in project.baseline.read_text()
    project.write(small).update()
    assert measured["known.toml"].partition("[covered]")[0] in project.baseline.read_text()


def test_an_occasional_entry_of_format_2_gets_its_size_where_it_shows(project):
    project.write().update()
    entry = BY_HAND + "symptom = { error = 1.0 }\noccasional = true\n"
    project.baseline.write_text(entry)
    assert project.write(HUGE).run().exit_status == 1
    assert project.update().exit_status == 0
    known = Baseline.read(project.baseline).known
    assert known[0].occasional and not any(form.symptom.unmeasured for form in known)
    assert max(form.symptom.error for form in known) == 800 and project.run().exit_status == 0
    assert project.write(HUGE + "000").run().exit_status == 1


def test_a_fault_that_strikes_by_luck_may_not_spread(project):
    noise = "if is_float and y.size {}: y = y + np.random.uniform(1, 2, y.shape).astype('f')"
    members = "default_examples = 120"
    project.write(noise.format("% 7 == 3"), members).update()
    project.edit("traits = [", "traits = [] # [")
    old = project.update()
    assert "varies = true" in project.baseline.read_text() and project.run().exit_status == 0
    (row,) = (new := project.write(noise.format("> 0"), members).run()).results
    assert row.status == "fail" and "more do" in row.findings[0].earlier
    assert regressions(old, new)
    assert project.update().exit_status == project.run().exit_status == 0


def test_an_occasional_entry_excuses_only_its_traits_and_size(project):
    project.write(SLIGHT).update()
    project.edit("kind =", "occasional = true\nkind =")
    assert project.run().exit_status == 0
    for worse in (ZEROS, f"{SLIGHT}\nif not is_float: y = y + 1"):
        assert project.write(worse).run().exit_status == 1


@pytest.mark.parametrize("is_recorded", [True, False])
def test_an_occasional_fault_may_not_spread_beyond_its_record(project, is_recorded):
    slight, members = (
        "if is_float and y.size {}: y = y * np.float32(1.0001)",
        "default_examples = 120",
    )
    project.write(rare := slight.format("% 7 == 3"), members).update()
    project.edit("traits = [", "occasional = true\ntraits = [] # [")
    project.write(rare if is_recorded else "", members).update()
    assert project.write(rare, members).run().exit_status == 0
    assert project.write(slight.format("> 0"), members).run().exit_status == is_recorded


def test_diff_says_which_changes_the_new_baseline_accepts(project, capsys):
    def accepted(run):
        write_report(run, project.folder / "new")
        status, out, _ = command(capsys, "diff", "--json", old, project.folder / "new")
        return status, {change["accepted"] for change in json.loads(out)}

    write_report(project.update(), old := project.folder / "old")
    assert accepted(project.write(SLIGHT).run()) == (1, {False})
    assert accepted(project.update()) == (1, {True})
