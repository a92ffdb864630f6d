"""Serving a browser's tab its few files, on loopback only."""

import contextlib
import secrets
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_TYPES = {".html": "text/html; charset=utf-8", ".wasm": "application/wasm"}
_SCRIPT = "text/javascript; charset=utf-8"


class Loopback(ThreadingHTTPServer):
    """A server of `files`, which are documents, scripts and binaries, by their name under `url`."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        prefix = f"/{secrets.token_urlsafe(16)}/"  # keeps out other sites and other users
        self.files = {prefix + name: path for name, path in files.items()}
        self.url = f"http://127.0.0.1:{self.server_port}{prefix}"
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Loopback

    def do_GET(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser has gone
            if not (file := self.server.files.get(self.path.partition("?")[0])):
                self.send_error(HTTPStatus.NOT_FOUND)
                return
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", _TYPES.get(file.suffix, _SCRIPT))
            self.end_headers()
            self.wfile.write(file.read_bytes())

    def log_message(self, format: str, *args: Any) -> None:
        pass
