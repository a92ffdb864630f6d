"""The page, in Chromium."""

import json

import numpy as np
from helpers import kernelproof, tfjs
from hosting import (
    HOSTILE,
    WITHOUT_WEBGPU,
    results,
    run_first_in_workers,
    verdict,
    webgl_fault,
    write_page,
)
from tfjs_projects import first_release

from kernelproof.backends.emulation.profile_file import read_profile
from kernelproof.core.results import Run
from kernelproof.models.tfjs.builder import GraphBuilder

CHECK = "my%20app/check/"


def download(page, path):
    with page.expect_download() as started:
        page.click("#download")
    assert started.value.suggested_filename == "results.json"
    started.value.save_as(path)
    return Run.read(path)


def test_a_healthy_device_and_one_that_loses_its_context(page, address, tmp_path):
    page.goto(address + CHECK)
    assert verdict(page) == "The model works on this device"
    healthy = download(page, tmp_path / "healthy.json")
    assert [row.status for row in healthy.results] == ["pass"] * 4
    assert all({"max_texture_size", "flags"} <= i.details.keys() for i in healthy.backends.values())
    webgl = healthy.backends["tfjs-webgl"]
    assert webgl.details["flags"]["WEBGL_MAX_TEXTURE_SIZE"] == webgl.details["max_texture_size"]
    assert webgl.software

    run_first_in_workers(page, WITHOUT_WEBGPU + webgl_fault(lose_context=2, max_texture_size=2048))
    page.reload()
    assert verdict(page) == "The model does not work with WebGL on this device"
    assert "WebAssembly" in page.inner_text("#advice")
    assert page.locator(".badge").all_inner_texts() == ["Not available", "Fails", "Works", "Works"]
    lost = download(page, tmp_path / "lost.json")
    (finding,) = lost.results[0].findings
    assert "during the warm-up: the WebGL context was lost" in finding.message
    assert read_profile(str(tmp_path / "lost.json")).max_texture_size == 2048

    merged = kernelproof(tmp_path, "merge", "healthy.json", "lost.json", "--out", "both")
    assert merged.status == 1, merged.stderr
    assert sorted(row["status"] for row in merged.report["results"]) == ["fail"] + ["pass"] * 6
    assert not merged.report["backends"]["tfjs-webgpu (lost.json)"]["available"]


def test_silent_zeros_fail_and_names_stay_text(page, address, model):
    no_draws = "WebGL2RenderingContext.prototype.drawElements = () => {}"
    run_first_in_workers(page, WITHOUT_WEBGPU + no_draws)
    page.goto(address + CHECK)
    assert "does not work with WebGL" in verdict(page)
    page.click("#webgl summary")
    assert f"wrong value in the output {HOSTILE}: all zeros" in page.inner_text("#webgl pre")
    assert page.inner_text("#subject").startswith(model.name)
    assert not page.locator("img").count()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_outputs_that_are_rightly_zeros_confirm_nothing(page, address, www, tmp_path, capsys):
    net = GraphBuilder()
    net.add("Relu", net.input("x", [256]))
    np.save(tmp_path / "x.npy", -np.ones(256, np.float32))
    assert write_page(net.save(tmp_path), www / "blind", tfjs(), "--input", tmp_path / "x.npy") == 0
    assert "cannot confirm" in capsys.readouterr().err
    no_draws = "WebGL2RenderingContext.prototype.drawElements = () => {}"
    run_first_in_workers(page, WITHOUT_WEBGPU + no_draws)
    page.goto(address + "blind/")
    verdict(page)
    assert [row["status"] for row in results(page).values()] == ["fail", "uncovered", "uncovered"]


def test_the_union_package_of_an_old_release_lacks_a_kernel(page, address, www):
    assert write_page("built-in:detector", www / "old", first_release()) == 0
    run_first_in_workers(page, webgl_fault(webgl_version=0))
    page.goto(address + "old/")
    assert "does not work with WebAssembly" in verdict(page)
    assert [finding["kind"] for finding in results(page)["tfjs-wasm"]["findings"]] == ["missing"]
    assert results(page)["tfjs-cpu"]["status"] == "pass"


def test_from_a_file_it_says_what_to_do(page, www):
    page.goto((www / "my app" / "check" / "index.html").as_uri())
    assert "python3 -m http.server" in page.inner_text("main")
    assert not page.is_visible("#verdict")


def test_the_comparison(page, address):
    page.goto(address + "app.html")
    page.add_script_tag(url=address + CHECK + "compare.js")

    def kind(got, want, tolerance, dtype="float32", blank_fails=False, rms=9, **differently):
        store = np.array(want, dtype)
        spec = {"name": "y", "dtype": dtype, "shape": list(store.shape), "start": 0}
        output = json.dumps(spec | {"values": got} | differently)
        stored = f"Uint8Array.from({list(store.tobytes())}).buffer"
        rule = json.dumps({"tolerance": tolerance, "rmsTolerance": rms, "blankFails": blank_fails})
        arguments = f"[{output}], [{json.dumps(spec)}], {stored}, [{rule}]"
        return page.evaluate(f"compareOutputs({arguments}).mismatch?.kind")

    assert kind([1.09, 2], [1, 2], 0.1) is None
    assert kind([1.09, 2], [1, 2], 0.1, rms=0.07) is None
    assert kind([1.09, 2.09], [1, 2], 0.1, rms=0.07) == "value"
    assert kind([1.11, 2], [1, 2], 0.1) == "value"
    assert kind([np.nan, 2], [1, 2], 0.1) == "value"
    assert kind([0, 2], [np.nan, 2], 0.1) is None
    assert kind([1, 2], [1, 2], 0, "int32") is None
    assert kind([1, 3], [1, 2], 0, "int32") == "value"
    assert kind([1, 3], [1, 2], None, "int32") is None
    assert kind([0, 9], [1, 2], None, blank_fails=True) is None
    assert kind([0, np.nan], [1, 2], None, blank_fails=True) == "value"
    assert kind([1.06, 2.06], [1 + 2j], 0.1, "complex64") is None
    assert kind([1.08, 2.08], [1 + 2j], 0.1, "complex64") == "value"
    assert kind([1, 2], [1, 2], 0.1, shape=[1, 2]) == "shape"
