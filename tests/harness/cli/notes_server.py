"""An MCP server with one tool that reads and one that writes. It speaks the protocol by hand, to start quickly."""

import json
import sys
from pathlib import Path

NOTES = Path(sys.argv[1])
TOOLS = [
    {"name": "read", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "write", "inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}},
]


def result_of(method, params):
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/call":
        if params["name"] == "write":
            NOTES.write_text(NOTES.read_text() + params["arguments"]["text"])
        return {"content": [{"type": "text", "text": NOTES.read_text()}]}
    return {"tools/list": {"tools": TOOLS}, "ping": {}}.get(method)


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = result_of(request["method"], request.get("params"))
        outcome = {"error": {"code": -32601, "message": "No such method"}} if result is None else {"result": result}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
