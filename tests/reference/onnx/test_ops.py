"""The ONNX ops' declarations, and their bounds on answers that are right and wrong."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from judging import select_ops

from kernelproof.backends.onnx.one_node import WIDENING
from kernelproof.backends.onnx.opsets import newest_schema, schemas
from kernelproof.core import DTYPES
from kernelproof.core.case import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.core.numerics import LIBRARY
from kernelproof.models.onnx.opsets import _value
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op
from kernelproof.reference.signature import REQUIRED, Role

OPS = select_ops(["onnx.*"])
NORMAL = np.random.default_rng(0).normal(size=(1, 2, 6, 8)).astype(np.float32)


def floats(*values):
    return np.array(values, np.float32)


def call(name, attrs=None, **inputs):
    op = get_op(f"onnx.{name}")
    return op, op.complete(Case(op.name, inputs, attrs or {}))


def verdict(op, case, *got, model=LIBRARY):
    return Expectation.of(op, case, model).judge(got)


def right(op, case, *got, model=LIBRARY):
    found = verdict(op, case, *got, model=model)
    assert not found.unjudged and not found.notes
    return found.mismatch is None


def test_every_op_has_the_names_defaults_and_dtypes_of_its_schema():
    assert len(OPS) >= 110
    for op in OPS:
        schema, newest, signature = schemas()[op.name], newest_schema(op.name), op.signature
        if not signature.variadic:
            ours = [(p.name, p.default is REQUIRED) for p in signature.inputs]
            assert ours == [(p.name, p.option.name == "Single") for p in newest.inputs], op.name
        attrs = signature.attrs.keys() - {"outputs"}  # a node's count of outputs is in no schema
        later = {name for name in attrs if signature.attrs[name].role is Role.LATER}
        assert attrs - later == schema.attributes.keys(), op.name
        assert later <= newest.attributes.keys() - schema.attributes.keys(), op.name
        changed = op.name == "onnx.HammingWindow"  # its newer defaults are the reader's to fill in
        added = {name: newest.attributes[name] for name in later if not changed}
        for name, declared in (schema.attributes | added).items():
            default = REQUIRED if declared.required else None
            if declared.default_value.name:
                default = pytest.approx(_value(declared.default_value))
            assert signature.attrs[name].default == default, (op.name, name)
        place = next((n for n, p in enumerate(schema.inputs) if p.name not in op.index_inputs), 0)
        codes = (onnx.helper.np_dtype_to_tensor_dtype(DTYPES[x].numpy) for x in op.dtypes)
        names = {f"tensor({onnx.TensorProto.DataType.Name(code).lower()})" for code in codes}
        assert names <= {*schema.inputs[place].types, *newest.inputs[place].types}, op.name


def test_the_ops_need_no_onnx_package():
    script = (
        "import sys; sys.modules['onnx'] = None; import kernelproof, numpy\n"
        "print(kernelproof.evaluate('onnx.Abs', {'X': numpy.float32([-2])})[0])"
    )
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert done.stdout == "[2.]\n", done.stderr


@pytest.mark.parametrize(
    ("op", "case"),
    [
        call("Gelu", X=NORMAL),
        call("HardSwish", X=NORMAL),
        call("LogSoftmax", input=NORMAL),
        call("ReduceLogSumExp", data=NORMAL * 30, axes=np.array([-1])),
        call("Gemm", {"alpha": 0.3, "transB": 1}, A=NORMAL[0, 0], B=NORMAL[0, 1], C=floats(2)),
        call(
            "Einsum",
            {"equation": "ij,kj,k"},
            **{"0": NORMAL[0, 0], "1": NORMAL[0, 1], "2": NORMAL[0, 0, :, 0]},
        ),
        call("ConvTranspose", {"strides": [2, 2]}, X=NORMAL, W=NORMAL[0, :, None, :3, :3]),
        call("LayerNormalization", X=NORMAL, Scale=NORMAL[0, 0, 0]),
        call("RMSNormalization", X=NORMAL, scale=NORMAL[0, 0, 0]),
        call("Resize", {"mode": "linear"}, X=NORMAL, scales=floats(1, 1, 2, 1.5)),
        call("Resize", {"mode": "cubic"}, X=NORMAL, scales=floats(1, 1, 2, 1.5)),
        call("Resize", {"mode": "linear", "antialias": 1}, X=NORMAL, scales=floats(1, 1, 0.5, 0.5)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_bound_admits_float32_and_catches_float16(op, case):
    (exact,) = (output.rounded() for output in op.expect(case))
    assert right(op, case, np.nextafter(exact, np.float32(0)))
    assert not right(op, case, exact.astype(np.float16).astype(np.float32))


def test_a_float16_sum_is_held_to_the_declared_accumulator():
    terms = np.full(1000, 0.1, np.float16)
    op, case = call("ReduceSum", {"keepdims": 0}, data=terms)
    narrow, wide = np.asarray(terms.cumsum()[-1]), np.asarray(terms.sum(dtype="f"), np.float16)
    assert right(op, case, wide, model=WIDENING) and right(op, case, narrow)
    assert not right(op, case, narrow, model=WIDENING)


def test_a_variance_may_take_one_pass_but_not_divide_by_one_less():
    x = NORMAL + 20
    op, case = call("LayerNormalization", X=x, Scale=np.ones(8, np.float32))
    mean = x.mean(-1, keepdims=True)
    one_pass = (x * x).mean(-1, keepdims=True) - mean * mean
    assert right(op, case, (x - mean) / np.sqrt(one_pass + np.float32(1e-5)))
    assert not right(op, case, (x - mean) / x.std(-1, ddof=1, keepdims=True))


def test_an_exact_half_must_quantise_to_the_even_level():
    op, case = call("QuantizeLinear", x=floats(1, 3), y_scale=np.array(2, np.float32))
    assert right(op, case, np.uint8([0, 2]))
    assert not right(op, case, np.uint8([1, 2]))


def test_a_quotient_that_rounding_may_take_across_a_half_has_two_levels():
    op, case = call("QuantizeLinear", x=floats(0.25), y_scale=np.array(0.1, np.float32))
    assert [right(op, case, np.uint8([level])) for level in (1, 2, 3, 4)] == [
        False,
        True,
        True,
        False,
    ]


def test_top_k_ties_go_to_the_lower_index_in_any_order_if_unsorted():
    for ordered in (0, 1):
        op, case = call("TopK", {"sorted": ordered}, X=floats(1, 5, 1), K=np.array([2]))
        assert right(op, case, floats(5, 1), np.array([1, 0]))
        assert not right(op, case, floats(5, 1), np.array([1, 2]))
        assert right(op, case, floats(1, 5), np.array([0, 1])) == (not ordered)


def test_max_pool_may_name_any_maximum():
    op, case = call("MaxPool", {"kernel_shape": [3], "outputs": 2}, X=floats([[2, 1, 2]]))
    answers = [right(op, case, floats([[2]]), np.array([[[index]]])) for index in range(3)]
    assert answers == [True, False, True]


def test_an_integer_cast_wraps_and_a_float_cast_overflows():
    assert right(*call("Cast", {"to": 3}, input=np.int32([200])), np.int8([-56]))
    assert not right(*call("Cast", {"to": 3}, input=np.int32([200])), np.int8([127]))
    assert right(*call("Cast", {"to": 10}, input=floats(1e6)), np.float16([np.inf]))
    assert not right(*call("Cast", {"to": 10}, input=floats(1e6)), np.float16([65504]))


@pytest.mark.parametrize(
    ("op", "case", "words"),
    [
        (*call("Gather", data=floats(1, 2), indices=np.array([2])), "inputs.indices: out of range"),
        (*call("Expand", input=floats(1), shape=np.array([2**20, 2**20])), "past the limit"),
        (*call("Range", start=np.array(0), limit=np.array(2**40), delta=np.array(1)), "limit"),
        (*call("Resize", X=NORMAL, scales=floats(1, 1, 1e6, 1e6)), "past the limit"),
        (*call("Conv", X=NORMAL, W=NORMAL[:, :1]), "2 channels"),
        (*call("ReduceSum", data=NORMAL, axes=np.array([1, -3])), "names an axis twice"),
        (*call("ConstantOfShape", {"value": 3}, input=np.array([1])), "attrs.value"),
    ],
)
def test_an_invalid_call_is_refused_with_its_field(op, case, words):
    with pytest.raises(InvalidCall, match=words):
        op.expect_unvetted(case)


@pytest.mark.parametrize("reduction", ["min", "max"])
def test_nan_in_a_scatters_extreme_is_a_note_and_its_neighbours_are_still_judged(reduction):
    given = {"data": floats(1, 2), "indices": np.int64([0]), "updates": floats(np.nan)}
    op, case = call("ScatterElements", {"reduction": reduction}, **given)
    kept, dropped = (verdict(op, case, floats(first, 2)) for first in (np.nan, 1))
    assert not (kept.mismatch or kept.notes or dropped.mismatch) and dropped.notes
    assert verdict(op, case, floats(1, 3)).mismatch
