"""The end-to-end tolerance, passing and failing."""

import numpy as np

from kernelproof.core.numerics import LIBRARY
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.models.tfjs.builder import GraphBuilder


def test_it_admits_rounding_and_catches_half_precision():
    case = prepare("built-in:mobilenet")
    envelope, exact = case.envelope(LIBRARY), case.trace.outputs

    def verdict(change):
        return envelope.compare({name: change(x) for name, x in exact.items()}).mismatch

    assert verdict(lambda x: x * np.float32(1 + 2e-6)) is None
    assert verdict(lambda x: x * np.float32(1 + 5e-3)).kind == "value"
    assert verdict(lambda x: x * np.float32("nan")).kind == "value"
    assert verdict(np.ravel).kind == "shape"
    assert verdict(np.int32).kind == "dtype"


def test_a_decision_that_rounding_flips_is_inconclusive(tmp_path):
    graph = GraphBuilder()
    grown = graph.add("Exp", graph.input("x", [2, 50]))
    graph.add("ArgMax", graph.add("Slice", grown, [0, 0], [1, 50]), 1, name="tied")
    graph.add("ArgMax", graph.add("Slice", grown, [1, 0], [1, 50]), 1, name="clear")
    case = prepare(graph.save(tmp_path), inputs={"x": [[0.3] * 50, np.linspace(0, 1, 50)]})
    compare = case.envelope(LIBRARY).compare
    right = compare({"tied": np.int32([7]), "clear": np.int32([49])})
    assert (right.mismatch, right.inconclusive) == (None, ["tied"])
    assert compare({"tied": np.int32([0]), "clear": np.int32([48])}).mismatch


def test_an_inconclusive_output_may_be_reordered_but_not_blank(tmp_path):
    graph = GraphBuilder()
    order = graph.add("TopKV2", graph.add("Exp", graph.input("x", [32])), 32)
    graph.add("GatherV2", np.arange(1.0, 33), f"{order}:1", 0, name="y")
    case = prepare(graph.save(tmp_path), inputs={"x": [0.3] * 32})
    envelope, y = case.envelope(LIBRARY), case.trace.outputs["y"]
    assert envelope.compare({"y": y[::-1]}).inconclusive == ["y"]
    assert envelope.compare({"y": y * 0}).mismatch
    assert envelope.tells_apart({"y": y}, {"y": y * 2})
    assert not envelope.tells_apart({"y": y}, {"y": y})
