"""The folder examples/family declares ops, an idiom and a model format, and gets all the rest."""

import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, kernelproof

RIGHT, WRONG = "--backend=tiny_backend.py:Tiny", "--backend=tiny_backend.py:Tiny:fuse=wrongly"
OPS = ("tiny.Dense", "tiny.Flip", "tiny.Rectify")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(ROOT / "examples/family", tmp_path / "family")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def script_says(script):
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


def test_a_right_runtime_passes_every_suite(folder):
    ran = kernelproof(folder, "run", RIGHT, "--examples=60", "--model=model.tiny")
    assert ran.status == 0, ran.stdout + ran.stderr
    subjects = [(op, "ops") for op in OPS] + [("tiny.layer", "graphs"), ("model.tiny", "models")]
    assert {ran.row(name, suite=suite)["status"] for name, suite in subjects} == {"pass"}
    assert "tiny.layer" in (ran.out / "index.html").read_text()
    checked = kernelproof(folder, "check", "model.tiny", RIGHT)
    assert checked.status == 0 and "judged 4 nodes and the outputs" in checked.stdout
    assert kernelproof(folder, "compare", "model.tiny", "model.tiny", RIGHT).status == 0


def test_a_wrong_kernel_is_found_in_its_op_and_in_a_model(folder):
    edit(folder / "tiny_backend.py", "x @ weight,", "x @ weight * np.float32(1.001),")
    ran = kernelproof(folder, "run", RIGHT, "--suite=ops", "--examples=20")
    assert [ran.row(op)["status"] for op in OPS] == ["fail", "pass", "pass"]
    assert script_says(ran.out / ran.row("tiny.Dense")["findings"][0]["script"]).startswith("FAULT")
    findings = kernelproof(folder, "check", "model.tiny", RIGHT).row("model.tiny", suite="models")
    assert [each["node"] for each in findings["findings"]] == ["hidden", "y"]


def test_a_wrong_fusion_gets_a_graph_a_model_a_script_and_a_report(folder):
    ran = kernelproof(folder, "run", WRONG, "--suite=graphs", "--examples=60")
    (finding,) = ran.row("tiny.layer")["findings"]
    assert ran.status == 1 and finding["traits"] == ["Dense", "Rectify"]
    assert finding["case"] in (ran.out / "index.html").read_text()
    assert script_says(ran.out / finding["script"]) == "FAULT: wrong values"
    written = kernelproof(folder, "check", ran.out / finding["model"], RIGHT, "--out", "written")
    assert written.status == 0
    checked = kernelproof(folder, "check", "model.tiny", WRONG, "--out", "checked")
    assert checked.status == 1 and "wrong value from the node active" in checked.stdout
    edit(folder / "tiny_backend.py", "= 1 if fuse", "= np.inf if fuse")
    assert script_says(ran.out / finding["script"]) == "OK"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"hidden"}', '"absent"}', "no earlier node"),
        ("tiny.Flip", "tiny.Flop", "nearest: tiny.Flip"),
        ('\n "outputs": ["y"]', '"outputs": []', "no node makes its outputs"),
        ("[4, 2]", "[4, 3]", "the node 'hidden' cannot run"),
        ('"nodes"', '"knots"', "nodes: is missing"),
    ],
)
def test_a_bad_model_gets_one_line(folder, old, new, cause):
    edit(folder / "model.tiny", old, new)
    kernelproof(folder, "check", "model.tiny", RIGHT).assert_refused("model.tiny", cause)


@pytest.mark.parametrize(("passes", "named"), [("()", []), ("('fold', 'fuse')", ["fuse"])])
def test_a_runtime_that_can_turn_its_optimiser_off_has_it_blamed(folder, passes, named):
    backend = folder / "tiny_backend.py"
    edit(backend, "    def ops(", f"    optimizers = lambda self, model: {passes}\n\n    def ops(")
    edit(backend, " in products:", " in products and not {'*', 'fuse'} & set(graph.disabled):")
    edit(backend, "json.loads(source.data))", "json.loads(source.data) | {'off': source.disabled})")
    edit(backend, "(nodes=nodes,", "(nodes=nodes, disabled=file['off'],")
    row = kernelproof(folder, "check", "model.tiny", WRONG).row("model.tiny", suite="models")
    (in_model,) = row["findings"]
    assert in_model["message"].startswith("only under graph optimisation")
    ran = kernelproof(folder, "run", WRONG, "--suite=graphs", "--examples=60")
    (in_graph,) = ran.row("tiny.layer")["findings"]
    assert in_model.get("optimizers", []) == in_graph.get("optimizers", []) == named
