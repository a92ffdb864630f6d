"""Each thing that `check` looks for, on backends that are wrong in one way."""

import numpy as np
import pytest
from helpers import kernelproof, write_backend
from model_helpers import OPS, checked, numpy_backend, small_graph

import kernelproof as package
from kernelproof.core.errors import UsageError
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.models.check import ModelCheck
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.harness.session import Session
from kernelproof.models.tfjs.builder import GraphBuilder

# A loader of its own, which computes the small graph in one piece.
NATIVE = """
model_formats = {{"tfjs-graph"}}
held = 0
def live_buffers(self):
    return self.held
def load_model(self, source):
    backend = self
    self.held += 2
    class Loaded(kernelproof.LoadedModel):
        first = None
        def run(self, inputs):
            y = np.exp(np.maximum(inputs["x"] * np.float32([2, -4, 6, 1]), 0))
            self.first = y if self.first is None else self.first
            return [{result}]
        def dispose(self):
            backend.held -= {freed}
    return Loaded()
"""


@pytest.fixture
def model(tmp_path):
    return small_graph().save(tmp_path / "model")


def native(folder, result="y", freed=2):
    return numpy_backend(folder, more=NATIVE.format(result=result, freed=freed))


def summary(row):
    return [(finding.kind, finding.op, finding.node) for finding in row.findings]


def test_a_minimal_backend_passes_through_the_api(model, tmp_path):
    report = package.check(model, [numpy_backend(tmp_path)])
    assert (bool(report), report.passed, report.avoid) == (True, ["mine"], [])
    judged, warmed = report.results
    assert [node["op"] for node in judged.details["nodes"]] == [
        *("Multiply", "Multiply", "ZerosLike", "Maximum", "Exp")
    ]
    assert judged.details["end_to_end"]["worst"] < 1
    assert set(warmed.details["times_ms"]) == {"load", "first_run", "steady"}
    assert str(report).endswith("on unspecified: judged 5 nodes and the outputs, at 1 shape")


def test_every_bad_node_is_named_and_no_other(model, tmp_path):
    backend = numpy_backend(tmp_path, "if op == 'Multiply': y = y * np.float32(1.001)")
    ran = kernelproof(tmp_path, "check", model, "--backend", backend)
    findings = ran.row(str(model), suite="models")["findings"]
    assert ran.status == 1
    assert [(f["op"], f["node"]) for f in findings] == [
        ("Multiply", "scaled"),
        ("Multiply", "doubled"),
    ]
    assert all(len(x["values"]) == 1 for f in findings for x in ran.case(f)["inputs"].values())
    assert "scaled and 1 more node" in ran.stdout
    assert ran.stdout.splitlines()[-1] == "Avoid: mine on unspecified: wrong value in Multiply"


def test_a_baseline_entry_for_the_op_covers_its_nodes(model, tmp_path):
    baseline = tmp_path / "baseline.toml"
    baseline.write_text('format = 1\n[[known]]\nbackend = "mine"\nop = "Exp"\nkind = "error"\n')
    backend = numpy_backend(tmp_path, "if op == 'Exp': raise RuntimeError('no')")
    assert [row.status for row in checked(model, backend, baseline=str(baseline))] == ["known"] * 2


def test_all_missing_kernels_are_reported_at_once(model, tmp_path):
    judged, warmed = checked(model, numpy_backend(tmp_path, ops=("Add", "Maximum", "Exp")))
    assert summary(judged) == [("missing", "Multiply", "scaled"), ("missing", "ZerosLike", "floor")]
    assert "scaled, doubled" in judged.findings[0].message
    assert warmed.status == "missing"


def test_a_refusal_fails_the_check(model, tmp_path):
    backend = numpy_backend(tmp_path, "if op == 'Exp': raise kernelproof.Unsupported('too hard')")
    judged, warmed = checked(model, backend)
    assert summary(judged) == summary(warmed) == [("error", "Exp", "y")]
    assert judged.findings[0].witness.case.size == 1


def test_a_hang_names_its_phase_and_node(model, tmp_path):
    backend = numpy_backend(tmp_path, "if op == 'Exp': __import__('time').sleep(600)")
    with Session(Settings(backends=(backend,), timeout=2)) as session:
        row, _ = ModelCheck(session, session.runners[0], prepare(model)).quick()
    assert summary(row) == [("timeout", "Exp", "y")]
    assert row.findings[0].message.startswith("during the warm-up on zeros: no answer within 2 s")


def test_a_slow_warm_up_fails_only_past_its_budget(model, tmp_path):
    backend = numpy_backend(tmp_path, "if op == 'Exp': __import__('time').sleep(0.05)")
    judged, warmed = checked(model, backend, warmup_budget=20)
    assert (judged.status, summary(warmed)) == ("pass", [("slow", None, None)])


