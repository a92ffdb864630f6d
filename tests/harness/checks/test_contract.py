"""Each rule of the contract, kept and broken, on backends written for the purpose."""

import textwrap

import pytest
from helpers import kernelproof, write_backend

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.contract.rules import RULES, check_rule
from kernelproof.harness.session import Session

ADD = 'return [inputs["a"] + inputs["b"]]'
ADD_AND_IDENTITY = f'if op == "Identity":\n    return [inputs["x"]]\n{ADD}'
MEMORY = """
buffers = {}
def upload(self, array):
    self.buffers[handle := object()] = [array, 1]
    return handle
def download(self, handle):
    return self.buffers[handle][0]
def retain(self, handle):
    self.buffers[handle][1] += 1
def release(self, handle):
    self.buffers[handle][1] -= 1
    if not self.buffers[handle][1]:
        del self.buffers[handle]
def execute(self, op, inputs, attrs):
    self.retain(inputs["x"])
    return [inputs["x"]]
def live_buffers(self):
    return len(self.buffers)
"""


def contract(backend, rules=RULES, **settings):
    with Session(Settings(backends=(backend,), **settings)) as session:
        runner = session.start(session.runners[0])
        return {rule: row for rule in rules if (row := check_rule(session, runner, rule))}


def broken(results):
    return {
        rule: " ".join(finding.message for finding in result.findings)
        for rule, result in results.items()
        if result.status != "pass"
    }


def with_memory(folder, override=""):
    more = MEMORY + textwrap.dedent(override)
    return write_backend(folder, ADD_AND_IDENTITY, ("Add", "Identity"), more=more)


def contract_findings(ran):
    rows = ran.report["results"]
    return [f for row in rows for f in row["findings"] if f["kind"] == "contract"]


def test_a_minimal_backend_passes_and_has_rows_only_for_rules_that_apply(tmp_path):
    results = contract(write_backend(tmp_path, ADD))
    assert list(results) == ["interface", "methods", "ops-run", "error-recovery"]
    assert not broken(results)


def test_sound_device_memory_passes(tmp_path):
    results = contract(with_memory(tmp_path))
    assert {"round-trip", "reference-counts", "live-buffers"} <= results.keys()
    assert not broken(results)


@pytest.mark.parametrize(
    ("override", "rule", "words"),
    [
        (
            "def retain(self, handle): pass",
            "reference-counts",
            "a retained tensor does not outlive",
        ),
        (
            "def execute(self, op, inputs, attrs): return [inputs['x']]",
            "reference-counts",
            "the output of Identity does not outlive",
        ),
        ("def release(self, handle): pass", "live-buffers", "grow by 1 with each upload"),
        (
            """
            def download(self, handle):
                array = self.buffers[handle][0]
                return array.astype(np.int16).astype(np.int32) if array.dtype == np.int32 else array
            """,
            "round-trip",
            "int32 data does not survive",
        ),
        ("def download(self, handle): raise NotImplementedError", "methods", "download is a stub"),
        ("run = kernelproof.Backend.run", "methods", "has no method run"),
        ("def run(self, op, inputs): return []", "methods", "run(self, op, inputs, attrs)"),
        ("interface_version = 2", "interface", "version 2 of the backend interface"),
    ],
)
def test_each_break_is_named_by_its_rule(tmp_path, override, rule, words):
    assert words in broken(contract(with_memory(tmp_path, override), [rule]))[rule]


def test_an_op_that_never_runs_breaks_the_contract_and_one_that_sometimes_fails_does_not(tmp_path):
    body = """
    if op == "Neg" or inputs["x"].ndim != 1:
        raise RuntimeError("no kernel")
    return [abs(inputs["x"])]
    """
    backend = write_backend(tmp_path, body, ("Abs", "Neg"))
    (finding,) = contract(backend, ["ops-run"])["ops-run"].findings
    assert (finding.op, finding.witness.case.op) == ("Neg", "Neg")
    assert not broken(contract(backend, ["ops-run"], ops=("Abs",)))


def test_an_error_that_poisons_the_next_call(tmp_path):
    body = """
    if self.busy:
        raise RuntimeError("still busy")
    self.busy = True
    total = inputs["a"] + inputs["b"]
    self.busy = False
    return [total]
    """
    found = broken(contract(write_backend(tmp_path, body, more="busy = False")))
    assert list(found) == ["error-recovery"]
    assert "still busy" in found["error-recovery"]


def test_a_leak_is_found_around_each_case_and_blocks_nothing(tmp_path):
    more = "live = 0\ndef live_buffers(self): return self.live"
    backend = write_backend(tmp_path, f"self.live += 1\n{ADD}", more=more)
    suites = ("--suite", "contract", "--suite", "ops")
    ran = kernelproof(
        tmp_path, "run", "--backend", backend, *suites, "--op", "Add", "--examples", 4
    )
    assert ran.row("live-buffers")["status"] == "fail"
    assert {finding["kind"] for finding in ran.row("Add")["findings"]} == {"leak"}


@pytest.mark.parametrize("options", [(), ("--suite", "ops"), ("--suite", "ops", "-n", 2)])
def test_a_blocking_break_is_told_once_and_no_op_runs(tmp_path, options):
    body = f"open('ran', 'w')\n{ADD}"
    backend = write_backend(tmp_path, body, ("Add", "Sub"), more="interface_version = 99")
    ran = kernelproof(tmp_path, "run", "--backend", backend, "--op", "Add", "--op", "Sub", *options)
    assert ran.status == 1
    assert [ran.row(op, suite="ops")["status"] for op in ("Add", "Sub")] == ["blocked"] * 2
    (finding,) = contract_findings(ran)
    assert "version 99" in finding["message"]
    assert "pip install --upgrade kernelproof" in ran.stdout
    assert not (tmp_path / "ran").exists()


def test_a_break_that_the_baseline_accepts_blocks_nothing(tmp_path):
    backend = write_backend(tmp_path, ADD, more="interface_version = 2")
    known = 'format = 1\n[[known]]\nbackend = "mine"\nop = "interface"\nkind = "contract"\n'
    (tmp_path / "known.toml").write_text(known)
    options = ("--suite", "contract", "--op", "Add", "--baseline", "known.toml")
    ran = kernelproof(tmp_path, "run", "--backend", backend, *options)
    assert ran.status == 0
    assert [ran.row(rule)["status"] for rule in ("interface", "ops-run")] == ["known", "pass"]
