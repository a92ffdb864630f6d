"""The generated graphs: valid, varied, and the same for a seed."""

from itertools import islice

import numpy as np
import onnx
import pytest
from graph_cases import graph_of

from kernelproof.backends.onnx.graph_model import graph_model, graph_setups
from kernelproof.core.case import CaseFile
from kernelproof.core.errors import InvalidCall
from kernelproof.core.record import fingerprint
from kernelproof.core.tensors import identical
from kernelproof.reference.drawing.draw import Draw, Theme
from kernelproof.reference.drawing.values import Filler, Palette
from kernelproof.reference.graphs.evaluation import evaluate
from kernelproof.reference.graphs.generation import grow
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.onnx.idioms.builder import OnnxBuilder

WORDS = sorted({word for group in graph_setups(23) for word in group})


def graphs(name, count, seed=0, **options):
    return list(islice(grow(all_idioms()[name], seed, **options), count))


@pytest.mark.parametrize("name", all_idioms())
def test_each_graph_is_a_valid_model_and_survives_its_file(name):
    for place, graph in enumerate(graphs(name, 8)):
        assert len(graph.graph.nodes) > 1
        again = evaluate(CaseFile.from_json(graph.case.to_json()).case)
        assert all(map(identical, again.outputs, graph.outputs))
        if name.startswith("onnx."):
            setup = frozenset([WORDS[(len(name) + 5 * place) % len(WORDS)]])
            onnx.checker.check_model(graph_model(graph.graph, setup, 23), full_check=True)


def test_a_seed_decides_the_graphs():
    first, again, other = (
        fingerprint(each.case for each in graphs("onnx.gelu", 10, seed)) for seed in (0, 0, 1)
    )
    assert first == again != other


def test_only_claimed_and_selected_dtypes_come():
    def dtypes(**options):
        return {t for g in graphs("onnx.clamps", 80, **options) for t, _ in g.graph.types.values()}

    assert "float64" in dtypes() - dtypes(extra=frozenset())
    selected = graphs("onnx.gelu", 8, only=["float16"])
    assert all("float16" in {t for t, _ in g.graph.types.values()} for g in selected)


@pytest.mark.parametrize("mutation", OnnxBuilder.mutations, ids=lambda m: m.__name__)
def test_each_mutation_gives_another_valid_graph(mutation):
    def build(g, x):
        pooled = g("MaxPool", g("Relu", x) - g.weight([4]), kernel_shape=[1])
        return g("Slice", g("Clip", pooled, 0, 6), [0], [2], [2])

    plain, rng, changed = graph_of(build, np.ones((2, 2, 4))), np.random.default_rng(0), 0
    draw = Draw(lambda size, site: int(rng.integers(size)), "float32", Theme.SMALL)
    for _ in range(20):
        g = OnnxBuilder(plain.case.op, draw, Filler(rng, Palette.NORMAL)).resume(plain)
        try:
            mutation(g)
            changed += evaluate(g.case(), g.memo).case.digest() != plain.case.digest()
        except InvalidCall:
            continue
    assert changed


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda g, x: g("Sqrt", x - 9), "NaN"),
        (lambda g, x: g("Exp", x * 99), "overflows"),
        (lambda g, x: g("Cast", x * 1e30, to=6), "left open"),
        (lambda g, x: g("Clip", x, np.zeros(1, "float32")), "scalar"),
    ],
)
def test_a_graph_on_which_correct_backends_may_differ_is_invalid(build, words):
    with pytest.raises(InvalidCall, match=words):
        graph_of(build, [2])