def test_a_native_loader_is_judged_end_to_end(model, tmp_path):
    rows = checked(model, native(tmp_path), warmup_budget=60_000)
    assert [row.status for row in rows] == ["pass", "pass"]
    judged, warmed = checked(model, native(tmp_path, "y * np.float32(1.001)", freed=1))
    assert summary(judged) == [("value", None, None)]
    assert "empirical" in judged.findings[0].message
    assert [f.message for f in warmed.findings] == ["it leaks 1 buffer per load and disposal"]


def test_a_warm_up_that_changes_later_answers_is_caught(model, tmp_path):
    judged, warmed = checked(model, native(tmp_path, "self.first"))
    assert (judged.status, summary(warmed)) == ("pass", [("state", None, None)])


def test_a_second_input_must_not_get_the_first_result(model, tmp_path):
    twist = "if op == 'Exp' and inputs['x'].any(): y = vars(self).setdefault('kept', y)"
    with Session(Settings(backends=(numpy_backend(tmp_path, twist),))) as session:
        row, _ = ModelCheck(session, session.runners[0], prepare(model)).quick()
    assert [f.message for f in row.findings] == [
        "the run on a second input returned the result of the run after the warm-up"
    ]


def test_the_suites_tell_order_dependence_from_plain_faults(model, tmp_path):
    twist = (
        "key = (op, *(x.shape for x in inputs.values()), y.dtype)\n"
        "if op == 'Exp': y = vars(self).setdefault('cache', {}).setdefault(key, y)\n"
        "if op == 'Maximum': y = y + 1\n"
        "if op == 'Multiply' and not hasattr(self, 'warm'): self.warm, y = True, y + 1"
    )
    ops = [word for op in OPS for word in ("--op", op)]
    backend = numpy_backend(tmp_path, twist)
    ran = kernelproof(tmp_path, "run", "--suite", "warmup", "--backend", backend, *ops)
    rows = {row["subject"]: row for row in ran.report["results"]}
    assert {op: [f["kind"] for f in row["findings"]] for op, row in rows.items()} == {
        **{op: [] for op in ("Add", "Maximum", "ZerosLike")},
        **{op: ["state"] for op in ("Exp", "Multiply")},
    }
    assert (rows["Add"]["status"], rows["Maximum"]["status"]) == ("pass", "uncovered")
    assert len(ran.case(rows["Exp"]["findings"][0])["before"]) == 1


def test_a_missing_op_is_coverage_for_built_in_models_only(model, tmp_path):
    backend = numpy_backend(tmp_path, ops=("Add",))
    ran = kernelproof(tmp_path, "run", "--suite", "models", "--backend", backend, "--model", model)
    statuses = {row["subject"]: row["status"] for row in ran.report["results"]}
    built_in = dict.fromkeys(("mobilenet", "detector", "attention"), "missing")
    assert statuses == built_in | {str(model): "fail"}


@pytest.mark.parametrize("profile", [(), ("--profile", "half-float")])
def test_check_records_its_settings_for_the_replay_command_and_the_script(tmp_path, profile):
    wrong = numpy_backend(tmp_path, "y = y + np.float32(op == 'Exp')")
    (tmp_path / "pyproject.toml").write_text('[tool.kernelproof]\nshard = "1/2"')
    ran = kernelproof(tmp_path, "check", small_graph().save(tmp_path), "--backend", wrong, *profile)
    (finding,) = (finding for row in ran.report["results"] for finding in row["findings"])
    assert "shard" not in ran.report["settings"]
    assert ("--profile half-float" in (ran.out / "index.html").read_text()) == bool(profile)
    assert (finding["script"] is None) == bool(profile)


def test_a_product_past_the_limit_is_refused_before_it_is_computed(tmp_path):
    def outer_product(side):
        graph = GraphBuilder()
        graph.add("MatMul", graph.input("x", [side, 1]), np.ones((1, side)), name="y")
        return graph.save(tmp_path)

    assert prepare(outer_product(200)).trace.outputs["y"].shape == (200, 200)
    for side in (8193, 20_000):
        with pytest.raises(UsageError, match=r"'y' cannot run: .* limit of 67,108,864 elements"):
            prepare(outer_product(side))


WRAPPER = """
def __init__(self):
    from kernelproof.backends.opencl.backend import OpenCL
    self.inner = OpenCL()
def __getattr__(self, name):
    return getattr(self.inner, name)
"""


@pytest.mark.parametrize(("factor", "status"), [(1, "pass"), (2, "fail")])
def test_a_wrapper_of_a_device_is_tested_through_its_own_run(tmp_path, factor, status):
    body = f"return [y * {factor} for y in self.inner.run(op, inputs, attrs)]"
    backend = write_backend(tmp_path, body, OPS, more=WRAPPER)
    with Session(Settings(backends=(backend,))) as session:
        case = prepare(small_graph().save(tmp_path))
        assert ModelCheck(session, session.runners[0], case).quick()[0].status == status
