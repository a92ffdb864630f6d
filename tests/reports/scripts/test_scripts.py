"""Each standalone script is run for real, where the fault is and where it isn't."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, kernelproof, tfjs, write_backend
from playwright.sync_api import sync_playwright
from runs import HOSTILE, row, witness_of, wrong_add

from kernelproof.core.case import Case, CaseFile
from kernelproof.core.results import BackendInfo, Finding, Run
from kernelproof.reports.folder import write_report

# For an interpreter with no site-packages: adds the one folder that holds NumPy.
BARE = "import sys, runpy; sys.path.append(sys.argv.pop(1)); runpy.run_path(sys.argv.pop(1))"


def script_for(folder, backend, finding, packages=()):
    info = BackendInfo(True, HOSTILE, dict.fromkeys(packages, "1"), argument=backend)
    run = Run(backends={"b": info}, results=(row(finding.op, finding, backend="b"),))
    return folder / write_report(run, folder).results[0].findings[0].script


def verdict(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.stdout, done.stderr
    last = done.stdout.splitlines()[-1]
    assert done.returncode == (last != "OK"), done.stdout + done.stderr
    return last


def from_corpus(name, kind="value"):
    witness = witness_of(CaseFile.read(ROOT / "suites/corpus/tfjs" / f"{name}.json").case)
    return Finding(kind, witness.case.op, HOSTILE, witness=witness)


def in_node(folder, backend, finding, version="4.22.0"):
    packages = ["@tensorflow/tfjs-core", f"@tensorflow/tfjs-backend-{backend}"]
    script = script_for(folder, f"tfjs-{backend}", finding, packages)
    return verdict("node", script, cwd=tfjs(version))


@pytest.mark.parametrize("name", ["cast-to-bool", "maximum-nan", "sum-empty", "tile-string"])
def test_javascript_in_node(tmp_path, name):
    assert in_node(tmp_path, "wasm", from_corpus(name)).startswith("FAULT")
    assert in_node(tmp_path, "cpu", from_corpus(name)) == "OK"


def test_javascript_shows_a_leak(tmp_path):
    leak = from_corpus("batch-to-space-leak", "leak")
    assert in_node(tmp_path, "wasm", leak, "3.20.0") == "FAULT: 1 leaked per call"
    assert in_node(tmp_path, "wasm", leak) == "OK"


def test_javascript_in_a_page(tmp_path):
    large = Case("Neg", {"x": np.array([2**24 + 1], "int32")})  # a texture holds float32
    findings = (Finding("value", "Neg", HOSTILE, witness=witness_of(large)), wrong_add())
    flags = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        for name in ("core", "backend-webgl"):
            page.add_script_tag(
                path=tfjs() / f"node_modules/@tensorflow/tfjs-{name}/dist/tf-{name}.min.js"
            )
        said = []
        for finding in findings:
            with page.expect_console_message(lambda m: m.text.startswith(("OK", "FAULT"))) as last:
                page.add_script_tag(path=script_for(tmp_path, "tfjs-webgl", finding))
            said.append(last.value.text)
    assert said == ["FAULT: wrong values", "OK"]


@pytest.mark.parametrize(
    ("finding", "fault", "said"),
    [
        (wrong_add((2, 2), message=HOSTILE), "y[-1] += 1e-5", "FAULT: wrong values"),
        (wrong_add(), "inputs['a'] += 1", "FAULT: it overwrote an input"),
        (
            Finding(
                "state",
                "Add",
                "",
                witness=witness_of(
                    wrong_add().witness.case, before=(wrong_add((2,)).witness.case,)
                ),
            ),
            "y += hasattr(self, 'used'); self.used = True",
            "FAULT: wrong values",
        ),
    ],
)
def test_python_needs_only_numpy_and_the_backend(tmp_path, finding, fault, said):
    (only := tmp_path / "packages").mkdir()
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (only / path.name).symlink_to(path)
    for line, expected in ((fault, said), ("pass", "OK")):
        backend = write_backend(tmp_path, f"y = inputs['a'] + inputs['b']\n{line}\nreturn [y]")
        script = script_for(tmp_path, backend, finding)
        assert verdict(sys.executable, "-B", "-I", "-S", "-c", BARE, only, script) == expected


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino", "onnxruntime.backend"])
def test_python_on_onnx_runtimes(tmp_path, backend):
    inputs = {"data": np.arange(6, dtype="float32").reshape(2, 3) / 7, "axes": np.array([1])}
    witness = witness_of(Case("onnx.ReduceSum", inputs, {"keepdims": 0}))
    script = script_for(tmp_path, backend, Finding("value", "onnx.ReduceSum", "", witness=witness))
    assert verdict(sys.executable, script) == "OK"


def test_python_shows_a_fault_of_onnxruntime(tmp_path):
    inputs = {"X": np.array([2**54 - 1]), "Y": np.array([1], "int32")}  # it works in float64
    finding = Finding("value", "onnx.Pow", "", witness=witness_of(Case("onnx.Pow", inputs)))
    script = script_for(tmp_path, "onnxruntime", finding)
    assert verdict(sys.executable, script) == "FAULT: wrong values"
    assert "kernelproof" not in script.read_text()


STRICTER = """
import dataclasses
functions = {**kernelproof.LIBRARY.functions, "exp": kernelproof.Accuracy(ulps=1)}
numeric_model = dataclasses.replace(kernelproof.LIBRARY, functions=functions)
"""


def test_a_script_and_the_report_hold_a_backend_to_its_own_numeric_model(tmp_path):
    """Four ULP is within `library`, whose name the changed model still has."""
    exp = "return [np.float32(np.exp(np.float64(inputs['x'])) * (1 + {} * 2.0**-23))[...]]"
    backend = write_backend(tmp_path, exp.format(4), ["Exp"], more=STRICTER)
    ran = kernelproof(tmp_path, "run", "--backend", backend, "--suite", "ops", "--op", "Exp")
    finding = ran.row("Exp")["findings"][0]
    assert ran.report["backends"]["mine"]["numeric_model"] == "library"
    assert verdict(sys.executable, "-B", ran.out / finding["script"]) == "FAULT: wrong values"
    assert '"marked":[0],"wrong":1' in (ran.out / "index.html").read_text()
    write_backend(tmp_path, exp.format(0), ["Exp"], more=STRICTER)
    assert verdict(sys.executable, "-B", ran.out / finding["script"]) == "OK"


def test_python_tells_large_integers_apart_beside_an_element_that_is_left_open(tmp_path):
    case = Case("onnx.Add", {"A": np.array([2**60, 2**63 - 1]), "B": np.array([1, 1])})
    for slip, said in ((1, "FAULT: wrong values"), (0, "OK")):
        backend = write_backend(tmp_path, f"return [inputs['A'] + inputs['B'] + {slip}]", [case.op])
        script = script_for(
            tmp_path, backend, Finding("value", case.op, "", witness=witness_of(case))
        )
        assert verdict(sys.executable, "-B", script) == said


def test_javascript_rounds_each_output_by_its_own_dtype(tmp_path):
    inputs = {"boxes": np.float32([[0, 0, 1, 1]]), "scores": np.float32([0.3])}
    witness = witness_of(Case("NonMaxSuppressionV5", inputs, {"maxOutputSize": 1}))
    assert in_node(tmp_path, "cpu", Finding("value", witness.case.op, "", witness=witness)) == "OK"
