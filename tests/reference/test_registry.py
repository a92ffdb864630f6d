"""What must hold for every op's declaration."""

import json

import numpy as np
import pytest
from helpers import ROOT

from kernelproof import authoring
from kernelproof.core.case import Case, CaseFile
from kernelproof.core.errors import UsageError
from kernelproof.core.numerics import NUMERIC_MODELS
from kernelproof.reference.cases.generation import BOUNDARY_CASES, generate
from kernelproof.reference.cases.sampling import DTypeChoice
from kernelproof.reference.cases.traits import DTYPE, choice_trait, traits_of
from kernelproof.reference.op import Kind, Op
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import all_ops, get_op
from kernelproof.reference.signature import Role

every_op = pytest.mark.parametrize("op", all_ops().values(), ids=list(all_ops()))


@every_op
def test_the_rounded_reference_meets_its_own_bound_under_every_model(op):
    elements = unjudged = 0
    for case in generate(op, 40, seed=1):
        for model in NUMERIC_MODELS.values():
            expected = op.expect(case, model)
            verdict = Expectation(op, case, model, expected).judge(
                [output.rounded() for output in expected]
            )
            assert verdict.mismatch is None, (model.name, case.to_json())
            elements += verdict.elements > 0
            unjudged += verdict.unjudged > verdict.elements / 2
    assert unjudged < elements / 2


@every_op
def test_boundary_cases_reach_every_dtype_and_attribute_value(op):
    cases = list(generate(op, 2 * BOUNDARY_CASES, seed=0))[:BOUNDARY_CASES]
    seen = set().union(*(traits_of(op, case) for case in cases))
    # An op that only moves values gets those of 8 bits or fewer if `--dtype` asks for them.
    dtypes = DTypeChoice.of(op).leads if Kind.MOVES in op.kind else op.dtypes
    wanted = {f"{DTYPE}={dtype}" for dtype in dtypes if cases[0].inputs}
    for name, attr in op.signature.attrs.items():
        wanted |= {choice_trait(name, choice) for choice in attr.choices}
        if attr.role is Role.LATER:  # at its default, a case doesn't have it
            wanted.discard(choice_trait(name, attr.default))
    assert wanted <= seen


@every_op
def test_cases_survive_a_case_file(op):
    for case in generate(op, 6, seed=2):
        text = json.dumps(case.to_json(), allow_nan=False)
        assert op.complete(CaseFile.from_json(json.loads(text)).case).digest() == case.digest()


def test_every_kernel_of_tensorflow_js_has_a_reference():
    registered = json.loads((ROOT / "tests" / "support" / "tfjs-kernels.json").read_text())
    kernels = set().union(*registered.values()) - {"Draw", "FromPixels"}
    assert kernels == {name for name, op in all_ops().items() if op.family == "core"}


def scaled(fp, x):
    return fp.mul(x, 2.0)


def test_an_op_may_take_float64_but_no_unknown_dtype():
    strategy = get_op("Neg").strategy
    twice, x = Op("acme.Twice", scaled, strategy, ("float64",)), np.array([0.1])
    expectation = Expectation.of(twice, Case(twice.name, {"x": x}))
    assert expectation.judge([2 * x]).mismatch is None
    assert expectation.judge([2 * x + 1e-15]).mismatch.kind == "value"
    with pytest.raises(UsageError, match="unknown dtype 'flaot32'; nearest: float32"):
        authoring.op("acme.Twice", strategy, ("flaot32",))(scaled)
    assert "acme.Twice" not in all_ops()
    exact, x = Op("acme.Neg", lambda x: -x, strategy, ("float64",)), np.array([0.1])
    expectation = Expectation.of(exact, Case(exact.name, {"x": x}))
    assert expectation.judge([-x]).mismatch is None
    assert expectation.judge([-np.nextafter(x, 1)]).mismatch.kind == "value"
