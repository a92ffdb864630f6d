"""Loops in generated graphs, and the choice of graphs for a slow backend."""

from collections import Counter
from itertools import islice

import graph_cases
import onnx
import pytest

from kernelproof.backends.onnx.graph_model import graph_model
from kernelproof.core import CaseFile
from kernelproof.core.errors import UsageError
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.graphs.check import check_idiom
from kernelproof.harness.session import Session
from kernelproof.reference.graphs.evaluation import evaluate
from kernelproof.reference.graphs.generation import grow, most_novel
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.graphs.traits import graph_traits, patterns


def graphs(idiom):
    return grow(all_idioms()[idiom], 0)


def test_every_form_and_count_is_written_as_a_valid_model():
    seen = Counter()
    for number, each in enumerate(islice(graphs("onnx.loops"), 150)):
        setup = frozenset([(), ["opset-11"], ["free-axes", "constant-nodes"]][number % 3])
        model = graph_model(each.graph, setup, 23)
        onnx.checker.check_model(model, full_check=True)
        counts = {trait for trait in graph_traits(each) if "trip" in trait and "fed" not in trait}
        seen.update((node.op_type, count) for node in model.graph.node for count in counts)
    counts = ("loop:no-trips", "loop:one-trip", "loop:several-trips")
    assert all(seen[op, count] for op in ("Loop", "Scan") for count in counts)


def test_a_count_that_disagrees_with_its_loop_is_refused():
    each = next(each for each in graphs("onnx.loops") if any(n.loop for n in each.graph.nodes))
    data = each.case.to_json()
    assert evaluate(CaseFile.from_json(data).case).graph.identity == each.graph.identity
    (loop,) = (node for node in data["graph"]["nodes"] if "loop" in node)
    count = len(loop["inputs"])
    loop["inputs"] |= dict.fromkeys((str(count), str(count + 1)), loop["inputs"]["0"])
    with pytest.raises(UsageError, match="number of trips"):
        evaluate(CaseFile.from_json(data).case)


def wrong_values(backend):
    settings = Settings(backends=(f"{graph_cases.__file__}:{backend}",), examples=60)
    with Session(settings, in_process=True) as session:
        row = check_idiom(session, session.start(session.runners[0]), "onnx.loops")
    return [finding for finding in row.findings if finding.kind in ("value", "shape")]


def test_a_loop_that_always_runs_once_is_found_and_not_blamed_on_a_node():
    assert not wrong_values("Unchanged")
    found = wrong_values("RunsOnce")
    assert found and all("loop:no-trips" in finding.traits for finding in found)
    assert min(len(finding.witness.case.graph.nodes) for finding in found) == 1


def test_a_few_chosen_graphs_have_more_forms_than_the_first_few():
    def forms(some):
        return len(set().union(*map(patterns, islice(some, 30))))

    for idiom in ("onnx.reductions", "onnx.gemm-epilogue"):
        assert forms(most_novel(graphs(idiom), 6)) > forms(graphs(idiom))
