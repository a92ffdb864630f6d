"""Every ONNX case and graph that a finding can hold is valid by ONNX's own checker."""

import re
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import onnx
import pytest
from helpers import ROOT

from kernelproof.backends.onnx.graph_model import graph_model
from kernelproof.core.case import Case, CaseFile
from kernelproof.core.numerics import LIBRARY
from kernelproof.core.results import BackendInfo
from kernelproof.harness.search.graph_subject import subject_of
from kernelproof.harness.search.subject import MOVES, OpSubject
from kernelproof.models.onnx.setups import CONSTANT
from kernelproof.models.source import IN_MODEL
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.graphs.generation import grow
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.registry import all_ops, get_op
from kernelproof.reports.scripts.onnx import node_model

INFO = BackendInfo(True, details={"opset": onnx.defs.onnx_opset_version()})


def model_of(case):
    # Inference checks a constant's values too. It takes Pad's int32 axes for int64.
    if graph := case.graph:
        axes = (node.inputs.get("axes") for node in graph.nodes if node.op == "onnx.Pad")
        wide = {
            name: graph.constants[name].astype(np.int64) for name in axes if name in graph.constants
        }
        return graph_model(replace(graph, constants={**graph.constants, **wide}), case.setup, 23)
    held = (CONSTANT + name for name, x in list(case.inputs.items())[1:] if x.dtype != np.int32)
    opsets = (word for word in case.setup if word.startswith("opset-"))
    return node_model(replace(case, setup=frozenset([IN_MODEL, *held, *opsets])), "fed", INFO)


def validate(case):
    model = onnx.shape_inference.infer_shapes(model_of(case), check_type=True, strict_mode=True)
    for output in model.graph.output:  # whose rank may depend on a value
        output.type.tensor_type.shape.SetInParent()
    if all(onnx.defs.has(node.op_type) and not node.domain for node in model.graph.node):
        onnx.checker.check_model(model)
    if not case.graph:  # the checker passes over rules that only the schema's words state
        assert not get_op(case.op).nonstandard(case), "a scalar is a vector"


@pytest.mark.parametrize("name", [name for name in all_ops() if name.startswith("onnx.")])
def test_generated_cases_and_their_shrunk_forms_are_valid(name):
    op = get_op(name)
    cases = [case for case in generate(op, 60, 0) if case.size < 12_000]
    for case in cases:
        validate(case)
    for case in [case for case in cases if case.size < 200][:24:4]:
        subject = OpSubject(op, case, LIBRARY)
        for smaller in chain.from_iterable(islice(subject.candidates(m), 6) for m in MOVES):
            if other := subject.simpler(smaller):
                validate(other.case)


@pytest.mark.parametrize("name", [name for name in all_idioms() if name.startswith("onnx.")])
def test_generated_graphs_are_valid(name):
    for evaluation in islice(grow(all_idioms()[name], 0, frozenset(), ()), 12):
        validate(evaluation.case)


def test_stored_cases_are_valid():
    stored = [*ROOT.glob("suites/corpus/*/*.json"), *ROOT.glob("baseline*/**/onnx.*.json")]
    cases = {path.name: CaseFile.read(path).case for path in stored}
    invalid = {}
    for name, case in cases.items():
        try:
            if case.op.startswith("onnx."):
                validate(subject_of(case, LIBRARY).case)
        except (AssertionError, onnx.shape_inference.InferenceError) as error:
            invalid[name] = str(error)
    assert len(cases) > 500 and sorted(invalid) == []


@pytest.mark.parametrize(
    ("op", "inputs", "words"),
    [
        ("onnx.Clip", {"input": [1.0], "min": [0.0]}, "a scalar is a vector"),
        ("onnx.STFT", {"signal": [[1.0, 2.0]], "frame_step": 1, "frame_length": 2}, "rank 3"),
    ],
)
def test_a_form_that_only_runtimes_take_is_not(op, inputs, words):
    case = get_op(op).complete(Case(op, {name: np.array(x) for name, x in inputs.items()}))
    with pytest.raises(Exception, match=re.escape(words)):
        validate(case)
