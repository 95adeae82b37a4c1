"""A small MCP server that misbehaves on request. It uses no SDK, so it starts in milliseconds.

As a program it speaks stdio, and reads its tools from the JSON file in $TOOLS if there is one.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

OPEN = {"type": "object", "additionalProperties": True}
NAMES = ("echo", "reply", "fail", "relist", "pid", "die", "freeze", "sleep", "flood", "spawn")


def entry(name, description="", schema=OPEN):
    return {"name": name, "description": description or f"Does {name}.", "inputSchema": schema}


class Fake:
    def __init__(self, extra=()):
        self.extra = list(extra)

    def answer(self, message, notify):
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        params = message.get("params", {})
        if message["method"] == "initialize":
            info = {"name": "fake", "version": "1"}
            hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
            return {**reply, "result": hello}
        if message["method"] == "tools/list":
            first = {"tools": [entry(name) for name in NAMES], "nextCursor": "2"}
            return {**reply, "result": {"tools": self.extra} if params.get("cursor") else first}
        if message["method"] != "tools/call":
            return {**reply, "error": {"code": -32601, "message": "No such method"}}
        if params["name"] == "fail":
            return {**reply, "error": params["arguments"]}
        result = self.call(params["name"], params["arguments"], params["_meta"]["progressToken"], notify)
        return {"result": result if isinstance(result, dict) else {"content": [text(result)]}, **reply}

    def call(self, name, arguments, token, notify):
        if name == "reply":
            return json.loads(bytes.fromhex(arguments["hex"]))
        if name == "relist":
            self.extra = arguments["tools"]
            notify("notifications/tools/list_changed", {})
        if name == "die":
            os._exit(3)
        if name in ("sleep", "freeze"):
            for step in range(arguments.get("steps", 1)):
                time.sleep(arguments.get("seconds", 60))
                notify("notifications/progress", {"progressToken": token, "progress": step})
        if name == "spawn":
            return str(subprocess.Popen(["sleep", "60"], start_new_session=arguments["detached"]).pid)
        if name == "flood":
            return "x" * arguments["size"]
        return str(os.getpid()) if name == "pid" else f"{name} {json.dumps(arguments)}"


def text(content):
    return {"type": "text", "text": content}


def main():
    fake = Fake(json.loads(Path(os.environ["TOOLS"]).read_text()) if "TOOLS" in os.environ else ())
    lock = threading.Lock()

    def send(message):
        with lock:
            print(json.dumps(message), flush=True)

    def serve(message):
        send(fake.answer(message, lambda method, params: send({"jsonrpc": "2.0", "method": method, "params": params})))

    print("A banner that is no message", flush=True)
    for message in map(json.loads, sys.stdin):
        if message.get("params", {}).get("name") == "sleep":
            threading.Thread(target=serve, args=(message,), daemon=True).start()
        elif "id" in message:
            serve(message)


if __name__ == "__main__":
    main()
