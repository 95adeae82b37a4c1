"""Pages of tools, and tools that the 2026 protocol says to drop."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.harness.mcp.fake import Fake, entry
from toolshift import MCPServer, ServerFailed

MODERN = "2026-07-28"


class Pages(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        reply = self.reply_to(message) if "id" in message else None
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}).encode() if reply else b""
        self.send_response(200 if reply else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def reply_to(self, message):
        common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if message["method"] == "server/discover" and self.server.modern:
            return {"result": {"supportedVersions": [MODERN], "capabilities": {"tools": {}}, **common}}
        if message["method"] != "tools/list":
            return Fake().answer(message, None)
        cursor = message.get("params", {}).get("cursor")
        if cursor not in self.server.pages:
            return {"error": {"code": -32602, "message": "Invalid cursor"}}
        tools, following = self.server.pages[cursor]
        page = {"tools": [entry(it) if isinstance(it, str) else it for it in tools], **common}
        return {"result": page if following is None else {**page, "nextCursor": following}}

    def log_message(self, *_):
        pass


@contextmanager
def listing(pages, modern=True):
    """`pages` holds, for each cursor, the tools and the next cursor."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as site:
        site.pages, site.modern = pages, modern
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            with MCPServer("web", url=f"http://127.0.0.1:{site.server_port}/mcp") as server:
                yield server
        finally:
            site.shutdown()


@pytest.mark.parametrize(
    "pages",
    [
        pytest.param({None: ("a", ""), "": ("b", "2"), "2": ("c", None)}, id="it leads to a page"),
        pytest.param({None: ("a", ""), "": ("", "2"), "2": ("bc", None)}, id="it leads to an empty page"),
        pytest.param({None: ("abc", ""), "": ("abc", "")}, id="it starts the only page again"),
        pytest.param({None: ("a", "2"), "2": ("bc", ""), "": ("a", "2")}, id="it starts the pages again"),
        pytest.param({None: ("abc", "")}, id="it is refused"),
    ],
)
def test_an_empty_cursor_is_followed_unless_the_server_means_the_end_by_it(pages):
    with listing(pages) as server:
        assert (sorted(server.tools()), server.skipped) == (["web.a", "web.b", "web.c"], {})


def test_any_other_cursor_that_comes_again_is_a_fault():
    with pytest.raises(ServerFailed, match="does not end"), listing({None: ("a", "2"), "2": ("b", "2")}):
        pass


@pytest.mark.parametrize("modern", [True, False])
def test_a_tool_with_an_invalid_header_is_skipped_where_the_protocol_has_such_headers(modern):
    def mirroring(name, header):
        return entry(name, schema={"type": "object", "properties": {"a": {"type": "string", "x-mcp-header": header}}})

    with listing({None: ([mirroring("good", "Region"), mirroring("bad", "Not a token")], None)}, modern) as server:
        assert sorted(server.tools()) == (["web.good"] if modern else ["web.bad", "web.good"])
        assert ("x-mcp-header" in server.skipped.get("web.bad", "")) == modern
