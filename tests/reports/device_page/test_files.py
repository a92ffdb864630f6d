"""A damaged file is the host's fault: never a pass, and never the device's."""

import hashlib
import json
import os
import shutil
from collections import Counter

import pytest
from hosting import INSECURE, WITHOUT_WEBGPU, results, run_first_in_workers, verdict, webgl_fault
from runs import command

FOLDERS = {"tfjs": "my app/check", "ortweb": "onnx"}
WITHOUT_GPU = WITHOUT_WEBGPU + webgl_fault(webgl_version=0)
DAMAGE = {
    "halved": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "zeroed": lambda data: bytes(len(data[:4096])) + data[4096:],
    "filled": lambda data: b"\xff" * len(data),
    "loosened": lambda data: data.replace(b'"blind": false', b'"blind": true '),
    "absent": None,
}


@pytest.fixture
def copy(www, tmp_path):
    """Gives a folder of links to a page's files, at an address that the browser hasn't cached."""
    folder = www / tmp_path.name
    return lambda runtime: shutil.copytree(www / FOLDERS[runtime], folder, copy_function=os.link)


def damage(folder, which, how):
    parts = json.loads((folder / "kernelproof.json").read_text())["data"]
    file = folder / parts[which][0] if which in parts else next(folder.rglob(which))
    data = file.read_bytes()
    later = file.stat().st_mtime + 5
    file.unlink()
    if DAMAGE[how]:
        file.write_bytes(DAMAGE[how](data))
        os.utime(file, (later, later))
    return file.relative_to(folder).as_posix()


@pytest.mark.parametrize("runtime", FOLDERS)
@pytest.mark.parametrize(
    ("which", "how"),
    [
        ("weights", "zeroed"),
        ("tensors", "filled"),
        ("worker.js", "empty"),
        ("page.js", "empty"),
        ("compare.js", "absent"),
        ("kernelproof.json", "loosened"),
    ],
)
def test_nothing_is_tested_without_it(page, address, copy, runtime, which, how):
    name = damage(folder := copy(runtime), which, how)
    page.goto(f"{address}{folder.name}/")
    assert verdict(page) == "Not tested"
    assert f"For whoever hosts this page: {name} is " in page.inner_text("#advice")


@pytest.mark.parametrize(
    ("runtime", "which", "how", "untested"),
    [
        ("tfjs", "*-simd.wasm", "halved", ["wasm"]),
        ("tfjs", "tf-backend-wasm*.js", "empty", ["wasm"]),
        ("tfjs", "tf-converter.min.js", "empty", ["webgpu", "webgl", "wasm", "cpu"]),
        ("ortweb", "*threaded.wasm", "halved", ["wasm"]),
        ("ortweb", "ort.wasm.min.js", "empty", ["wasm"]),
        ("ortweb", "*.jsep.js", "absent", ["webgpu"]),
    ],
)
def test_a_backend_is_not_tested_without_it(page, address, copy, runtime, which, how, untested):
    name = damage(folder := copy(runtime), which, how)
    run_first_in_workers(page, WITHOUT_GPU)
    page.goto(f"{address}{folder.name}/")
    assert verdict(page).startswith("Not tested")
    assert f"For whoever hosts this page: {name} is " in page.inner_text("#advice")
    for backend in untested:
        assert page.inner_text(f"#{backend} .badge") == "Not tested"
        assert results(page)[f"{runtime}-{backend}"]["status"] == "unavailable"


def assert_merges_as_the_hosts_fault(page, tmp_path, capsys, words):
    (tmp_path / "phone.json").write_text(page.input_value("#results"))
    capsys.readouterr()
    status, _, error = command(capsys, "merge", tmp_path / "phone.json", "--out", tmp_path / "out")
    assert status == 3 and f"no fault of the device. For whoever hosts this page: {words}" in error
    html = (tmp_path / "out/index.html").read_text()
    assert ">Avoid" not in html and "aults of kernelproof" not in html


