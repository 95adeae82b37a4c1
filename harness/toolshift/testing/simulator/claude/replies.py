"""Writes Claude's response."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from .. import diagnostics
from ..answer import Answer, Call, SearchResult
from ..prompt import Usage, compact, estimate_tokens
from ..script import Unknown
from ..view import VisibleTool
from ..wire import Json
from .containers import new_container
from .history import is_server_result
from .request import ClaudeRequest, advice_in
from .settings import BINDING_CONTROLS, ITERATIONS, MCP_INLINE

STOP_REASONS = {"malformed_call": "schema_enforcement_failed"}


def respond(parsed: ClaudeRequest, answer: Answer, usage: Usage) -> Json:
    if answer.stop == "pause_turn":
        _leave_a_call_waiting(parsed, answer)
    stop = "max_tokens" if parsed.prewarms else answer.stop or ("tool_use" if answer.awaits_client else "end_turn")
    message: Json = {
        "id": f"msg_01{answer.id}",
        "type": "message",
        "role": "assistant",
        "model": parsed.model.id,
        "content": [] if parsed.prewarms else list(_thinking_again(parsed, _content(parsed, answer))),
        "stop_reason": STOP_REASONS.get(stop, stop),
        "stop_sequence": None,
        "stop_details": None,
        "usage": _usage(usage, answer),
    }
    if container := parsed.container or new_container(answer, parsed.account.now):
        # Claude moves `expires_at` on with each use, and the container really lasts long past it.
        message["container"] = {"id": container, "expires_at": (datetime.now(UTC) + timedelta(hours=1)).isoformat()}
    if parsed.betas & ITERATIONS:
        message["usage"]["iterations"] = _iterations(parsed, answer)
    if stop == "refusal":
        message["stop_details"] = {"type": "refusal", "category": None, "explanation": "The request was declined."}
    if BINDING_CONTROLS in parsed.betas:
        message["input_transformations"] = parsed.transformations
    if (asked := parsed.body.get("diagnostics")) is not None:
        message["diagnostics"] = _diagnosis(parsed, asked.get("previous_message_id"), usage)
        diagnostics.remember(parsed, message["id"])
    return message


def _diagnosis(parsed: ClaudeRequest, previous: str | None, usage: Usage) -> Json | None:
    changed = diagnostics.first_change(parsed, previous) if previous else ""
    if changed == "":
        return None
    if changed is None or changed.endswith("settings"):
        return {"cache_miss_reason": {"type": "unavailable" if changed else "previous_message_not_found"}}
    kind = "messages" if changed == "history" else changed
    return {"cache_miss_reason": {"type": f"{kind}_changed", "cache_missed_input_tokens": usage.cache_write}}


def _leave_a_call_waiting(parsed: ClaudeRequest, answer: Answer) -> None:
    """Only the provider's own tool loop pauses, so a paused turn always holds one of its calls."""
    if not any(call.hosted for call in answer.calls) and not answer.searches:
        declared = parsed.context.offered.get("web_search")
        tool = declared if declared and declared.kind == "server" else VisibleTool("web_search", kind="server")
        answer.parts.append(Call(answer.id, tool, {"query": "more"}, '{"query":"more"}', wait=True))


def _content(parsed: ClaudeRequest, answer: Answer) -> Iterator[Json]:
    for call in parsed.waiting.values():
        yield _server_result(call, "Done.")
    if answer.thinking is not None and not parsed.waiting:
        yield _thinking(parsed, answer.thinking, answer.redacted)
    if parsed.betas & MCP_INLINE:
        tools = parsed.request_tools
        for server in sorted(tools.unpinned):
            yield {"type": "mcp_tool_listing", "mcp_server_name": server, "tools": tools.listings[server]}
    for part in answer.parts:
        if isinstance(part, str):
            yield {"type": "text", "text": part}
        elif isinstance(part, Unknown):
            yield {"type": part.type, "payload": "opaque"}
        elif isinstance(part, SearchResult):
            yield from _search(part, parsed.context.hosted_search)
        else:
            yield from _call(part)


def _thinking_again(parsed: ClaudeRequest, blocks: Iterator[Json]) -> Iterator[Json]:
    """A reply that began with thinking thinks again after each result of a server tool."""
    before: Json = {"type": ""}
    signature = None
    for block in blocks:
        if signature and is_server_result(before):
            yield (thinking := _thinking(parsed, "", False, signature))
            signature = thinking["signature"]
        yield (before := block)
        signature = block.get("signature", signature)


