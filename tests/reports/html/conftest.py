import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith("file:") or problems.append(r.url))
        yield page, problems
