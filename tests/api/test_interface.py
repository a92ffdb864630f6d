"""Every public name is documented, and the names that other packages give as text stay."""

import re
from importlib.metadata import entry_points

import pytest
from helpers import ROOT

import kernelproof
from kernelproof import authoring
from kernelproof.backends.catalog import ENTRY_POINT as BACKENDS_GROUP
from kernelproof.core.numerics import numeric_model
from kernelproof.reference.registry import ENTRY_POINT as OPS_GROUP


@pytest.mark.parametrize("module", [kernelproof, authoring])
def test_each_exported_name_exists_and_is_in_the_python_reference(module):
    pages = [(ROOT / "docs" / name).read_text("utf-8") for name in ("python.md", "families.md")]
    exported = getattr(module, "__all__", [name for name in vars(module) if name[0].isalpha()])
    assert exported and [name for name in exported if not hasattr(module, name)] == []
    assert set(exported) - set(re.findall(r"`(\w+)", "".join(pages))) == set()


def test_the_names_that_other_packages_give_as_text():
    assert (BACKENDS_GROUP, OPS_GROUP) == ("kernelproof.backends", "kernelproof.ops")
    points = {(p.group, p.value) for p in entry_points(name="kernelproof")}
    assert ("console_scripts", "kernelproof.cli.main:main") in points
    assert ("pytest11", "kernelproof.suites.plugin") in points
    for name in ("library", "opencl", "glsl", "wgsl"):
        assert numeric_model(name) is getattr(kernelproof, name.upper())


def test_no_backend_works_says_why():
    assert kernelproof.NoBackendWorks("none", {"a": "why"}).passed_over == {"a": "why"}


def test_the_exports_of_the_javascript_module():
    (module,) = (ROOT / "reports").rglob("kernelproof.js")
    exports = re.findall(r"^export (?:\{|class |async function )(\w+)", module.read_text(), re.M)
    assert {"selectBackend", "checkContract", "NoWorkingBackend"} <= set(exports)