def _thinking(parsed: ClaudeRequest, text: str, redacted: bool, after: str | None = None) -> Json:
    if redacted:
        return {"type": "redacted_thinking", "data": parsed.signature("")}
    if parsed.model.generation < 4.7 or parsed.thinking.get("display") == "summarized":
        text = text or "Thinking it over."
    return {"type": "thinking", "thinking": text, "signature": parsed.signature(text, after)}


def _call(call: Call) -> Iterator[Json]:
    block: Json = {"name": call.tool.name, "input": call.arguments}
    if "_toolset_" in call.tool.kind:
        member = call.arguments.pop("action", "screenshot")
        block |= {"name": member, "toolset_name": call.tool.name}
        call.text = call.text if call.broken else compact(call.arguments)
    if not call.hosted:
        yield {"type": "tool_use", "id": f"toolu_01{call.id}", **block, "caller": {"type": "direct"}}
        return
    if call.tool.kind == "mcp":
        block = {"type": "mcp_tool_use", "id": f"mcptoolu_01{call.id}", **block, "server_name": call.tool.group}
    else:
        block = {"type": "server_tool_use", "id": f"srvtoolu_01{call.id}", **block}
    yield block
    if not call.wait and not call.broken:
        yield _server_result(block, call.result)


def _server_result(call: Json, text: str) -> Json:
    name, url = call["name"], call["input"].get("url", "https://example.com/")
    if call["type"] == "mcp_tool_use":
        content = [{"type": "text", "text": text}]
        return {"type": "mcp_tool_result", "tool_use_id": call["id"], "is_error": False, "content": content}
    if name.startswith("tool_search"):
        return _search_result(call["id"], {"type": "tool_search_tool_search_result", "tool_references": []})
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    contents: Json = {
        "web_search": [{"type": "web_search_result", "title": text, "url": url, "encrypted_content": "c2ltdWxhdGVk"}],
        "web_fetch": {"type": "web_fetch_result", "url": url, "content": document},
        "advisor": {"type": "advisor_result", "text": text},
    }
    ran = {"type": f"{name}_result", "stdout": text, "stderr": "", "return_code": 0, "content": []}
    return {"type": f"{name}_tool_result", "tool_use_id": call["id"], "content": contents.get(name, ran)}


def _search(found: SearchResult, style: str | None) -> Iterator[Json]:
    id = f"srvtoolu_01{found.id}"
    arguments = {"pattern" if style == "regex" else "query": found.query}
    yield {"type": "server_tool_use", "id": id, "name": f"tool_search_tool_{style}", "input": arguments}
    if found.error or len(found.query) > (200 if style == "regex" else 500):
        problem = {"error_code": "invalid_tool_input", "error_message": found.error or "The query is too long."}
        yield _search_result(id, {"type": "tool_search_tool_result_error", **problem})
        return
    names = [f"{tool.group}_{tool.name}" if tool.group else tool.name for tool in found.tools]
    references = [{"type": "tool_reference", "tool_name": name} for name in names]
    yield _search_result(id, {"type": "tool_search_tool_search_result", "tool_references": references})


def _search_result(id: str, content: Json) -> Json:
    return {"type": "tool_search_tool_result", "tool_use_id": id, "content": content}


def _iterations(parsed: ClaudeRequest, answer: Answer) -> list[Json]:
    """An advisor reads the whole prompt with no cache, and the top-level counts leave that out."""
    first, *others = ({"type": "message", "model": parsed.model.id, **_counts(it)} for it in parsed.passes)
    advice = [
        {"type": "advisor_message", "model": call.tool.definition.get("model")}
        | _counts(Usage(parsed.prompt.tokens, output=estimate_tokens(call.result)))
        for call in advice_in(answer)
    ]
    return [first, *advice, *others]


def _counts(usage: Usage) -> Json:
    return {
        "input_tokens": usage.input,
        "cache_creation_input_tokens": usage.cache_write,
        "cache_read_input_tokens": usage.cache_read,
        "cache_creation": {
            "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
            "ephemeral_1h_input_tokens": usage.cache_write_1h,
        },
        "output_tokens": usage.output,
    }


def _usage(usage: Usage, answer: Answer) -> Json:
    reported: Json = {
        **_counts(usage),
        "output_tokens_details": {"thinking_tokens": answer.thinking_tokens},
        "service_tier": "standard",
    }
    ran = [call.tool.name for call in answer.calls if call.tool.kind == "server" and not call.wait]
    if ran:
        reported["server_tool_use"] = {f"{name}_requests": ran.count(name) for name in ("web_search", "web_fetch")}
    return reported
