"""Plays recorded provider traffic against the simulator, one fresh simulator to a recording."""

import json
import re
from dataclasses import dataclass

from toolshift.testing.simulator import Exchange, Simulator

CACHE_READ = re.compile(r'"(?:cache_read_input_tokens|cached_tokens|cachedContentTokenCount)": ?(\d+)')
ISSUED_NAME = re.compile(r'"(resp_\w+|cachedContents/[\w-]+)"')
# Some recordings lost their headers. A request that the provider accepted must have carried these.
IMPLIED_BETAS = {
    '"type": "tool_addition"': "mid-conversation-tool-changes-2026-07-01",
    '"type": "tool_removal"': "mid-conversation-tool-changes-2026-07-01",
    '"mcp_servers"': "mcp-client-2025-04-04",
}
# Recordings hold this in place of a prompt that was far too long.
MASSIVE = "<MASSIVE_TEXT>"


@dataclass
class Outcome:
    name: str
    status: int
    error: str | None
    cache_read: int
    simulated: Exchange


def replay(path):
    recorded = json.loads(path.read_text())["exchanges"]
    urls = re.findall(r'"(?:server_)?url": "(https://[^"]*mcp[^"]*)"', json.dumps([e["request"] for e in recorded]))
    sim = Simulator(trust_foreign_signatures=True, mcp_servers={url: [] for url in urls})
    renamed = {}
    for index, exchange in enumerate(recorded):
        request, response = exchange["request"], exchange["response"]
        answer = response["body"] if isinstance(response["body"], str) else json.dumps(response["body"])
        url, body = request["url"], json.dumps(request["body"] or {})
        headers = _headers(path, request, body, answer)
        for theirs, ours in renamed.items():
            url, body = url.replace(theirs, ours), body.replace(theirs, ours)
        if MASSIVE in body:
            body = body.replace(MASSIVE, "word" * (1_100_000 // body.count(MASSIVE)))
        sim.handle(request["method"], url, headers, body.encode())
        simulated = sim.requests[-1]
        if simulated.status == 200 and (issued := ISSUED_NAME.search(answer)):
            renamed[issued[1]] = simulated.response.get("id") or simulated.response["name"]
        error = json.loads(answer)["error"]["message"] if response["status"] >= 400 else None
        cache_read = int(read[1]) if (read := _first_nonzero(answer)) else 0
        yield Outcome(f"{path.stem}#{index}", response["status"], error, cache_read, simulated)


def _first_nonzero(answer):
    return next((match for match in CACHE_READ.finditer(answer) if int(match[1])), None)


def _headers(path, request, body, answer):
    headers = {"anthropic-version": "2023-06-01", **request["headers"]}
    if not re.search("authentication_error|invalid_api_key|API_KEY_INVALID", answer):
        headers["authorization"] = "Bearer dummy"
    if path.name.startswith("pai-"):
        headers["anthropic-beta"] = ",".join(beta for sign, beta in IMPLIED_BETAS.items() if sign in body)
    return headers