@pytest.mark.parametrize(
    ("runtime", "which", "answer"),
    [
        ("ortweb", "ort-wasm-simd-threaded.js", {"status": 503}),
        ("ortweb", "ort-wasm-simd-threaded.js", {"content_type": "text/plain"}),
        ("ortweb", "ort.wasm.min.js", {"status": 503}),
        ("ortweb", "worker.js", {"status": 503}),
        ("tfjs", "tf-backend-wasm*.js", {"status": 503}),
        ("tfjs", "tf-backend-wasm*.js", {"content_type": "text/plain"}),
    ],
)
def test_the_host_fails_the_workers_own_fetch(
    page, address, www, tmp_path, capsys, runtime, which, answer
):
    file = next((www / FOLDERS[runtime]).rglob(which))
    name = file.relative_to(www / FOLDERS[runtime]).as_posix()
    served = {"body": file.read_bytes(), "content_type": "text/javascript"} | answer
    run_first_in_workers(page, WITHOUT_GPU)
    page.route(
        f"**/{name}",
        lambda r: r.continue_() if r.request.resource_type == "fetch" else r.fulfill(**served),
    )
    page.goto(f"{address}{FOLDERS[runtime]}/")
    assert verdict(page).startswith("Not tested")
    assert page.inner_text("#wasm .badge") == "Not tested" and name in page.inner_text("#advice")
    assert_merges_as_the_hosts_fault(page, tmp_path, capsys, f"{name} did not load")


def answer_later_fetches(page, pattern, **answer):
    seen = Counter()

    def serve(route):
        seen[route.request.url] += 1
        route.fulfill(**answer) if seen[route.request.url] > 1 else route.continue_()

    page.route(pattern, serve)


def select(page, address, runtime, backend):
    page.goto(address + "app.html")
    chosen = """async ([folder, prefer]) => (await import(`./${folder}/kernelproof.js`))
        .selectBackend({prefer}).then(({backend}) => backend, ({name}) => name)"""
    return page.evaluate(chosen, [FOLDERS[runtime], backend])


@pytest.mark.parametrize("runtime", FOLDERS)
def test_a_binary_is_fetched_only_once(page, address, runtime):
    answer_later_fetches(page, "**/*.wasm", status=503)
    assert select(page, address, runtime, "wasm") == "wasm"


def test_a_script_that_changes_after_it_was_verified(page, address):
    answer_later_fetches(page, "**/tf-backend-cpu*", body="", content_type="text/javascript")
    assert select(page, address, "tfjs", "cpu") == "DamagedFile"


@pytest.mark.parametrize("runtime", FOLDERS)
def test_a_host_whose_policy_forbids_webassembly(page, address, tmp_path, capsys, runtime):
    headers = {"Content-Security-Policy": "default-src 'self'"}
    run_first_in_workers(page, WITHOUT_GPU, headers)
    page.goto(f"{address}{FOLDERS[runtime]}/")
    assert verdict(page).startswith("Not tested")
    assert page.inner_text("#wasm .badge") == "Not tested"
    assert_merges_as_the_hosts_fault(page, tmp_path, capsys, "worker.js is hindered by script-src")


def test_without_the_script_that_verifies_it_says_so(page, address, copy):
    damage(folder := copy("tfjs"), "start.js", "empty")
    page.goto(f"{address}{folder.name}/")
    assert "Not tested" in page.inner_text("main") and "start.js" in page.inner_text("main")


def test_a_lost_connection_is_not_the_hosts_fault(page, address):
    page.route("**/*.bin", lambda route: route.abort())
    page.goto(address + "onnx/")
    assert verdict(page) == "Not tested" and "Check your connection" in page.inner_text("#advice")


def test_over_plain_http(page, address, copy):
    folder, plain = copy("ortweb"), address.replace("127.0.0.1", INSECURE)
    page.goto(f"{plain}{folder.name}/")
    assert not page.evaluate("Boolean(crypto.subtle)")
    assert verdict(page) == "The model works on this device"
    assert "needs a page served over https" in page.text_content("#webgpu pre")
    for size in (0, 1, 55, 56, 63, 64, 65, 119, 120, 1000):
        data = bytes(index % 251 for index in range(size))
        digest = "async x => (await import('./sha256.js')).sha256(new Blob([Uint8Array.from(x)]))"
        assert page.evaluate(digest, list(data)) == hashlib.sha256(data).hexdigest()
    damage(folder, "weights", "zeroed")
    page.reload()
    assert verdict(page) == "Not tested"
