"""What the boundary set holds, whatever the seed."""

from itertools import islice

import numpy as np
import pytest

from kernelproof.core.dtypes import DTYPES, EXTRA_DTYPES, dtype_name
from kernelproof.reference.cases.boundary import boundary_cases, model_sizes, special_values
from kernelproof.reference.cases.generation import BOUNDARY_CASES, SetupDealer, generate
from kernelproof.reference.cases.sampling import DTypeChoice
from kernelproof.reference.cases.traits import is_model_sized, traits_of
from kernelproof.reference.registry import all_ops, get_op


def boundary(name):
    op = get_op(name)
    return list(islice(boundary_cases(op, DTypeChoice.of(op)), BOUNDARY_CASES))


@pytest.mark.parametrize("op", all_ops().values(), ids=list(all_ops()))
def test_a_default_run_has_every_special_and_model_sized_case(op):
    def identity(case):
        return repr(case.attrs), *((x.shape, x.dtype.name) for x in case.inputs.values())

    dtypes = DTypeChoice.of(op)
    wanted = [*special_values(op, dtypes), *model_sizes(op, dtypes)]
    assert {identity(case) for (case,) in wanted} <= set(map(identity, boundary(op.name)))


@pytest.mark.parametrize("name", ["Max", "Maximum", "onnx.ReduceMax", "onnx.Conv", "onnx.Add"])
def test_special_values_come_in_every_dtype(name):
    op, cases = get_op(name), boundary(name)
    for dtype in op.dtypes:
        own = [case for case in cases if dtype_name(op.lead(case)) == dtype]
        values = np.concatenate([op.lead(case).astype(float).ravel() for case in own])
        assert "empty" in traits_of(op, *own), dtype
        if DTYPES[dtype].is_float:
            assert np.isnan(values).any() and np.inf in values and -np.inf in values, dtype
        elif DTYPES[dtype].largest > 2**24:
            assert "large-int" in traits_of(op, *own), dtype


def test_either_operand_is_empty_against_a_batch_of_one():
    shapes = [(case.inputs["A"].shape, case.inputs["B"].shape) for case in boundary("onnx.MatMul")]
    assert any(0 in a and 0 not in b for a, b in shapes)
    assert any(b[:-2][:1] == (0,) and 0 not in a for a, b in shapes)


def test_products_are_large_on_every_axis_in_every_float_dtype():
    tiled = {}
    for case in filter(is_model_sized, boundary("onnx.MatMul")):
        a, b = case.inputs.values()
        if min(a.ndim, b.ndim) > 1 and min(*a.shape[-2:], *b.shape[-2:]) >= 16:
            tiled.setdefault(dtype_name(a), []).append(a.shape[-1])
    assert tiled.keys() == {"float32", "float16", "float64", "bfloat16"}
    assert max(tiled["float32"]) > 2000 and {k % 16 > 0 for k in tiled["float32"]} == {True, False}


@pytest.mark.parametrize("name", ["Conv2D", "Softmax", "onnx.MatMul", "onnx.QLinearConv"])
def test_a_slow_backend_gets_fewer_but_some(name):
    few, many = (sum(map(is_model_sized, generate(get_op(name), n, 0))) for n in (52, 400))
    assert 0 < few < many


@pytest.mark.parametrize("name", ["onnx.Cast", "onnx.Pow", "onnx.QuantizeLinear", "onnx.EyeLike"])
def test_a_dtype_comes_only_to_a_backend_that_claims_it(name):
    def met(extra):
        cases = list(generate(op, 200, 0, DTypeChoice.of(op, extra)))
        tensors = (x for case in cases for x in case.inputs.values())
        return {*map(dtype_name, tensors), *(d for case in cases for d in op.asked_dtypes(case))}

    op = get_op(name)
    assert not met(frozenset()) & EXTRA_DTYPES
    assert met(frozenset({"bfloat16"})) & EXTRA_DTYPES == {"bfloat16"}


def test_large_and_small_cases_each_get_every_setup():
    op = get_op("onnx.Conv")
    dealer = SetupDealer(op, [["old", "new"], [], ["threaded"]])
    dealt = {(is_model_sized(case), dealer.deal(case)) for case in generate(op, 400, 0)}
    assert len(dealt) == 2 * 3 * 2
