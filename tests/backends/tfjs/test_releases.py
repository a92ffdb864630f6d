"""Mixed and old releases of the real TensorFlow.js packages."""

import json

import numpy as np
import psutil
import pytest
from helpers import kernelproof, tfjs
from tfjs_projects import CORE, CPU, UNION, first_release, two_cpu_backends, two_unions

from kernelproof.backends.tfjs.node import TfjsCpu, TfjsWasm
from kernelproof.backends.tfjs.packages import describe_conflict, installed_packages
from kernelproof.backends.tfjs.refusals import is_refusal
from kernelproof.core.errors import Unavailable, Unsupported


def run(cwd, folder, backend, *options):
    suites = ("--suite", "contract", "--suite", "ops", "--examples", 8)
    return kernelproof(cwd, "run", "--tfjs", folder, "--backend", backend, *suites, *options)


@pytest.mark.parametrize(
    ("folder", "order", "backend", "newer"),
    [
        (two_cpu_backends, f"{CORE},cpu-old,{CPU}", "tfjs-cpu", "3.0.0"),
        (two_unions, f"tfjs-old,{UNION}", "tfjs-cpu", "3.20.0"),
        (two_unions, f"tfjs-old,{UNION}", "tfjs-webgl", "3.20.0"),
    ],
)
def test_skew_is_one_finding_and_blocks_the_ops(tmp_path, folder, order, backend, newer):
    ran = run(tmp_path, folder(), backend, "--tfjs-load", order, "--op", "Add")
    (finding,) = (finding for row in ran.report["results"] for finding in row["findings"])
    assert finding["kind"] == "contract"
    for words in ("incRef", f"2.3.0 and {newer}", "-old", "npm uninstall"):
        assert words in finding["message"]
    assert (ran.status, ran.row("Add")["status"], ran.row("Add")["cases"]) == (1, "blocked", 0)


def test_a_stray_copy_that_is_not_loaded_is_named_and_blocks_nothing(tmp_path):
    ran = run(tmp_path, two_cpu_backends(), "tfjs-cpu", "--op", "LogicalNot")
    (finding,) = ran.row("installed-versions")["findings"]
    assert f"{CPU} 2.3.0 at node_modules/cpu-old" in finding["message"]
    assert ran.row("LogicalNot")["status"] == "pass"


@pytest.mark.parametrize("version", ["3.9.0", "3.20.0", "4.22.0"])
def test_matched_releases_keep_the_contract(tmp_path, version):
    options = ("--backend", "tfjs-cpu", "--op", "ZerosLike", "--op", "OneHot")
    ran = run(tmp_path, tfjs(version), "tfjs-wasm", *options)
    rows = ran.report["results"]
    assert [row["status"] for row in rows if row["suite"] == "contract"] == ["pass"] * 18
    assert all(row["cases"] == 8 for row in rows if row["suite"] == "ops")


def test_the_first_release_lacks_on_wasm_what_it_has_as_methods_on_cpu(tmp_path):
    options = ("--backend", "tfjs-cpu", "--op", "ZerosLike", "--op", "Atan", "--op", "Exp")
    ran = run(tmp_path, first_release(), "tfjs-wasm", *options)
    for op in ("ZerosLike", "Atan"):
        assert ran.row(op, "tfjs-wasm")["status"] == "missing"
        assert ran.row(op, "tfjs-cpu")["status"] == "pass"
    assert ran.row("Exp", "tfjs-wasm")["status"] == "pass"
    assert ran.status == 0


def test_an_attribute_that_came_later_is_declined():
    call = ({"indices": np.int32([0])}, {"depth": 2, "onValue": 1, "offValue": 0, "dtype": "bool"})
    old, new = TfjsCpu(str(tfjs("3.9.0"))), TfjsCpu(str(tfjs()))
    try:
        with pytest.raises(Unsupported, match=r"dtype only from TensorFlow\.js 3\.20"):
            old.run("OneHot", *call)
        assert new.run("OneHot", *call)[0].tolist() == [[True, False]]
    finally:
        old.close()
        new.close()


