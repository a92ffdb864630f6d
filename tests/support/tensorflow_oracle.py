"""Holding a reference to TensorFlow. The files in tensorflow_calls/ say how to call each op."""

import importlib
import os
import pkgutil
from pathlib import Path

import numpy as np
import pytest

from kernelproof.core.numerics import LIBRARY
from kernelproof.core.tensors import as_tensor, to_bytes
from kernelproof.reference.cases.generation import generate
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
import tensorflow as tf

EXAMPLES = int(os.environ.get("KERNELPROOF_ORACLE_EXAMPLES", "600"))


class NoAnswer(Exception):
    """TensorFlow has no kernel for this case, or a known fault in it. Give the reason."""


def all_calls():
    calls = {}
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("tensorflow_calls"))]):
        calls |= importlib.import_module(f"tensorflow_calls.{module.name}").CALLS
    return calls


def _to_tensorflow(array):
    if array.dtype == object:
        return tf.constant([to_bytes(text) for text in array.flat], tf.string, array.shape)
    return tf.constant(array)


def answer(call, case):
    """`call` takes the case's inputs and attributes by name; variadic inputs come by position."""
    tensors = {name: _to_tensorflow(array) for name, array in case.inputs.items()}
    positional = [tensors.pop(name) for name in list(tensors) if name.isdigit()]
    outputs = call(*positional, **tensors, **case.attrs)
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    return [
        as_tensor(np.asarray(output, object if output.dtype == tf.string else None))
        for output in outputs
    ]


def hold_to_tensorflow(name, call):
    op, compared = get_op(name), 0
    for case in generate(op, EXAMPLES, seed=0):
        expected = op.expect(case)
        try:
            got = answer(call, case)
        except NoAnswer:
            continue
        except (tf.errors.OpError, ValueError) as error:
            if any(part.may_raise for output in expected for part in output.open):
                continue
            pytest.fail(f"TensorFlow refuses {_outline(case)}: {error}")
        mismatch = Expectation(op, case, LIBRARY, expected).judge(got).mismatch
        assert mismatch is None, f"{_outline(case)}: {mismatch.message}"
        compared += 1
    assert compared >= EXAMPLES / 2


def _outline(case):
    if case.size <= 24:
        return case.to_json()
    return {
        name: (array.dtype.name, array.shape) for name, array in case.inputs.items()
    }, case.attrs
