"""The browser backends, in the real Chromium."""

import os
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import kernelproof, tfjs

from kernelproof.backends.js import chromium
from kernelproof.backends.js.loopback import Loopback
from kernelproof.backends.tfjs.browser import TfjsWebgl, TfjsWebgpu
from kernelproof.core.case import Case
from kernelproof.core.errors import Crashed, UsageError
from kernelproof.core.numerics import GLSL
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op

X = np.float32([[1, -2, 3]])


def assert_absolute_value_on_the_gpu(backend):
    assert backend.run("Abs", {"x": X}, {})[0].tolist() == [[1, 2, 3]]
    assert not backend.ran_on_host()


def run_with_script(folder, script, backend, *options):
    """Also checks that no process outlives the command."""
    (folder / "init.js").write_text(script)
    selection = ("--suite", "ops", "--op", "LogicalNot", "--examples", 1, "--tfjs", tfjs())
    # Each of Chromium's processes names its profile, which lies in here.
    with tempfile.TemporaryDirectory() as scratch:
        argument, env = f"{backend}:init_script=init.js", os.environ | {"TMPDIR": scratch}
        ran = kernelproof(folder, "run", "--backend", argument, *selection, *options, env=env)
        everything = psutil.process_iter(["cmdline"])
        left = [p for p in everything if scratch in " ".join(p.info["cmdline"] or ())]
        assert not psutil.wait_procs(left, timeout=10)[1]
        assert len(list(Path(scratch).glob("kernelproof-browser-*"))) <= 2
    return ran


@pytest.mark.parametrize(
    ("kind", "flag"),
    [(TfjsWebgl, "WEBGL_PACK_CLIP"), (TfjsWebgpu, "WEBGPU_IMPORT_EXTERNAL_TEXTURE")],
)
def test_small_tensors_run_on_the_gpu_and_host_work_is_labelled(kind, flag, monkeypatch):
    monkeypatch.setattr(chromium, "_PIECE", 400)
    backend = kind(str(tfjs()), gpu="software", **{flag: "false"})
    try:
        device = backend.device()
        assert device.software
        assert device.details["max_texture_size"] >= 2048
        assert device.details["flags"][f"{kind.tfjs_name.upper()}_CPU_FORWARD"] is False
        assert device.details["flags"][flag] is False
        assert_absolute_value_on_the_gpu(backend)
        long = np.arange(1000, dtype=np.float32)  # a message of many pieces
        assert backend.run("Identity", {"x": long}, {})[0].tolist() == long.tolist()
        assert backend.ran_on_host()
        assert backend.live_buffers() == 0
    finally:
        backend.close()


def test_a_shader_that_webgpu_rejects_fails_on_held_tensors_too():
    backend = TfjsWebgpu(str(tfjs()), gpu="software")
    try:
        floats, integers = (backend.upload(np.ones((1, 2, 2), d)) for d in ("float32", "int32"))
        attrs = {"perm": [2, 1, 0]}
        assert backend.download(*backend.execute("Transpose", {"x": floats}, attrs)).sum() == 4
        with pytest.raises(Exception, match="WebGPU rejected its work"):
            backend.execute("Transpose", {"x": integers}, attrs)
    finally:
        backend.close()


def test_a_browser_that_dies_is_a_crash_and_is_replaced():
    before = set(psutil.Process().children(recursive=True))
    backend = TfjsWebgl(str(tfjs()))
    try:
        ours = set(psutil.Process().children(recursive=True)) - before
        browser = next(p for p in ours if "--remote-debugging-pipe" in p.cmdline() and p.children())
        browser.kill()
        with pytest.raises(Crashed, match="the browser was lost"):
            backend.run("Abs", {"x": X}, {})
        assert_absolute_value_on_the_gpu(backend)
        ours |= set(psutil.Process().children(recursive=True)) - before
    finally:
        backend.close()
    alive = psutil.wait_procs(ours, timeout=1)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_a_lost_context_is_a_crash_and_not_zeros(tmp_path):
    (script := tmp_path / "lose.js").write_text(
        "WebGL2RenderingContext.prototype.drawElements = function() {"
        "  this.getExtension('WEBGL_lose_context')?.loseContext(); };"
    )
    backend = TfjsWebgl(str(tfjs()), init_script=str(script))
    try:
        with pytest.raises(Crashed, match="context was lost"):
            backend.run("Abs", {"x": X}, {})
    finally:
        backend.close()


def test_a_page_that_hangs_is_a_finding_and_leaves_no_process(tmp_path):
    hang = "WebGL2RenderingContext.prototype.drawElements = () => { for (;;); };"
    ran = run_with_script(tmp_path, hang, "tfjs-webgl", "--timeout", 0.3)
    assert ran.status == 1
    assert [finding["kind"] for finding in ran.row("LogicalNot")["findings"]] == ["timeout"]


def test_a_browser_without_a_context_is_unavailable(tmp_path):
    none = "for (const c of [HTMLCanvasElement, OffscreenCanvas]) c.prototype.getContext = () => 0"
    ran = run_with_script(tmp_path, none, "tfjs-webgl")
    ran.assert_refused("no WebGL context", status=3)
    assert ran.row("LogicalNot")["status"] == "unavailable"


@pytest.mark.parametrize(("program", "words"), [("/no/such", "not a program"), ("false", "start")])
def test_a_browser_that_is_absent_or_broken_is_unavailable(tmp_path, program, words):
    options = ("--backend", "tfjs-webgpu", "--op", "Abs", "--suite", "ops", "--tfjs", tfjs())
    ran = kernelproof(tmp_path, "run", *options, env=os.environ | {chromium.VARIABLE: program})
    ran.assert_refused(words, "apt-get install chromium", status=3)


@pytest.mark.parametrize("option", [{"brwser": "x"}, {"gpu": "yes"}, {"WEBGL_PACK": "no"}])
def test_bad_options_are_refused(option):
    with pytest.raises(UsageError):
        TfjsWebgl(str(tfjs()), **option)


def test_the_server_gives_only_its_files(tmp_path):
    for name in ("page.js", "private.js"):
        (tmp_path / name).write_text(name)
    server = Loopback({"page.js": tmp_path / "page.js"})
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    try:
        assert server.server_address[0] == "127.0.0.1"
        with get(f"{server.url}page.js") as response:
            assert response.read() == b"page.js"
        for name in ("private.js", "../page.js", ""):
            with pytest.raises(urllib.error.HTTPError, match="404"):
                get(server.url + name)
    finally:
        server.close()


@pytest.mark.parametrize(
    ("model", "got", "passes"),
    [
        (TfjsWebgl.numeric_model, -1e-15, True),
        (TfjsWebgl.numeric_model, -1e-14, False),
        (GLSL, -1e-15, False),
    ],
)
def test_only_the_declared_offset_of_a_convolution_is_allowed(model, got, passes):
    op = get_op("DepthwiseConv2dNative")
    inputs = {"x": np.float32([-5, 5]).reshape(1, 1, 2, 1), "filter": np.ones((1, 2, 1, 1), "f")}
    case = op.complete(Case(op.name, inputs, {"strides": 1, "pad": "valid"}))
    verdict = Expectation.of(op, case, model).judge([np.full((1, 1, 1, 1), got, "f")])
    assert (verdict.mismatch is None) == passes
