"""Each folder imports only from those below it, and knows only what is its to know."""

import ast
import re
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name

import pytest
from helpers import ROOT

from kernelproof.reference.family import built_in_folders, short_name
from kernelproof.reference.registry import all_ops

LAYERS = (("cli", "api"), ("suites",), ("reports",), ("harness",), ("backends",), ("models",))
LAYERS += (("reference",), ("core",))
LEVEL = {folder: level for level, row in enumerate(LAYERS) for folder in row}
MODEL_STEPS = ("trace", "preflight", "runs", "nodes", "outputs", "rows", "check")
FILES = {
    ".".join(["kernelproof", *path.relative_to(ROOT).with_suffix("").parts[top == "src" :]]): path
    for top in ("src", "backends", "reference", "reports", "suites")
    for path in sorted((ROOT / top).rglob("*.py"))
}


def imports_of(source, module):
    """The modules of ours that a file imports, inside a function or for its types too."""
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            inner = (f"{base}.{alias.name}" for alias in node.names)
            found |= {name if {name, f"{name}.__init__"} & FILES.keys() else base for name in inner}
    found = {name if name in FILES else f"{name}.__init__" for name in found}
    return found & FILES.keys()


@cache
def import_graph():
    return {name: imports_of(path.read_text("utf-8"), name) for name, path in FILES.items()}


def layer_of(module):
    return folder if (folder := module.split(".")[1]) in LEVEL else "api"


def forbidden(module, imported):
    own = layer_of(module)
    return {
        layer
        for layer in map(layer_of, imported)
        if LEVEL[layer] < LEVEL[own] or (own, layer) == ("backends", "reference")
    }


def test_the_layer_order_holds():
    assert set(map(layer_of, FILES)) == LEVEL.keys()
    assert [name for name, imported in import_graph().items() if forbidden(name, imported)] == []


@pytest.mark.parametrize(
    ("module", "source", "breach"),
    [
        ("reference.op", "from ..harness.session import Session", {"harness"}),
        ("backends.tfjs.adapter", "from ... import reference", {"reference"}),
        ("core.case", "import kernelproof", {"api"}),
        ("reference.op", "from ..core import case", set()),
    ],
)
def test_the_check_sees_a_breach(module, source, breach):
    module = f"kernelproof.{module}"
    assert forbidden(module, imports_of(source, module)) == breach


def test_no_modules_import_each_other():
    TopologicalSorter(import_graph()).prepare()
    with pytest.raises(CycleError):
        backwards = {"kernelproof.core.errors": {"kernelproof.reference.op"}}
        TopologicalSorter(import_graph() | backwards).prepare()


def test_each_step_of_a_models_check_imports_only_earlier_ones():
    def step_of(module):
        name = module.removeprefix("kernelproof.harness.checks.models.").partition(".")[0]
        return MODEL_STEPS.index(name) if name in MODEL_STEPS else -1

    steps = {name: step for name in FILES if (step := step_of(name)) >= 0}
    assert len(set(steps.values())) == len(MODEL_STEPS)
    graph = import_graph()
    assert [name for name in steps if max(map(step_of, graph[name]), default=0) > steps[name]] == []


def op_names_in(source):
    names = {spelling for op in all_ops() for spelling in (op, short_name(op))}
    texts = (node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant))
    return names.intersection(texts)


def test_shared_code_names_no_op():
    """Only a family, a model format and a runtime's adapter may."""
    own = [f"reference.{folder.name}." for folder in built_in_folders()]
    own += ["models.onnx.", "models.tfjs.", "reports.scripts.tfjs", "models.pt2.", "torch."]
    own += ["models.tflite."]
    shared = {
        name: path
        for name, path in FILES.items()
        if not name.removeprefix("kernelproof.").startswith(tuple(own))
        if layer_of(name) != "backends" or name.count(".") == 2
    }
    named = {name: op_names_in(path.read_text("utf-8")) for name, path in shared.items()}
    assert {name: ops for name, ops in named.items() if ops} == {}
    assert op_names_in("MOVES = {'Transpose', 'onnx.Pad'}") == {"Transpose", "onnx.Pad"}


def lines_matching(pattern, *layers):
    return [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for name, path in FILES.items()
        if layer_of(name) in layers
        for line in path.read_text(encoding="utf-8").splitlines()
        if re.search(pattern, line)
    ]


def test_the_harness_names_no_backend():
    names = r"(?i)tfjs|tensorflow|opencl|opengl|webgl|webgpu|wasm|onnx|openvino|chromium"
    assert lines_matching(names, "harness") == []
    assert lines_matching(r"backends\.(device|js)\b", "harness") == []
    assert lines_matching(names, "backends")


def test_the_javascript_hosts_know_no_runtime():
    files = [file for file in (ROOT / "backends/js").iterdir() if file.is_file()]
    pattern = re.compile(r"(?i)tfjs|tensorflow|\btf\b")
    assert files and [file.name for file in files if pattern.search(file.read_text())] == []


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (
            r"^\s*(import|from) (subprocess|psutil|fcntl|select|socket|filelock)\b",
            "src/core/processes.py",
        ),
        (r"dtype\.kind|np\.[fi]info", "src/core/dtypes.py"),
    ],
)
def test_one_file_knows_of_processes_and_one_of_dtypes(pattern, home):
    assert {line.partition(":")[0] for line in lines_matching(pattern, *LEVEL)} == {home}
