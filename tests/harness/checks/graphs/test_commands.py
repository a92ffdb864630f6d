"""A graph's finding, from the run through its files to a baseline."""

import json
import subprocess
import sys

import onnx
import pytest
from graph_cases import graph_of
from helpers import kernelproof, tfjs
from runs import HOSTILE, command, row

from kernelproof.core.case import CaseFile
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import LIBRARY
from kernelproof.core.results import BackendInfo, Finding, Run
from kernelproof.harness.checks.replay import load_case
from kernelproof.reference.graphs.tolerance import GraphExpectation
from kernelproof.reports.folder import write_report

RUN = ("run", "--suite=graphs", "--op=onnx.transposed-matmul", "--examples=50")


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    ran = kernelproof(tmp_path_factory.mktemp("graphs"), *RUN, "--backend=onnxruntime")
    findings = ran.row("onnx.transposed-matmul")["findings"]
    return ran, next(finding for finding in findings if finding["kind"] == "value")


def last_line(*words, cwd=None):
    done = subprocess.run(words, capture_output=True, text=True, cwd=cwd)
    return (done.stdout.splitlines() or [done.stderr])[-1]


@pytest.mark.xdist_group("found graph")
def test_a_finding_comes_with_a_model_a_script_and_a_case_that_replays(found, capsys, tmp_path):
    ran, finding = found
    assert ran.status == 1 and finding["optimizers"] == ["MatmulTransposeFusion"]
    assert "= MatMul(" in ran.stdout and "of its 72 optimiser passes" in ran.stdout
    model = onnx.load(ran.out / finding["model"])
    assert [node.op_type for node in model.graph.node] == ["Transpose", "MatMul"]
    assert last_line(sys.executable, ran.out / finding["script"]) == "FAULT: wrong values"
    for backend, status in (("onnxruntime", 1), ("onnxruntime:optimize=off", 0)):
        replay = ("replay", ran.out / finding["case"], "--in-process", "--backend", backend)
        assert command(capsys, *replay)[0] == status
    command(capsys, "merge", ran.out, "--out", tmp_path)
    assert (tmp_path / finding["model"]).read_bytes() == (ran.out / finding["model"]).read_bytes()


@pytest.mark.xdist_group("found graph")
def test_a_baseline_and_diff_know_the_fault_and_its_cure(found, capsys, tmp_path):
    ran, _ = found
    gated = (*RUN, "--backend=onnxruntime", "--baseline=known.toml")
    assert kernelproof(tmp_path, *gated, "--update-baseline").status == 0
    again = kernelproof(tmp_path, *gated)
    assert (again.status, again.row("onnx.transposed-matmul")["status"]) == (0, "known")
    assert command(capsys, "diff", ran.out, again.out)[0] == 0
    clean = again.report
    clean["results"][0] |= {"findings": [], "status": "pass", "record": None}
    (tmp_path / "clean.json").write_text(json.dumps(clean))
    assert command(capsys, "diff", tmp_path / "clean.json", ran.out)[0] == 1


@pytest.mark.parametrize("backend", ["opengl", "tfjs-cpu"])
@pytest.mark.parametrize(("shift", "verdict"), [(0, "OK"), (1, "FAULT: wrong values")])
def test_the_script_of_a_chain_runs_it(tmp_path, backend, shift, verdict):
    graph = graph_of(lambda g, x: g("Concat", x * 2, x, axis=0), [1, 2], idiom="view-chain")
    witness = GraphExpectation(graph, LIBRARY).witness(None)
    witness = CaseFile(witness.case, (witness.expected[0] + shift,), allowed=witness.allowed)
    rows = (row("view-chain", Finding("value", None, HOSTILE, witness=witness), backend=backend),)
    versions = dict.fromkeys(["@tensorflow/tfjs-core", "@tensorflow/tfjs-backend-cpu"], "4.22.0")
    run = write_report(Run(0, True, {backend: BackendInfo(True, "", versions)}, rows), tmp_path)
    script = tmp_path / run.results[0].findings[0].script
    runner = sys.executable if script.suffix == ".py" else "node"
    assert last_line(runner, script, cwd=tfjs()) == verdict


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda g: g["nodes"].reverse(), r"graph\.nodes\[0\]: no earlier node"),
        (lambda g: g["nodes"][0].update(op="onnx.Ad"), "unknown op"),
        (lambda g: g["nodes"][0].update(op="Add"), "family"),
        (lambda g: g["nodes"][0].update(inputs=[]), r"graph\.nodes\[0\]\.inputs: must be"),
        (lambda g: g["nodes"][0].update(outputs=["x0"]), "name of its own"),
        (lambda g: g["nodes"][0].update(attrs={"axis": 1}), "no attributes"),
        (lambda g: g["nodes"][0].update(guard="x0"), "one boolean"),
        (lambda g: g.update(outputs=["x0"]), r"graph\.outputs"),
        (lambda g: g.update(nodes=g["nodes"] * 999), "limit of 500"),
        (lambda g: g.pop("nodes"), r"graph\.nodes: is missing"),
    ],
)
def test_a_damaged_graph_is_refused_with_its_place(tmp_path, damage, words):
    data = graph_of(lambda g, x: g("Neg", x + 1), [1]).case.to_json()
    (path := tmp_path / "case.json").write_text(json.dumps(data))
    assert load_case(path).family == "onnx"
    damage(data["graph"])
    path.write_text(json.dumps(data))
    with pytest.raises(UsageError, match=words):
        load_case(path)
