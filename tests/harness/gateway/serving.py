"""Runs `toolshift serve` as a user does."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from typing import NamedTuple

import httpx2

START_SECONDS = 120


class Served(NamedTuple):
    url: str
    pid: int


@contextmanager
def running(command, address, env=None):
    """A server process, once `address(log)` names a URL that answers. It is stopped on the way out."""
    with tempfile.NamedTemporaryFile("a+") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, **(env or {})})
        try:
            deadline = time.monotonic() + START_SECONDS
            while True:
                log.seek(0)
                said = log.read()
                assert process.poll() is None and time.monotonic() < deadline, f"It did not start:\n{said[-2000:]}"
                with suppress(httpx2.TransportError):
                    if (url := address(said)) and not httpx2.get(url, trust_env=False).is_server_error:
                        break
                time.sleep(0.05)
            yield Served(re.match(r"http://[^/]+", url)[0], process.pid)
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def serve(*flags, env=None):
    def address(said):
        return (found := re.search(r"Serving on (\S+)", said)) and f"{found[1]}/health"

    return running([sys.executable, "-m", "toolshift", "serve", "--port", "0", *map(str, flags)], address, env)
