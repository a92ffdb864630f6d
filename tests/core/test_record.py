from dataclasses import replace

import numpy as np
import pytest

from kernelproof.core.baseline.entries import Known
from kernelproof.core.baseline.gate import Gate
from kernelproof.core.case import Case
from kernelproof.core.errors import UsageError
from kernelproof.core.record import Failure, Record, State, fingerprint
from kernelproof.core.results import Result, Status
from kernelproof.core.symptom import Symptom, words_of
from kernelproof.reference.cases.generation import block_sizes

WRONG = Failure("value", Symptom("", 1.2e-4, 3, special=True), frozenset({"nan", "rank>=2"}))
RAISED = Failure("error", Symptom("it's é:*"), frozenset({"empty"}))
GARBAGE = Failure("value", Symptom(error=float("inf"), extent=1))


def test_a_record_reads_back_as_it_was_written():
    block = (*[State.PASSED] * 40, WRONG, WRONG, State.DECLINED, RAISED, GARBAGE, State.SKIPPED)
    record = Record("Add", 3, {"abc": block}, ("float32",), ("int32",))
    assert Record.from_json(record.to_json()) == record
    lean = Record.from_json(record.to_json(traits=False))
    assert lean.blocks["abc"][40] == replace(WRONG, traits=frozenset())


@pytest.mark.parametrize("text", ["x", "9999999*p", "value:1:0:0:0", "value:0:1.2.3:0:0", "value:"])
def test_a_damaged_block_is_refused(text):
    with pytest.raises(UsageError, match=r"blocks\.abc"):
        Record.from_json({"blocks": {"abc": text}, "messages": [""]})


def test_a_fingerprint_tells_cases_apart():
    x = np.float32([1, 2])
    cases = [Case("Neg", {"x": value}) for value in (x, x[::-1], x[None], x.view("i"))]
    cases += [Case("Abs", {"x": x}), Case("Neg", {"x": x}, {"axis": 1})]
    assert len({fingerprint([case]) for case in cases}) == len(cases)
    assert fingerprint(cases[:1]) == fingerprint([Case("Neg", {"x": x.copy()})])


@pytest.mark.parametrize("examples", [1, 2, 21, 52, 400, 1234])
def test_blocks_hold_every_case_and_part_at_the_boundary_set(examples):
    ends = np.cumsum(block_sizes(examples))
    assert ends[-1] == examples and min(200, examples // 2) in (0, *ends)


def test_words_leave_out_what_varies_from_call_to_call():
    told = "Fail: /tmp/xkq/a.cc:{} at {:#x}, shape [{}] of float{}: no kernel"
    assert words_of(told.format(1, 0xFEED01, "2, 3", 32)) == "Fail at shape of no kernel"
    assert words_of(told.format(77, 0xAB, "", 16)) == "Fail at shape of no kernel"


@pytest.mark.parametrize(
    ("entry", "seen", "allowed"),
    [
        (Symptom(error=1e-4), Symptom(error=8e-4, extent=999), True),
        (Symptom(error=1e-4), Symptom(error=1e-3), False),
        (Symptom(error=1e-4), Symptom(special=True), False),
        (Symptom(special=True), Symptom(error=0.5, special=True), False),
        (Symptom(error=1), Symptom(error=8, special=True), True),
        (Symptom(error=1), Symptom(error=777), False),
        (Symptom(error=1), Symptom(error=float("inf")), False),
        (Symptom(error=float("inf")), Symptom(error=float("inf")), True),
        (Symptom(error=1), Symptom("malformed"), False),
        (Symptom("bad rank"), Symptom("bad rank of x"), True),
        (Symptom("bad rank"), Symptom("bad shape"), False),
        (Symptom(extent=1), Symptom(extent=10), False),
    ],
)
def test_what_a_symptom_allows(entry, seen, allowed):
    assert entry.allows(seen) == allowed


@pytest.mark.parametrize(
    ("before", "now", "known"),
    [("crash", "timeout", True), ("timeout", "crash", True), ("error", "crash", False)],
)
def test_a_stray_write_may_crash_or_hang_as_the_heap_decides(before, now, known):
    gate, row = Gate([Known("mine", "Neg", "crash")]), Result("ops", "mine", "Neg", Status.FAIL)
    ruling = gate.rule(row, "Neg", Failure(now, Symptom()), Failure(before, Symptom()))
    assert ruling.known == known
