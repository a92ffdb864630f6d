import shutil

import pytest
from playwright.sync_api import sync_playwright

from kernelproof.harness.severity import rated
from kernelproof.reports.folder import write_report


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
        yield page, problems


@pytest.fixture
def show(tab, tmp_path):
    page, problems = tab

    def show(run, size=None, address=""):
        write_report(rated(run), tmp_path / "out")
        page.set_viewport_size(size or {"width": 1280, "height": 800})
        page.goto("about:blank")
        page.goto((tmp_path / "out/index.html").as_uri() + address)
        return page

    yield show
    assert not problems
