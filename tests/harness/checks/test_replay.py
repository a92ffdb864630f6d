"""A small case file may ask for a vast output."""

import json

import numpy as np
import pytest

from kernelproof import UsageError
from kernelproof.core.case import Case
from kernelproof.harness.checks.replay import load_case


def outer_sum(folder, op, names, length):
    column = np.ones((length, 1), np.float32)
    case = Case(op, dict(zip(names, (column, column.T), strict=True)))
    (path := folder / "case.json").write_text(json.dumps(case.to_json()))
    return path


@pytest.mark.parametrize(("op", "names"), [("Add", "ab"), ("onnx.Add", "AB")])
def test_an_output_too_large_to_judge_is_refused(tmp_path, op, names):
    with pytest.raises(UsageError, match="past the limit of 67,108,864 elements"):
        load_case(outer_sum(tmp_path, op, names, 2**13 + 1))
    saved = load_case(outer_sum(tmp_path, op, names, 100))
    assert saved.subject.expectation.outputs[0].value.shape == (100, 100)