def test_a_restart_leaves_nothing_of_the_old_runtime():
    backend, others = TfjsWasm(str(tfjs())), set(psutil.Process().children())
    try:
        for _ in range(2):  # the second takes the spare
            backend.upload(np.float32([1]))
            assert backend.live_buffers() == 1
            backend.restart_runtime()
            assert backend.live_buffers() == 0
        assert backend.run("Neg", {"x": np.float32([2])}, {})[0].tolist() == [-2]
    finally:
        backend.close()
    assert set(psutil.Process().children()) <= others


def test_a_package_that_is_absent_comes_with_its_command():
    with pytest.raises(Unavailable, match=r"npm install @tensorflow/tfjs-backend-wasm@3\.0\.0"):
        TfjsWasm(str(two_cpu_backends()))


def test_a_copy_that_a_library_brings_is_overridden(tmp_path):
    def put(place, name, version):
        (folder := tmp_path / "node_modules" / place).mkdir(parents=True)
        (folder / "package.json").write_text(json.dumps({"name": name, "version": version}))

    (tmp_path / "package.json").write_text(json.dumps({"dependencies": {CORE: "^4", "faces": "1"}}))
    put(CORE, CORE, "4.22.0")
    put("faces", "faces", "1.0.0")
    put("@tensorflow/tfjs-vis", "@tensorflow/tfjs-vis", "1.5.1")  # numbered on its own
    assert describe_conflict(tmp_path, installed_packages(tmp_path)) is None
    put(f"faces/node_modules/{CORE}", CORE, "1.7.0")
    conflict = describe_conflict(tmp_path, installed_packages(tmp_path))
    assert f"{CORE} 1.7.0 at node_modules/faces/node_modules/{CORE}" in conflict
    assert f"npm pkg set overrides.{CORE}=4.22.0" in conflict


def test_only_deliberate_refusals_are_refusals():
    assert is_refusal("Tile for rank 6 is not yet supported")
    assert not is_refusal("Kernel 'Step' not registered for backend 'wasm'")
    assert not is_refusal("'incRef' not yet implemented or not found in the registry.")
    of_strings = "Argument 'x' passed to 'slice' must be numeric tensor, but got string tensor"
    assert is_refusal(of_strings, of_public_op=True)
    assert not is_refusal(of_strings)


def test_a_gradient_is_declined_only_for_a_dy_that_the_forward_op_never_gives():
    def gradient(window, pad):
        x = np.ones((1, 3, 3, 1), "f")
        attrs = {"filterSize": window, "strides": [1, 1], "pad": pad, "dimRoundingMode": None}
        dy = np.ones((1, 4 - window[0], 4 - window[1], 1), "f")
        return backend.run("AvgPoolGrad", {"dy": dy, "input": x}, attrs)[0]

    backend = TfjsCpu(str(tfjs()))
    try:
        assert gradient([2, 2], 0).sum() == 4
        assert gradient([1, 2], "valid").sum() == 6
        with pytest.raises(Unsupported, match="forward op"):
            gradient([1, 2], 0)
    finally:
        backend.close()


def test_diff_sees_the_pool_that_an_older_release_leaves_unwritten(tmp_path):
    words = ("run", "--backend", "tfjs-wasm", "--suite", "ops", "--op", "MaxPool")
    for version in ("4.22.0", "3.20.0"):
        kernelproof(tmp_path, *words, "--tfjs", tfjs(version), "--out", version)
    ran = kernelproof(tmp_path, "diff", "4.22.0", "3.20.0")
    assert ran.status == 1 and "newly failing" in ran.stdout and "cases passed" in ran.stdout
    assert kernelproof(tmp_path, "diff", "4.22.0", "4.22.0").status == 0
