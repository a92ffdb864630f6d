"""Each folder imports only from those below it."""

import ast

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
    assert forbidden("from ..harness.judge import judge", "reference") == {"harness"}
    assert forbidden("from ... import reference", "backends", ["tfjs"]) == {"reference"}
    assert forbidden("import kernelproof", "core") == {"api"}
    assert not forbidden("from ..core import case", "reference")
