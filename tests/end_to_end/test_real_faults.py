"""Generation alone finds the faults of released TensorFlow.js, and shrinks them."""

import json

import pytest
from helpers import ROOT, tfjs

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.checks.replay import load_case, replay_case
from kernelproof.harness.session import Session

# For each corpus file, the traits by which a finding is known to be that fault and no other.
FAULTS = {
    "all-empty": {"empty"},
    "batch-to-space-leak": set(),
    "cast-to-bool": {"dtype=bool", "fraction"},
    "clip-int32": {"input=int32"},
    "depthwise-same-padding": {"pad=same", "strides>1"},
    "maximum-nan": {"nan"},
    "maxpool-1x1": set(),
    "prelu-alpha-axis": {"broadcast"},
    "sum-int32": {"input=int32"},
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_fault_is_found_shrunk_and_replayed(name, tmp_path):
    path = ROOT / "suites" / "corpus" / "tfjs" / f"{name}.json"
    fails_on, saved = json.loads(path.read_text())["fails_on"], load_case(path)
    settings = Settings(backends=(fails_on["backend"],), tfjs=str(tfjs(fails_on["version"])))
    with Session(settings) as session:
        (runner,) = session.runners
        (sample,) = replay_case(session, runner, saved).findings
        findings = check_op(session, runner, sample.op).findings
        alike = [f for f in findings if f.kind == sample.kind and FAULTS[name] <= set(f.traits)]
        smallest = min(alike, key=lambda finding: finding.witness.case.size).witness
        assert smallest.case.size <= 8
        (tmp_path / "case.json").write_text(json.dumps(smallest.to_json()))
        assert replay_case(session, runner, load_case(tmp_path / "case.json")).status == "fail"


@pytest.mark.parametrize(("timeout", "words"), [(Settings.timeout, "CPU time"), (1, "within 1 s")])
def test_a_real_endless_loop_is_known_by_its_cpu_time_unless_a_deadline_is_given(timeout, words):
    saved = load_case(ROOT / "suites/corpus/tfjs/resize-nearest-grad-one-pixel.json")
    with Session(Settings(backends=("tfjs-cpu",), tfjs=str(tfjs()), timeout=timeout)) as session:
        (finding,) = replay_case(session, session.runners[0], saved).findings
    assert finding.kind == "timeout" and words in finding.message
