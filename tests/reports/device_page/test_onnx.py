"""The page and the module for an ONNX model, on onnxruntime-web in Chromium."""

import json

import onnx.parser
import pytest
from helpers import kernelproof, ortweb
from hosting import WITHOUT_WEBGPU, results, run_first_in_workers, verdict, write_page
from onnx_models import written

LOSES_DEVICE = """let device;
const submit = GPUQueue.prototype.submit, ask = GPUAdapter.prototype.requestDevice;
GPUAdapter.prototype.requestDevice = async function(x) { return device = await ask.call(this, x); };
GPUQueue.prototype.submit = function(work) { device.destroy(); submit.call(this, work); }"""
NO_DISPATCH = "GPUComputePassEncoder.prototype.dispatchWorkgroups = () => {}"
BAD_SHADERS = """const make = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function({code}) {
  return make.call(this, {code: code + ' oops'});
}"""


@pytest.mark.parametrize("implementation", ["jsep", "native"])
def test_a_healthy_device(page, address, www, onnx_model, implementation):
    assert write_page(onnx_model, www / implementation, ortweb(), "--webgpu", implementation) == 0
    page.goto(f"{address}{implementation}/")
    assert verdict(page) == "The model works on this device"
    assert {name: row["status"] for name, row in results(page).items()} == {
        "ortweb-webgpu": "pass",
        "ortweb-wasm": "pass",
    }


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (LOSES_DEVICE, "crash", "the WebGPU device was lost"),
        (NO_DISPATCH, "value", "all zeros"),
        (BAD_SHADERS, "error", "a shader doesn't compile"),
    ],
    ids=["lost", "zeros", "shaders"],
)
def test_a_failing_gpu(page, address, fault, kind, words):
    run_first_in_workers(page, fault)
    page.goto(address + "onnx/")
    assert verdict(page) == "The model does not work with WebGPU on this device"
    (finding,) = results(page)["ortweb-webgpu"]["findings"]
    assert finding["kind"] == kind and words in finding["message"]


def test_float16_on_an_adapter_that_lacks_it(page, address, www, tmp_path):
    text = """<ir_version: 8, opset_import: ["": 17]>
    net (float16[64] x) => (float16[64] y) { y = Mul(x, x) }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "half.onnx")
    assert write_page(path, www / "half", ortweb()) == 0
    page.goto(address + "half/")
    verdict(page)
    assert "'f16' type used" in results(page)["ortweb-webgpu"]["findings"][0]["message"]
    assert results(page)["ortweb-wasm"]["status"] == "pass"


def test_an_app_gets_the_first_backend_that_works(page, address):
    select = """async () => {
      const ort = await import('./onnx/ortweb-1.31.1/ort.wasm.min.js');
      return (await import('./onnx/kernelproof.js')).selectBackend({ort});
    }"""
    page.goto(address + "app.html")
    assert page.evaluate(select) == {"backend": "webgpu", "passedOver": [], "warnings": []}
    run_first_in_workers(page, NO_DISPATCH)
    chosen = page.evaluate(select)
    assert (chosen["backend"], chosen["passedOver"][0]["kind"]) == ("wasm", "value")


def test_the_users_device_beside_the_developers(page, address, onnx_model, tmp_path):
    run_first_in_workers(page, WITHOUT_WEBGPU)
    page.goto(address + "onnx/")
    verdict(page)
    (tmp_path / "phone.json").write_text(page.input_value("#results"))
    (tmp_path / "renamed.onnx").write_bytes(onnx_model.read_bytes())
    both = ("--backend=ortweb-webgpu", "--backend=ortweb-wasm", "--ortweb", ortweb())
    assert kernelproof(tmp_path, "check", "renamed.onnx", *both, "--out", "mine").status == 0
    merged = kernelproof(tmp_path, "merge", "mine", "phone.json", "--out", "both")
    assert {row["subject"] for row in merged.report["results"]} == {"renamed.onnx"}
    available = {name: info["available"] for name, info in merged.report["backends"].items()}
    assert available["ortweb-webgpu (mine)"] and not available["ortweb-webgpu (phone.json)"]
    assert len(available) == 4 and "no WebGPU adapter" in merged.stdout
    assert json.dumps(merged.report).count("(2)") == 0


@pytest.mark.parametrize(
    ("node", "shape", "status"),
    [("Det", "1", "pass"), ("com.microsoft.Inverse", "1, 9, 9", "uncovered")],
)
def test_a_node_with_no_reference_needs_another_runtimes_opinion(
    page, address, www, tmp_path, capsys, node, shape, status
):
    graph = f"(float[1, 9, 9] x) => (float[{shape}] y) {{ y = {node}(x) }}"
    path = written(tmp_path, graph, domains=', "com.microsoft": 1')
    assert write_page(path, www / status, ortweb()) == 0
    assert ("cannot confirm" in capsys.readouterr().err) == (status != "pass")
    run_first_in_workers(page, WITHOUT_WEBGPU)
    page.goto(f"{address}{status}/")
    verdict(page)
    assert results(page)["ortweb-wasm"]["status"] == status
