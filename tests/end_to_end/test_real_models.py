"""Published models on real backends. benchmarks/check_model.py covers many more."""

import pytest
from helpers import kernelproof, tfjs
from model_helpers import checked, make_inputs, small_graph
from real_models import human_models, upscaler

from kernelproof.backends.opencl.backend import OpenCL
from kernelproof.harness.severity import severity_of
from kernelproof.harness.workers.machines import load
from kernelproof.models.reading import built_in
from kernelproof.models.tfjs.builtin import build


def test_faceres_passes_on_wasm():
    judged, warmed = checked(human_models() / "faceres.json", "tfjs-wasm", tfjs=str(tfjs()))
    assert (judged.status, warmed.status, judged.message) == ("pass", "pass", "")
    assert len(judged.details["nodes"]) > 150


def test_handtrack_fails_on_wasm_at_its_cast_alone():
    judged, _ = checked(human_models() / "handtrack.json", "tfjs-wasm", tfjs=str(tfjs("4.22.0")))
    (finding,) = judged.findings
    assert finding.node.endswith("MultiClassNonMaxSuppression/Cast")
    assert (finding.op, finding.witness.case.size) == ("Cast", 1)
    assert severity_of(judged, finding) == "high"  # even in a run that lacks the model


@pytest.mark.parametrize("backend", ["tfjs-wasm", "opencl"])
def test_a_layers_model_passes(backend):
    rows = checked(upscaler(), backend, {"LR": (1, 8, 8, 3)}, tfjs=str(tfjs()))
    assert [row.status for row in rows] == ["pass", "pass"]


def test_release_1_7_lacks_kernels_on_wasm_and_not_on_cpu(tmp_path):
    detector = build("detector").save(tmp_path / "detector")
    judged, _ = checked(detector, "tfjs-wasm", tfjs=str(tfjs("1.7.0")))
    assert [(f.kind, f.op) for f in judged.findings] == [
        ("missing", "OneHot"),
        ("missing", "ZerosLike"),
    ]
    backends = ("--backend", "tfjs-wasm", "--backend", "tfjs-cpu")
    ran = kernelproof(
        tmp_path, "check", small_graph().save(tmp_path), *backends, "--tfjs", tfjs("1.7.0")
    )
    passed, avoid = ran.stdout.splitlines()[-2:]
    assert ran.status == 1
    assert passed.startswith("Passed: tfjs-cpu on Node")
    assert avoid.startswith("Avoid: tfjs-wasm on Node")
    assert avoid.endswith("no ZerosLike kernel")


def test_a_device_keeps_weights_and_intermediates_and_frees_them_all(monkeypatch):
    backend, model = OpenCL(), built_in("attention")
    loaded = load(backend, model)
    weights = backend.live_buffers()
    assert weights == len(list(model.weights()))
    transfers = []
    for name in ("upload", "download"):
        move = getattr(backend, name)
        monkeypatch.setattr(backend, name, lambda x, move=move: transfers.append(x) or move(x))
    assert len(list(loaded.steps(make_inputs(model)))) > 20
    assert len(transfers) == 2  # the input and the output
    assert backend.live_buffers() == weights
    loaded.dispose()
    assert backend.live_buffers() == 0
    backend.close()
