"""Shrinking may slide from one fault to another. Both are then reported."""

import numpy as np
import pytest
from helpers import write_backend
from onnx_models import checked, planted, written

from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session

CUMSUM = """
x, axis = inputs["x"], attrs["axis"]
(y,) = evaluate("Cumsum", inputs, attrs)
"""
# Ones are what shrinking makes of any value, so it always meets this fault on its way.
ONES_ARE_WRONG = "if x.size and (x == 1).all(): y = y + 9\n"


def findings(folder, fault):
    imports = "from kernelproof.reference.registry import evaluate\n"
    backend = write_backend(folder, f"{imports}{CUMSUM}{fault}\nreturn [y]", ops=["Cumsum"])
    with Session(Settings(backends=(backend,), examples=120), in_process=True) as session:
        return check_op(session, session.runners[0], "Cumsum").findings


def is_all_ones(finding):
    return bool((finding.witness.case.inputs["x"] == 1).all())


@pytest.mark.parametrize(
    ("condition", "trait"),
    [("attrs['reverse']", "reverse=true"), ("x.dtype == np.int32", "input=int32")],
)
def test_a_fault_behind_a_dropped_choice_is_a_finding_too(tmp_path, condition, trait):
    fault = f"elif {condition}: y = y + y.dtype.type(3)"
    found = findings(tmp_path, ONES_ARE_WRONG + fault)
    assert any(trait in finding.traits and not is_all_ones(finding) for finding in found)


def test_a_fault_behind_one_of_a_single_element_is_a_finding_too(tmp_path):
    fault = "if x.size == 1 or x.size > 2: y = y + y.dtype.type(3)"
    sizes = {finding.witness.case.size for finding in findings(tmp_path, fault)}
    assert sizes == {1, 3}


def test_one_fault_stays_one_finding(tmp_path):
    assert len(findings(tmp_path, "y = y + y.dtype.type(3)")) == 1


def test_a_models_case_file_keeps_the_attribute_that_its_fault_needs(tmp_path):
    graph = "(float[2, 6] x) => (float[2, 6] y) { y = Elu <alpha = 2.0> (x) }"
    fault = "attrs['alpha'] != 1 or (inputs['X'] == 1).all()"
    backend = planted(tmp_path, node=f"y[0] = y[0] + np.float32({fault})")
    report, _ = checked(written(tmp_path, graph), backend)
    case = report.findings[0].witness.case
    assert case.attrs["alpha"] != 1 and not np.all(case.inputs["X"] == 1)
