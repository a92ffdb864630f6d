"""Every public name, argument and flag of each release still works, and is documented."""

import json
import re
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from helpers import ROOT
from interface import breaks, interface

import kernelproof
from kernelproof import authoring
from kernelproof.backends.catalog import ENTRY_POINT as BACKENDS_GROUP
from kernelproof.core.numerics import LIBRARY, numeric_model
from kernelproof.reference.registry import ENTRY_POINT as OPS_GROUP

PINNED = sorted(Path(__file__).with_name("released").glob("*/interface.json"))
CALL = [["model", "POSITIONAL_OR_KEYWORD", None], ["seed", "KEYWORD_ONLY", "0"]]


@pytest.mark.xdist_group("interface")
@pytest.mark.parametrize("path", PINNED, ids=lambda path: path.parent.name)
def test_a_program_written_against_a_release_still_fits(path):
    assert list(breaks(json.loads(path.read_text()), interface())) == []


@pytest.mark.parametrize(
    ("now", "problems"),
    [
        ({"f": [*CALL, ["out", "KEYWORD_ONLY", "None"]], "g": None}, []),
        ({}, ["f is gone"]),
        ({"f": CALL[:1]}, ["f: seed is gone"]),
        ({"f": [["first", "POSITIONAL_OR_KEYWORD", "1"], *CALL]}, ["f: model has moved"]),
        ({"f": [CALL[0], ["seed", "KEYWORD_ONLY", "1"]]}, ["f: seed has another default"]),
        ({"f": [*CALL, ["out", "KEYWORD_ONLY", None]]}, ["f: out is newly required"]),
    ],
)
def test_the_comparison_sees_each_kind_of_break(now, problems):
    assert list(breaks({"f": CALL}, now)) == problems


@pytest.mark.parametrize("module", [kernelproof, authoring])
def test_each_exported_name_exists_and_is_in_the_python_reference(module):
    documented = set(re.findall(r"`(\w+)", (ROOT / "docs/python.md").read_text(encoding="utf-8")))
    assert [name for name in module.__all__ if not hasattr(module, name)] == []
    assert set(module.__all__) - documented == set()


def test_the_names_that_other_packages_give_as_text():
    assert (BACKENDS_GROUP, OPS_GROUP) == ("kernelproof.backends", "kernelproof.ops")
    points = {(p.group, p.value) for p in entry_points(name="kernelproof")}
    assert ("console_scripts", "kernelproof.cli.main:main") in points
    assert ("pytest11", "kernelproof.suites.plugin") in points
    for name in ("library", "opencl", "glsl", "wgsl"):
        assert numeric_model(name) is getattr(kernelproof, name.upper())


def test_the_attributes_that_only_an_instance_has():
    fp = authoring.Arithmetic(model=LIBRARY, dtype="float16")
    assert (fp.model, fp.dtype, fp.u, fp.tiny, fp.largest) == (
        *(LIBRARY, "float16"),
        *(2.0**-11, 2.0**-14, 65504),
    )
    assert kernelproof.NoBackendWorks("none", {"a": "why"}).passed_over == {"a": "why"}


def test_the_exports_of_the_javascript_module():
    (module,) = (ROOT / "reports").rglob("kernelproof.js")
    exports = re.findall(r"^export (?:\{|class |async function )(\w+)", module.read_text(), re.M)
    assert {"selectBackend", "checkContract", "NoWorkingBackend"} <= set(exports)
