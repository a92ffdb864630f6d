import numpy as np
import pytest
from helpers import tfjs
from hosting import HOSTILE, PHONE, host, write_page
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
def www(tmp_path_factory, model):
    """What the host serves. The page is on a sub-path."""
    root = tmp_path_factory.mktemp("www")
    assert write_page(model, root / "my app" / "check", tfjs()) == 0
    (root / "app.html").write_text("<!doctype html><link rel=icon href=data:,>")
    return root


@pytest.fixture(scope="session")
def address(www):
    with host(www) as url:
        yield url


@pytest.fixture(scope="module")
def tab(address):
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=find_browser(None), args=[*SOFTWARE, "--enable-unsafe-webgpu", offline]
        )
        page, problems = browser.new_page(viewport=PHONE), []
        page.set_default_timeout(120_000)
        own = (address, f"blob:{address}", "file:")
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
