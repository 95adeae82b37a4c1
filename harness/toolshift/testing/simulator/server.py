"""The simulator on a loopback port."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .delivery import Delivery, Drop, Handler, Wait

# No provider sends this status and no SDK retries it, so a script's mistake cannot pass for a provider's.
SCRIPT_FAILED = 418


@contextmanager
def serve(handle: Handler, port: int) -> Iterator[str]:
    with _Server(handle, port) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
            server.hang_up()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, handle: Handler, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.handle = handle
        self.closing = threading.Event()
        self.connections: set[socket.socket] = set()

    def hang_up(self) -> None:
        self.closing.set()
        for connection in self.connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            with suppress(ConnectionError):
                super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: `Simulator.requests` is the log."""

    def do_POST(self) -> None:
        content = b"".join(self._request_body())
        try:
            delivery = self.server.handle(self.command, self.path, dict(self.headers), content)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            delivery = Delivery.json(SCRIPT_FAILED, {"error": {"type": "script_error", "message": message}})
        if self.server.closing.wait(delivery.wait) or not delivery.status or not self._deliver(delivery):
            self.close_connection = True

    do_GET = do_PATCH = do_DELETE = do_POST

    def _request_body(self) -> Iterator[bytes]:
        if self.headers.get("transfer-encoding") != "chunked":
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()

    def _deliver(self, delivery: Delivery) -> bool:
        """Send the response, and say whether it reached its end."""
        self.send_response(delivery.status)
        for name, value in delivery.headers.items():
            self.send_header(name, value)
        if isinstance(delivery.body, bytes):
            self.send_header("content-length", str(len(delivery.body)))
            self.end_headers()
            self.wfile.write(delivery.body)
            return True
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for action in delivery.body:
            if isinstance(action, Drop) or (isinstance(action, Wait) and self.server.closing.wait(action.seconds)):
                return False
            if isinstance(action, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(action), action))
        self.wfile.write(b"0\r\n\r\n")
        return True
