"""A static host on loopback, and a visitor whose device may have a fault."""

import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from helpers import ROOT

from kernelproof.cli.main import main

PHONE = {"width": 360, "height": 740}
HOSTILE = "</script><img src=x onerror=alert(1)>'\"`${x}" + "é" * 60
INSECURE = "plain.test"  # the same host, under a name that gets no secure context
WITHOUT_WEBGPU = "delete WorkerNavigator.prototype.gpu;"


def write_page(model, out, project, *options):
    flag = "--ortweb" if str(model).endswith(".onnx") else "--tfjs"
    return main(["page", *map(str, (model, "--out", out, flag, project, *options))])


class _Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        for name, value in self.server.extra_headers.items():
            self.send_header(name, value)
        super().end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def host(folder, headers=None):
    """Yields the folder's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.extra_headers = headers or {}
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def webgl_fault(**faults):
    wrappers = (ROOT / "backends" / "emulation" / "webgl.js").read_text()
    return f"globalThis.WEBGL_PROFILE = {json.dumps(faults)};\n{wrappers}"


def run_first_in_workers(page, script, headers=None):
    worker = (ROOT / "reports" / "device_page" / "static" / "worker.js").read_text()
    body = f"{script};\n{worker}"
    page.unroute("**/worker.js")

    def serve(route):
        if route.request.resource_type == "fetch":  # for its digest
            route.continue_()
        else:
            route.fulfill(body=body, content_type="text/javascript", headers=headers)

    page.route("**/worker.js", serve)


def verdict(page):
    """Waits for the page to finish, and gives its headline."""
    unfinished = "[data-state=loading], [data-state=running]"
    page.wait_for_selector(f"#verdict:not({unfinished})", timeout=240_000)
    return page.inner_text("#headline")


def results(page):
    """The rows that the page offers, by backend."""
    return {row["backend"]: row for row in json.loads(page.input_value("#results"))["results"]}
