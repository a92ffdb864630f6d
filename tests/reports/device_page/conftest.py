import numpy as np
import onnx.parser
import pytest
from helpers import ortweb, tfjs
from hosting import HOSTILE, INSECURE, PHONE, host, write_page
from playwright.sync_api import sync_playwright

from kernelproof.backends.js.chromium import SOFTWARE, find_browser
from kernelproof.models.tfjs.builder import GraphBuilder


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """Few shaders, tensors too large to be handed to the CPU, and zeros out for zeros in."""
    net, rng = GraphBuilder(), np.random.default_rng(0)
    product = net.add("MatMul", net.input(f"in {HOSTILE}", [16, 16]), rng.normal(size=(16, 16)))
    net.add("Relu", product, name=HOSTILE)
    path = net.save(tmp_path_factory.mktemp("model"))
    return path.rename(path.with_name("<img src=x>é.json"))


@pytest.fixture(scope="session")
def onnx_model(tmp_path_factory):
    """With an input and an output that JavaScript holds as BigInt."""
    text = """<ir_version: 8, opset_import: ["": 17]>
    net (float[16, 16] x, int64[4] rows) => (float[4, 16] y, int64[2] size) {
        product = MatMul(x, w)
        kept = Gather(product, rows)
        y = Relu(kept)
        size = Shape(y)
    }"""
    net, path = onnx.parser.parse_model(text), tmp_path_factory.mktemp("onnx") / "net.onnx"
    weights = np.random.default_rng(0).standard_normal((16, 16), np.float32)
    net.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(net, path)
    return path


@pytest.fixture(scope="session")
def www(tmp_path_factory, model, onnx_model):
    """What the host serves. The page is on a sub-path."""
    root = tmp_path_factory.mktemp("www")
    assert write_page(model, root / "my app" / "check", tfjs()) == 0
    assert write_page(onnx_model, root / "onnx", ortweb()) == 0
    (root / "app.html").write_text("<!doctype html><link rel=icon href=data:,>")
    return root


@pytest.fixture(scope="session")
def address(www):
    with host(www) as url:
        yield url


@pytest.fixture(scope="module")
def tab(address):
    with sync_playwright() as playwright:
        offline = (
            f"--host-resolver-rules=MAP {INSECURE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        )
        browser = playwright.chromium.launch(
            executable_path=find_browser(None),
            args=[*SOFTWARE, "--enable-unsafe-webgpu", offline, "--no-proxy-server"],
        )
        page, problems = browser.new_page(viewport=PHONE), []
        page.set_default_timeout(120_000)
        own = (address, f"blob:{address}", "file:", address.replace("127.0.0.1", INSECURE))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith(own) or problems.append(r.url))
        yield page, problems


@pytest.fixture
def page(tab):
    """No test may raise an error in the page, or make an outside request."""
    page, problems = tab
    problems.clear()
    yield page
    page.unroute_all()
    assert not problems
