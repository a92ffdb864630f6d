"""A verdict follows from what an op is, and never from what it is called."""

import json
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from graph_cases import graph_of
from helpers import ROOT, kernelproof, write_backend

from kernelproof.backends.onnx.graph_model import graph_file
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference import family, registry
from kernelproof.reference.graphs.evaluation import evaluate
from kernelproof.reference.graphs.generation import grow
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.graphs.tolerance import GraphExpectation
from kernelproof.reference.op import Kind

FUSING = replace(LIBRARY, dynamic_quantization="fused")
NEW_NAMES = {name: f"twin.Op{number}" for number, name in enumerate(registry.all_ops())}


def renamed(graph):
    return replace(graph, nodes=[replace(node, op=NEW_NAMES[node.op]) for node in graph.nodes])


@pytest.fixture
def declare_twins(monkeypatch):
    def declare(original, **changes):
        twin = replace(family.family_of(original), name="twin", prefixes=(), graph_rule=None)
        monkeypatch.setitem(family._declared, "twin", twin)
        for name, new in NEW_NAMES.items():
            op = replace(registry.get_op(name), name=new, **changes)
            monkeypatch.setitem(registry.DECLARED, new, op)

    return declare


def verdicts(case):
    """Whether each of a range of errors fails, and the error allowed in each element."""
    graph = evaluate(case)
    expectation = GraphExpectation(graph, FUSING)
    answers = ([(y * (1 + e)).astype(y.dtype) for y in graph.outputs] for e in (0, 1e-6, 1e-3, 0.3))
    failed = [bool(expectation.judge(list(map(np.asarray, each))).mismatch) for each in answers]
    return failed, [np.asarray(x).tobytes() for x in expectation.witness(None).allowed_errors()]


def twin_of(case):
    return replace(case, op="twin.idiom", graph=renamed(case.graph))


@pytest.mark.parametrize("name", all_idioms())
def test_a_graph_keeps_its_verdicts(declare_twins, name):
    graphs = list(islice(grow(all_idioms()[name], 0), 4))
    declare_twins(name)
    for graph in graphs:
        assert verdicts(twin_of(graph.case)) == verdicts(graph.case)


def round_trip(g, x):
    scale, zero = g.constant(0.05), g.constant(128, "uint8")
    return g("DequantizeLinear", g("QuantizeLinear", x, scale, zero), scale, zero)


def test_it_is_the_declared_facts_that_decide(declare_twins):
    case = graph_of(round_trip, np.linspace(-1, 1, 9)).case
    declare_twins("onnx.Add", kind=Kind.OTHER)
    assert verdicts(twin_of(case)) != verdicts(case)


FORMAT = f"""
import sys
from dataclasses import replace
from kernelproof.authoring import ModelFormat, family
from kernelproof.reference import registry
from kernelproof.reference.op import declare
from kernelproof.reference.onnx.dtypes import CODES
sys.path.append({str(ROOT / "examples/family")!r})
from tiny_family import read, write

for name, new in {NEW_NAMES!r}.items():
    op = registry.get_op(name)
    declare(replace(op, name=new), op.reference)
family("twin", model_format=ModelFormat("a graph", ".graph", read, write), dtype_codes=CODES)
"""
RUN = """
    op = {old!r}.get(op, op)
    (y,) = kernelproof.evaluate(op, inputs, attrs)
    return [y * np.float32(1.01) if op == {wrong!r} else y]
"""


def network(g, x):
    hidden = round_trip(g, g("Relu", g("MatMul", x, g.weight([8, 8]))))
    turned = g("Cast", g("Cast", g("Transpose", hidden), to=10), to=1)
    return g("Softmax", g("Tanh", g("MatMul", turned, g.weight([4, 3]))))


@pytest.mark.parametrize("wrong", ["", "onnx.MatMul", "onnx.Tanh"])
def test_a_model_keeps_its_verdicts(tmp_path, wrong):
    graph = graph_of(network, np.ones((4, 8))).graph
    old = {NEW_NAMES[node.op]: node.op for node in graph.nodes}
    (tmp_path / "conftest.py").write_text(FORMAT)
    backend = write_backend(tmp_path, RUN.format(old=old, wrong=wrong), [*old, *old.values()])
    (tmp_path / "net.onnx").write_bytes(graph_file(graph, setup=frozenset(), details={}))
    inputs = dict.fromkeys(graph.captured, (4, 8))
    (tmp_path / "net.graph").write_text(json.dumps({"inputs": inputs, **renamed(graph).to_json()}))

    def verdict(model):
        row = kernelproof(tmp_path, "check", model, "--backend", backend).row(model, suite="models")
        nodes = [(node["ok"], node.get("worst")) for node in row["details"]["nodes"]]
        findings = [(finding["kind"], finding["severity"]) for finding in row["findings"]]
        return row["status"], findings, nodes, row["details"]["end_to_end"]

    original = verdict("net.onnx")
    assert verdict("net.graph") == original and original[0] == ("fail" if wrong else "pass")
