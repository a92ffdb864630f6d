"""`check` on models that show publicly reported faults of onnxruntime."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx_models import checked

from kernelproof.core.tensors import tensor_from_json
from kernelproof.harness.checks.models.subjects import prepare

FAULTS = json.loads(Path(__file__).with_name("onnxruntime_faults.json").read_text())


@pytest.mark.parametrize("name", FAULTS)
def test_it_fails_on_the_releases_that_have_the_fault_and_no_others(name, tmp_path):
    fault, release = FAULTS[name], onnxruntime.__version__
    onnx.save(onnx.parser.parse_model(fault["model"]), path := tmp_path / "model.onnx")
    inputs = {key: tensor_from_json(value, key) for key, value in fault["inputs"].items()}
    outputs = prepare(path, inputs=inputs).trace.outputs.values()
    for ours, right in zip(outputs, fault["expected"], strict=True):
        np.testing.assert_allclose(ours, tensor_from_json(right, "y"), 1e-5, 1e-6, strict=True)
    if release not in (*fault["fails_on"], *fault["passes_on"]):
        pytest.skip(f"it is not known whether onnxruntime {release} has this fault")
    report, _ = checked(path, inputs=inputs)
    assert report.run.exit_status == (release in fault["fails_on"]), report
    if not report and fault["optimizer"]:
        assert fault["optimizer"] in report.findings[0].optimizers[0]
