"""The rule under a fault, for ops: kept by opengl and opencl, and broken by careless variants."""

import textwrap

import numpy as np
import pytest
from helpers import write_backend

from kernelproof.backends.catalog import parse_backend
from kernelproof.backends.device.driver import DeviceError
from kernelproof.backends.emulation.loading import load_under_profile
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.ops import check_op
from kernelproof.harness.session import Session

EVERY_FAULT = 'fail_allocation = "sweep"\nfail_link = "sweep"\nlose_context = "sweep"'
SWALLOWS = """
def run(op, inputs, attrs, real=self.run):
    try:
        return real(op, inputs, attrs)
    except RuntimeError:
        return [(inputs["a"] + inputs["b"]) * 0]
self.run = run
"""


@pytest.fixture
def check(tmp_path):
    def checked(backend, profile, op="Add", **settings):
        (path := tmp_path / "device.toml").write_text(profile)
        settings = Settings(backends=(backend,), profile=str(path), examples=24, **settings)
        with Session(settings) as session:
            (runner,) = session.runners
            return check_op(session, runner, op), runner.info

    return checked


def careless(folder, change):
    """The opengl backend, after `change` to `self`."""
    (path := folder / "careless.py").write_text(
        "from kernelproof.backends.opengl.backend import OpenGL\n"
        "class Careless(OpenGL):\n    def __init__(self):\n        super().__init__()\n"
        + textwrap.indent(change, " " * 8)
    )
    return f"{path}:Careless"


@pytest.mark.parametrize("backend", ["opengl", "opencl"])
def test_our_backends_keep_the_rule(check, backend):
    row, info = check(backend, EVERY_FAULT)
    assert (row.status, row.findings) == ("pass", ())
    trials = row.details["faults"]
    buffers = [1, 2, 3, 4] if backend == "opencl" else [1, 2, 3]  # its parameters are in one
    assert [trial["point"] for trial in trials] == [*buffers, 1, 1]
    assert all("could not" in trial["outcome"] for trial in trials)
    assert "context is lost" in trials[-1]["outcome"]
    assert "under the profile device.toml" in info.device
    assert info.details["profile"]["applied"]["fail_link"] == "sweep"


@pytest.mark.parametrize(
    ("change", "fault", "kind", "words"),
    [
        (SWALLOWS, "fail_allocation", "value", "no error, but"),
        ("self._recover = lambda: None", "lose_context", "state", "not work again"),
        ("self.driver._failure = lambda *a: None", "fail_link", "error", "TypeError"),
        (
            "fail = self.driver._failure\n"
            "self.driver._failure = lambda *a: (self._memory.allocate((1,), 'int32'), fail(*a))[1]",
            "fail_link",
            "leak",
            "leaks 1 buffer",
        ),
    ],
)
def test_each_way_to_break_the_rule_is_a_finding(check, tmp_path, change, fault, kind, words):
    row, _ = check(careless(tmp_path, change), f"{fault} = 1")
    (finding,) = row.findings
    assert (row.status, finding.kind) == ("fail", kind)
    assert words in finding.message


def test_a_clear_error_at_a_limit_is_no_failure(check):
    row, info = check("opengl", "max_texture_size = 1\nmax_texture_units = 4")
    assert not row.findings
    assert any("the limit is 1 a side" in reason for reason in row.declined)
    assert info.details["max_texture_size"] == 1
    assert "[not emulated: max_texture_units]" in info.device


def test_a_backend_out_of_reach_is_not_said_to_be_under_the_profile(check, tmp_path):
    mine = write_backend(tmp_path, "raise RuntimeError('no texture of 2')")
    row, info = check(mine, "max_texture_size = 2\nhalf_float = true")
    assert "NOT under the profile" in info.device
    assert info.numeric_model == "library"
    assert row.status == "fail"


def test_a_fault_that_never_strikes_is_said_so(check):
    row, _ = check("opengl", "fail_allocation = 500")
    assert "not tested with allocation 500 failing" in row.message


@pytest.mark.parametrize("name", ["opengl", "opencl"])
def test_memory_comes_back_and_tensors_do_not_outlive_their_context(tmp_path, name):
    (path := tmp_path / "device.toml").write_text("memory_mb = 0.1\nlose_context = 1")
    instance = load_under_profile(parse_backend(name, Settings(profile=str(path))))
    backend = instance.backend
    try:
        large = np.ones(20_000, np.float32)
        first = backend.upload(large)
        with pytest.raises(DeviceError, match=r"OUT_OF_MEMORY|ALLOCATION_FAILURE"):
            backend.upload(large)
        backend.release(first)
        kept = backend.upload(large)
        instance.emulator.arm("lose_context", 1)
        with pytest.raises(DeviceError, match="context is lost"):
            backend.run("Neg", {"x": large[:2]}, {})
        with pytest.raises(DeviceError, match="upload it again"):
            backend.download(kept)
        backend.release(kept)
        assert backend.run("Neg", {"x": large[:2]}, {})[0].tolist() == [-1, -1]
        assert backend.live_buffers() == 0
    finally:
        instance.close()
