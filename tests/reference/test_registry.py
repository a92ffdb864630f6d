"""What must hold for every op's declaration."""

import json

import pytest
from helpers import ROOT

from kernelproof.core.case import Case
from kernelproof.core.numerics import MODELS
from kernelproof.reference.cases.generation import BOUNDARY_CASES, generate
from kernelproof.reference.cases.traits import DTYPE, choice_trait, traits_of
from kernelproof.reference.oracle.judge import judge
from kernelproof.reference.registry import all_ops

every_op = pytest.mark.parametrize("op", all_ops().values(), ids=list(all_ops()))


@every_op
def test_the_rounded_reference_meets_its_own_bound_under_every_model(op):
    elements = unjudged = 0
    for case in generate(op, 40, seed=1):
        for model in MODELS.values():
            expected = op.expect(case, model)
            verdict = judge(op, case, model, expected, [output.rounded() for output in expected])
            assert verdict.mismatch is None, (model.name, case.to_json())
            elements += verdict.elements > 0
            unjudged += verdict.unjudged > verdict.elements / 2
    assert unjudged < elements / 2


@every_op
def test_boundary_cases_reach_every_dtype_and_attribute_value(op):
    cases = list(generate(op, 2 * BOUNDARY_CASES, seed=0))[:BOUNDARY_CASES]
    seen = set().union(*(traits_of(op, case) for case in cases))
    wanted = {f"{DTYPE}={dtype}" for dtype in op.dtypes if cases[0].inputs}
    for name, attr in op.signature.attrs.items():
        wanted |= {choice_trait(name, choice) for choice in attr.choices}
    assert wanted <= seen


@every_op
def test_cases_survive_a_case_file(op):
    for case in generate(op, 6, seed=2):
        text = json.dumps(case.to_json(), allow_nan=False)
        assert op.complete(Case.from_json(json.loads(text))).digest() == case.digest()


def test_every_kernel_of_tensorflow_js_has_a_reference():
    registered = json.loads((ROOT / "tests" / "support" / "tfjs-kernels.json").read_text())
    kernels = set().union(*registered.values()) - {"Draw", "FromPixels"}
    assert kernels == {name for name, op in all_ops().items() if op.family == "core"}
