"""Hosts that are not the provider: servers that ignore what they do not know, and proxies that break it."""

from dataclasses import replace
from typing import Any, Literal

from .prompt import without
from .wire import Rejection, Request

Proxy = Literal["strips_betas", "rejects_changes"]

CHANGES = ("tool_addition", "tool_removal", "additional_tools", "configuration_update", "system_input")
IGNORED_BLOCKS = (*CHANGES, "tool_reference", "tool_search_call", "tool_search_output", "tool_search_result")
HISTORY_FIELDS = ("messages", "input")


def through_proxy(request: Request, proxy: Proxy | None) -> Request:
    if proxy == "strips_betas":
        return replace(
            request, headers=without(request.headers, "anthropic-beta"), body=without(request.body, "anthropic_beta")
        )
    if proxy == "rejects_changes":
        for name in HISTORY_FIELDS:
            _reject_changes(request.body.get(name), name)
    return request


def as_lax_server_reads(request: Request) -> Request:
    """The request without masks, deferral, tool search and tool changes."""
    body = without(request.body, "tool_choice", "toolConfig", "tool_config")
    if isinstance(body.get("generation_config"), dict):
        body["generation_config"] = without(body["generation_config"], "tool_choice")
    tools = [tool for tool in body.get("tools") or [] if not str(tool.get("type")).startswith("tool_search")]
    body["tools"] = [without(tool, "defer_loading") for tool in tools]
    body |= {name: _without_ignored(body[name]) for name in HISTORY_FIELDS if name in body}
    return replace(request, body=body)


def _without_ignored(blocks: Any) -> Any:
    if not isinstance(blocks, list):
        return blocks
    kept = [block for block in blocks if block.get("type") not in IGNORED_BLOCKS]
    return [{**block, "content": _without_ignored(block["content"])} if "content" in block else block for block in kept]


def _reject_changes(blocks: Any, path: str) -> None:
    for index, block in enumerate(blocks if isinstance(blocks, list) else []):
        if block.get("type") in CHANGES:
            raise Rejection(
                f"{path}.{index}: Input tag '{block['type']}' found using 'type' does not match any of the "
                "expected tags"
            )
        _reject_changes(block.get("content"), f"{path}.{index}.content")
