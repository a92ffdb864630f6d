"""What the harness makes of wrong answers: their kind, their grouping and their shrunk cases."""

import json
import textwrap
from dataclasses import replace

import numpy as np
import pytest
from helpers import write_backend

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session
from kernelproof.reference import registry
from kernelproof.reference.bounds.bounded import Bounded

OPERANDS = 'a, b = inputs["a"], inputs["b"]\n'


@pytest.fixture
def check(tmp_path):
    def run(body, op="Add", more="", **settings):
        backend = write_backend(tmp_path, OPERANDS * (op == "Add") + body, ops=[op], more=more)
        with Session(Settings(backends=(backend,), **{"examples": 160} | settings)) as session:
            (runner,) = session.runners
            return guarded(session, runner, "ops", op, lambda: check_op(session, runner, op))

    return run


def test_a_right_backend_passes_and_overflow_is_only_a_note(check):
    saturating = "return [a + b if a.dtype.kind == 'f' else np.clip(a + 0. + b, -2**31, 2**31 - 1).astype('i')]"  # noqa: E501
    result = check(saturating)
    assert (result.status, result.cases) == ("pass", 160)
    assert [note.message for note in result.notes] == ["integer overflow"]
    assert {"empty", "scalar", "rank>=6", "nan", "large-int", "broadcast"} <= set(result.traits)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        ("return [a - b]", "value", "wrong value"),
        ("return [(a + b).astype('float64')]", "dtype", "float64"),
        ("return [(a + b)[None]]", "shape", "wrong shape"),
        ("return a + b", "error", "must return a list"),
        ("sys.exit(0)", "error", "SystemExit"),
        ("c = a + b; a[...] = 7; return [c]", "value", "overwrote its input a"),
    ],
)
def test_each_kind_of_wrong_answer_is_shrunk_to_one_element(check, body, kind, words):
    finding = check(body, examples=24).findings[0]
    assert finding.kind == kind
    assert words in finding.message
    assert finding.witness.case.size == 2


def test_one_fault_does_not_hide_the_next(check):
    result = check(
        "c = np.array(a + b)\n"
        "if c.dtype.kind == 'i': return [(a.astype('f') + b.astype('f')).astype('i')]\n"
        "return [np.where(np.isnan(a), 0, c * (c.ndim < 5)).astype('f')]"
    )
    traits = [set(finding.traits) for finding in result.findings]
    assert {"input=float32", "nan"} in traits
    assert {"input=float32", "rank>=5"} in traits
    assert any({"input=int32", "large"} <= found for found in traits)
    assert len(traits) == 3


def test_a_dropped_tail_shrinks_to_the_vector_width(check):
    body = (
        "x = inputs['x']; y = np.array(-x); n = x.size\n"
        "if n > 16: y.reshape(-1)[n // 16 * 16 :] = 0\nreturn [y]"
    )
    sizes = [finding.witness.case.size for finding in check(body, "Neg").findings]
    assert 17 <= min(sizes) <= 20


def test_a_fault_that_needs_an_earlier_case_is_state_and_names_it(check):
    body = "seen = self.__dict__.setdefault('seen', {})\nreturn [seen.setdefault((a.shape, b.shape, a.dtype), a + b)]"  # noqa: E501
    (finding,) = check(body, examples=16).findings
    assert finding.kind == "state"
    assert len(finding.witness.before) == 1


def test_a_finding_that_cannot_be_shrunk_describes_its_own_witness(check):
    body = """
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls > 1:
            return [np.full_like(a + b, 7777)]
        return [a + b if (a == 1).all() and (b == 1).all() else np.full_like(a + b, 5555)]
    """
    findings = check(textwrap.dedent(body), examples=40).findings
    unshrunk = [finding for finding in findings if finding.kind == "value"]
    assert unshrunk and all("got 5555" in finding.message for finding in unshrunk)


def test_a_fault_that_does_not_recur_is_flaky(check, tmp_path):
    once = str(tmp_path / "once")
    body = (
        f"if os.path.exists({once!r}): return [a + b]\nos.mkdir({once!r})\nraise OSError('glitch')"
    )
    (finding,) = check(body, examples=8).findings
    assert finding.kind == "flaky"
    assert "glitch" in finding.message


def test_damage_done_by_a_failing_call_names_that_call(check):
    body = """
if np.isnan(a).any():
    self.damaged = True
    raise OSError("NaN")
return [a - b if self.damaged else a + b]"""
    result = check(body, more="damaged = False", examples=60)
    findings = {finding.kind: finding for finding in result.findings}
    (before,) = findings.pop("state").witness.before
    assert np.isnan(before.inputs["a"]).any() and findings.keys() == {"error"}


@pytest.mark.parametrize(("growth", "status"), [("self.live + 1", "fail"), ("1", "pass")])
def test_a_leak_is_a_finding_and_a_cache_is_not(check, growth, status):
    more = "live = 0\ndef live_buffers(self): return self.live"
    result = check(f"self.live = {growth}\nreturn [a + b]", more=more, examples=8)
    assert result.status == status
    assert all(finding.kind == "leak" for finding in result.findings)


def test_declining_is_uncovered_and_never_a_pass(check):
    more = "extra_dtypes = {'complex64'}"
    result = check("raise kernelproof.Unsupported('not today')", more=more, examples=8)
    assert (result.status, result.declined, result.traits) == ("uncovered", {"not today": 8}, ())


@pytest.mark.parametrize(("declared", "status"), [("set()", "pass"), ("{'complex64'}", "fail")])
def test_only_a_backend_that_declares_complex_is_held_to_it(check, declared, status):
    more = f"extra_dtypes = {declared}"
    assert check("return [(a + b).real]", more=more, examples=40).status == status


