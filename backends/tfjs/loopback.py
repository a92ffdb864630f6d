"""A page's server: its few files, and the messages to and from it, on loopback only."""

import contextlib
import queue
import secrets
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

_TYPES = {".html": "text/html; charset=utf-8"}  # the rest are scripts


class Loopback(ThreadingHTTPServer):
    """The page posts each reply, and the response to that post is the next request."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = files
        self.prefix = f"/{secrets.token_urlsafe(16)}/"  # keeps out other pages and other users
        self.url = f"http://127.0.0.1:{self.server_port}{self.prefix}"
        self.requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def close(self) -> None:
        self.requests.put(b"")  # frees the thread that holds the page's last post
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    server: Loopback
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser has gone
            super().handle()

    def do_GET(self) -> None:
        prefix = self.server.prefix
        name = self.path.removeprefix(prefix) if self.path.startswith(prefix) else ""
        if file := self.server.files.get(name):
            self._send(file.read_bytes(), _TYPES.get(file.suffix, "text/javascript; charset=utf-8"))
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if self.path != f"{self.server.prefix}exchange":
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        size = int(self.headers["Content-Length"])
        if size and len(reply := self.rfile.read(size)) == size:
            self.server.replies.put(reply)
        self._send(self.server.requests.get(), "application/octet-stream")

    def _send(self, body: bytes, content_type: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
