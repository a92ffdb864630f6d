"""Models on weak and failing devices: `run`, `check` and `select_backend`."""

import json
import logging

import numpy as np
import pytest
from helpers import kernelproof, tfjs
from model_helpers import checked, numpy_backend, small_graph

import kernelproof as kp
from kernelproof.harness.checks.models.runs.injections import points_to_try
from kernelproof.models.tfjs.builder import GraphBuilder
from kernelproof.models.tfjs.builtin import build

EVERY_FAULT = {"fail_allocation": "sweep", "fail_link": "sweep", "lose_context": "sweep"}


@pytest.fixture
def profile(tmp_path):
    def written(**fields):
        (path := tmp_path / "device.json").write_text(json.dumps(fields))
        return str(path)

    return written


@pytest.fixture
def model(tmp_path):
    return small_graph().save(tmp_path / "model")


def test_the_points_cover_the_load_and_the_warm_up():
    assert points_to_try(10, 51) == [31, 5, 11, 51, 1, 21, 41]
    assert points_to_try(0, 1) == [1]
    assert points_to_try(0, 0) == []


@pytest.mark.parametrize("backend", ["opengl", "opencl"])
def test_check_fails_on_a_clear_error_and_on_nothing_else(model, profile, backend):
    judged, warmed = checked(model, backend, profile=profile(**EVERY_FAULT))
    assert (judged.status, warmed.status) == ("pass", "fail")
    assert {finding.kind for finding in warmed.findings} == {"error"}
    assert warmed.findings[0].node and "during the warm-up" in warmed.findings[0].message
    trials = warmed.details["faults"]
    assert {trial["fault"] for trial in trials} == EVERY_FAULT.keys()
    assert {trial["phase"] for trial in trials} == {"loading", "the warm-up on zeros"}
    assert all("could not" in trial["outcome"] for trial in trials)


def test_run_accepts_a_clear_error_and_records_the_profile(tmp_path, model):
    selection = ("--suite", "warmup", "--op", "Exp", "--model", model, "--backend", "opengl")
    ran = kernelproof(tmp_path, "run", *selection, "--profile", "alloc-failure")
    assert ran.status == 0, ran.stdout
    assert len(ran.row(str(model))["details"]["faults"]) > 3
    assert ran.report["settings"]["profile"] == "alloc-failure"


def test_a_hang_names_its_phase_and_node(tmp_path, model, profile):
    (path := tmp_path / "stuck.py").write_text(
        "import time\nfrom kernelproof.backends.opengl.backend import OpenGL\n"
        "class Stuck(OpenGL):\n    def __init__(self):\n        super().__init__()\n"
        "        self.driver._failure = lambda *cause: time.sleep(600)\n"
    )
    _, warmed = checked(model, f"{path}:Stuck", profile=profile(lose_context=2), timeout=4)
    (hang,) = warmed.findings
    assert (hang.kind, hang.node) == ("timeout", "doubled")
    assert hang.message.startswith("during the warm-up on zeros, with the context lost at launch 2")


def test_needs_are_shown_beside_the_limit_that_they_exceed(tmp_path, profile):
    graph = GraphBuilder()
    graph.add("Neg", graph.input("x", [100, 100]), name="y")
    weak = profile(max_texture_size=64, memory_mb=0.0625)
    ran = kernelproof(
        tmp_path, "check", graph.save(tmp_path), "--backend", "opengl", "--profile", weak
    )
    assert ran.status == 1
    assert "128×79 (OVER the limit 64×64)" in ran.stdout
    assert "78.1 KB (OVER the limit 64 KB)" in ran.stdout


def test_half_floats_pass_a_mobilenet_and_name_the_first_overflow(tmp_path):
    rows = checked(build("mobilenet").save(tmp_path / "fine"), "opengl", profile="half-float")
    assert [row.status for row in rows] == ["pass", "pass"]
    assert 0 < rows[0].details["end_to_end"]["worst"] < 1
    graph = GraphBuilder()
    large = graph.add("AddV2", graph.input("x", [4]), np.full(4, 400.0), name="large")
    graph.add("Sqrt", graph.add("Neg", graph.add("Neg", graph.add("Square", large, name="square"))))
    judged, _ = checked(graph.save(tmp_path / "overflows"), "opengl", profile="half-float")
    (finding,) = judged.findings
    assert (finding.node, finding.kind) == ("square", "value")
    assert "first node to overflow" in finding.message


def test_select_backend_returns_the_first_choice_when_it_works(model):
    chosen = kp.select_backend(model, prefer=["opengl", "opencl"])
    assert (chosen, chosen.passed_over) == ("opengl", {})


def test_select_backend_falls_back_and_says_why(tmp_path, model, caplog):
    for folder in ("wrong", "right"):
        (tmp_path / folder).mkdir()
    wrong, right = numpy_backend(tmp_path / "wrong", "y = y + 1"), numpy_backend(tmp_path / "right")
    with caplog.at_level(logging.WARNING):
        chosen = kp.select_backend(model, ["opengl", wrong, right], profile="context-loss")
    assert chosen == right
    assert "context is lost" in chosen.passed_over["opengl"]
    assert "wrong value" in chosen.passed_over[wrong]
    assert "passed over opengl" in caplog.text


def test_select_backend_says_so_when_nothing_works(tmp_path, model):
    partial = numpy_backend(tmp_path, ops=("Add",))
    with pytest.raises(kp.NoBackendWorks, match="no kernel for Exp") as raised:
        kp.select_backend(model, [partial])
    assert list(raised.value.passed_over) == [partial]
    with pytest.raises(kp.UsageError, match="prefer: it is empty"):
        kp.select_backend(model, [])


def test_webgl_shows_each_reported_failure(tmp_path, profile):
    graph = GraphBuilder()  # large enough for TensorFlow.js to use the GPU
    graph.add("Exp", graph.add("Neg", graph.input("x", [16, 16]), name="negated"), name="y")
    model = graph.save(tmp_path / "model")
    weak = profile(fail_allocation=3, fail_link=2, lose_context=3)
    judged, warmed = checked(model, "tfjs-webgl", profile=weak, tfjs=str(tfjs()))
    assert judged.status == "pass"
    assert judged.details["needs"]["largest_texture"]
    assert {finding.node for finding in warmed.findings} & {"negated", "y"}
    told = [(finding.kind, finding.message) for finding in warmed.findings]
    for kind, words in (
        ("error", "Unable to create WebGLTexture"),
        ("error", "Failed to link vertex and fragment shaders"),
        ("timeout", "`await tensor.data()` does not return"),
        ("value", "all zeros"),
    ):
        assert any(kind == found and words in message for found, message in told), told