def test_an_op_whose_answers_have_no_bound_is_inconclusive(check, monkeypatch):
    def unbounded(a, b):
        return Bounded.exact(a + b).unjudged()

    add = replace(registry.get_op("Add"), reference=unbounded)
    monkeypatch.setitem(registry.DECLARED, "Add", add)
    result = check("return [a - b]", examples=40)
    assert (result.status, result.findings) == ("inconclusive", ())


@pytest.mark.parametrize(("raises", "status"), [("False", "uncovered"), ("(a > 0).all()", "fail")])
def test_a_new_fault_does_not_hide_a_declined_size_from_a_baseline(check, raises, status):
    result = check(
        "if max(a.shape + b.shape, default=0) >= 512:\n"
        f"    raise ValueError() if {raises} else kernelproof.Unsupported('too long')\n"
        "return [a + b + (a.size == b.size == 1)]",
        examples=400,
    )
    assert (result.status, result.own_status) == ("fail", status)


def test_a_broken_reference_is_not_blamed_on_the_backend(check, monkeypatch):
    def broken(a, b):
        raise RuntimeError("our own bug")

    monkeypatch.setitem(registry.DECLARED, "Add", replace(registry.get_op("Add"), reference=broken))
    result = check("return [a + b]", examples=8)
    assert (result.status, result.findings) == ("harness-error", ())


def baseline_of(finding, folder):
    (baseline := folder / "baseline.toml").write_text(
        f"format = 1\n[[known]]\nbackend = 'mine'\nop = '{finding.op}'\nkind = '{finding.kind}'\n"
        f"traits = {json.dumps(finding.traits)}\n"
        f"witness = '{json.dumps(finding.witness.case.to_json())}'\n"
    )
    return baseline


def refusing_matmul(condition):
    return (
        f"a, b = inputs['a'], inputs['b']\nassert not ({condition})\n"
        "a = a.swapaxes(-1, -2) if attrs['transposeA'] else a\n"
        "return [a @ (b.swapaxes(-1, -2) if attrs['transposeB'] else b)]"
    )


@pytest.mark.parametrize(
    ("also", "choices"), [("True", []), ("not attrs['transposeB']", ["transposeB=false"])]
)
def test_a_finding_keeps_only_the_choices_that_matter(check, also, choices):
    long_sum = "a.shape[-2 if attrs['transposeA'] else -1] > 7"
    (finding,) = check(refusing_matmul(f"{long_sum} and {also}"), "BatchMatMul").findings
    assert [trait for trait in finding.traits if trait.startswith("transpose")] == choices


def test_a_known_fault_that_spreads_to_another_choice_is_new(check, tmp_path):
    narrow = refusing_matmul("not attrs['transposeA']")
    (finding,) = check(narrow, "BatchMatMul").findings
    baseline = str(baseline_of(finding, tmp_path))
    assert check(narrow, "BatchMatMul", baseline=baseline, seed=3).status == "known"
    assert check(refusing_matmul("True"), "BatchMatMul", baseline=baseline).status == "fail"


@pytest.mark.parametrize(("hangs", "status"), [("a.ndim > 3", "known"), ("a.ndim == 1", "fail")])
def test_a_known_crash_may_hang_instead_but_only_within_its_traits(check, tmp_path, hangs, status):
    crashing = (
        "from kernelproof.core.errors import Crashed\n"
        "if max(a.ndim, b.ndim) > 2: raise Crashed('it trapped')\nreturn [a + b]"
    )
    (finding,) = check(crashing, examples=24).findings
    settings = {"baseline": str(baseline_of(finding, tmp_path)), "examples": 24, "timeout": 0.5}
    assert check(f"while {hangs}: pass\n{crashing}", **settings).status == status


@pytest.mark.parametrize(("explore", "status"), [(False, "known"), (True, "fail")])
def test_exploring_finds_a_form_that_no_generated_case_has(check, tmp_path, explore, status):
    known = "assert max(a.ndim, b.ndim) < 3\n"
    (finding,) = check(f"{known}return [a + b]").findings
    rare = "assert not (max(a.ndim, b.ndim) == 2 and a.size == b.size == 1 and a == b == 1)\n"
    baseline = str(baseline_of(finding, tmp_path))
    result = check(f"{known}{rare}return [a + b]", baseline=baseline, explore=explore)
    assert result.status == status


def test_an_entry_holds_while_its_witness_fails_in_any_way(check, tmp_path):
    wrong = "return [a + b * (max(a.ndim, b.ndim) < 3)]"
    finding = check(wrong, examples=40).findings[0]
    baseline = str(baseline_of(finding, tmp_path))
    raises = "assert not (a.size == b.size == 1 and a.ndim > 2 and a == b == 1)\n"
    result = check(raises + wrong, baseline=baseline, examples=40)
    assert {(f.kind, f.known) for f in result.findings} == {("value", True), ("error", False)}


def test_a_baseline_covers_its_own_fault_and_no_other(check, tmp_path):
    drops_nan = "np.where(a != a, 0, a + b).astype(a.dtype)"
    (finding,) = check(f"return [{drops_nan}]").findings
    baseline = baseline_of(finding, tmp_path)
    assert check(f"return [{drops_nan}]", baseline=str(baseline), seed=5).status == "known"
    worse = check(f"return [{drops_nan} * (a.ndim < 5)]", baseline=str(baseline))
    assert sorted(finding.known for finding in worse.findings) == [False, True]
    mended = check("return [a + b]", baseline=str(baseline), examples=8)
    assert (mended.status, len(mended.fixed)) == ("pass", 1)


def test_an_adapters_harness_error_is_not_blamed_on_the_backend(check):
    result = check("from kernelproof.core.errors import HarnessError\nraise HarnessError('ours')")
    assert (result.status, result.findings) == ("harness-error", ())
