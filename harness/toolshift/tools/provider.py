"""Tools that a provider defines. It runs some of them itself, and leaves others to a handler."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from pydantic.alias_generators import to_snake

from toolshift.errors import InvalidTool
from toolshift.tools.tool import Confirm, Tool
from toolshift_adapters.jsons import Json, well_formed
from toolshift_adapters.secrets import withheld
from toolshift_adapters.transcript.values import Definition, Provided

PROVIDERS = ("anthropic", "openai", "gemini")

_POINTING = "action coordinate start_coordinate text duration region scroll_direction scroll_amount"
# The tools that the client runs, and the arguments that a `confirm` function can ask for by name.
_CLIENT_RUN = {
    ("anthropic", "bash"): "command restart",
    ("anthropic", "text_editor"): "command path file_text old_str new_str insert_line insert_text view_range",
    ("anthropic", "memory"): "command path file_text old_str new_str insert_line insert_text old_path new_path",
    ("anthropic", "computer"): _POINTING,
    ("anthropic", "browser"): f"{_POINTING} url target tab_id query value",
    ("openai", "shell"): "commands timeout_ms max_output_length",
    ("openai", "apply_patch"): "type path diff",
}
_SERVER_RUN = re.compile(r"web_|code_|google_|url_context|file_search|image_generation|advisor|retrieval")
_REFUSED = {
    r"\w+:(function|custom|namespace)": "the provider does not define it. Use Tool or load_tools()",
    r"\w+:mcp.*": "it is an MCP server. Use MCPServer(name, url=..., hosted=True)",
    r"\w+:tool_search.*": "it is tool search. Use Conversation(..., hosted_search=True)",
    r"openai:local_shell": "its calls are not supported. Use the `shell` type",
    r"(openai|gemini):computer.*": (
        "each of its calls must be answered with a screenshot, so none could be refused. Use a Tool of your own"
    ),
}


class ProviderDefined(Tool):
    provided: Provided
    secrets: Json
    """The secret behind each placeholder in the definition."""

    def _provide(self, provided: Provided, secrets: Json) -> None:
        object.__setattr__(self, "provided", provided)
        object.__setattr__(self, "secrets", secrets)

    @cached_property
    def definition(self) -> Definition:
        return Definition(self.name, self.description, self.parameters, provided=self.provided)


class ProviderTool(ProviderDefined):
    """`definition` is the provider's own entry for `tools`. Give a `name` to tell two tools of one type apart."""

    def __init__(
        self,
        provider: str,
        definition: Mapping[str, Any],
        handler: Callable[..., Any] | None = None,
        *,
        name: str | None = None,
        confirm: Confirm = False,
        timeout: float | None = None,
    ) -> None:
        entry = _entry(provider, definition)
        family = re.sub(r"(_toolset)?_(\d{8}|\d{4}_\d\d_\d\d)$", "", entry["type"])
        wire_name = entry.get("name") or (family if provider == "anthropic" else entry["type"])
        name = name or wire_name
        on_server = _runs_on_server(provider, family, entry, handler)
        if fault := _fault(provider, family, entry, intercepted=on_server and bool(handler or confirm)):
            raise InvalidTool(f"Cannot use the provider tool {name!r}: {fault}.")
        arguments: Json = {argument: {} for argument in _CLIENT_RUN.get((provider, family), "").split()}
        schema = {"type": "object", "properties": arguments}
        super().__init__(name, family.replace("_", " "), schema, handler, confirm=confirm, timeout=timeout)
        secrets: Json = {}
        self._provide(Provided(provider, family, wire_name, withheld(name, entry, secrets), on_server), secrets)


def _entry(provider: str, definition: Mapping[str, Any]) -> Json:
    if provider not in PROVIDERS:
        raise InvalidTool(f"Cannot use a provider tool of {provider!r:.40}. Name one of: {', '.join(PROVIDERS)}.")
    try:
        entry: Json = json.loads(well_formed(json.dumps(dict(definition), ensure_ascii=False, allow_nan=False)))
    except (TypeError, ValueError):
        raise InvalidTool("Cannot use this provider tool: its definition is not a JSON object. Give a dict.") from None
    if provider == "gemini" and len(entry) == 1 and isinstance(settings := next(iter(entry.values())), dict):
        # This converts from generateContent's spelling, such as {"googleSearch": {}}.
        entry = {"type": to_snake(next(iter(entry))), **{to_snake(key): value for key, value in settings.items()}}
    if not entry.get("type") or not isinstance(entry["type"], str):
        raise InvalidTool('Cannot use this provider tool: its definition has no "type". For your own tools, use Tool.')
    return entry


def _runs_on_server(provider: str, family: str, entry: Json, handler: object) -> bool:
    if (provider, family) in _CLIENT_RUN:
        environment = entry.get("environment")
        return isinstance(environment, dict) and environment.get("type") != "local"
    return bool(_SERVER_RUN.match(family)) or handler is None


def _fault(provider: str, family: str, entry: Json, *, intercepted: bool) -> str | None:
    for pattern, fault in _REFUSED.items():
        if re.fullmatch(pattern, f"{provider}:{family}"):
            return fault
    if entry.get("defer_loading"):
        return "it is deferred, so nothing would load it. Leave defer_loading out, and pass it as hidden or searchable"
    if provider == "anthropic" and "_toolset_" not in entry["type"] and not entry.get("name"):
        return 'Claude needs a "name" in its definition. Add the one that Anthropic documents'
    if intercepted:
        return "the provider runs it, so no call reaches a handler or waits for approval. Leave both out"
    return None
