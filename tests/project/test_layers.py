"""Each folder imports only from those below it, and knows only what is its to know."""

import ast
import re

import pytest
from helpers import ROOT

LAYERS = (("cli", "api"), ("suites",), ("reports",), ("harness",), ("backends",), ("models",))
LAYERS += (("reference",), ("core",))
LEVEL = {folder: level for level, row in enumerate(LAYERS) for folder in row}


def folders_imported(source, package):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base = base + (node.module.split(".") if node.module else [])
            paths = [[*base, alias.name] for alias in node.names]
        else:
            paths = [a.name.split(".") for a in node.names] if isinstance(node, ast.Import) else []
        for path in paths:
            if path[0] == "kernelproof":
                yield path[1] if path[1:] and path[1] in LEVEL else "api"


def forbidden(source, folder, inner=()):
    package = ["kernelproof", *([] if folder == "api" else [folder]), *inner]
    return {
        target
        for target in folders_imported(source, package)
        if LEVEL[target] < LEVEL[folder] or (folder, target) == ("backends", "reference")
    }


@pytest.mark.parametrize("folder", LEVEL)
def test_the_layer_order_holds(folder):
    files = list((ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        inner = file.relative_to(ROOT / folder).parts[:-1]
        assert not forbidden(file.read_text(), folder, inner), file


def test_the_check_sees_a_breach():
    assert forbidden("from ..harness.session import Session", "reference") == {"harness"}
    assert forbidden("from ... import reference", "backends", ["tfjs"]) == {"reference"}
    assert forbidden("import kernelproof", "core") == {"api"}
    assert not forbidden("from ..core import case", "reference")


def lines_matching(pattern, *folders):
    return [
        f"{file.relative_to(ROOT)}: {line.strip()}"
        for folder in folders
        for file in sorted((ROOT / folder).rglob("*.py"))
        for line in file.read_text(encoding="utf-8").splitlines()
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
            r"^\s*(import|from) (subprocess|psutil|fcntl|select|socket)\b",
            "core/processes.py",
        ),
        (r"dtype\.kind|np\.[fi]info", "core/dtypes.py"),
    ],
)
def test_one_file_knows_of_processes_and_one_of_dtypes(pattern, home):
    assert {line.partition(":")[0] for line in lines_matching(pattern, *LEVEL)} == {home}
