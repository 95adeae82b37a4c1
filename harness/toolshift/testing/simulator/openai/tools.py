"""The tools of a Responses request: top-level, added in the input, and loaded by search."""

from typing import Any

from ..model_context import ModelContext
from ..prompt import Prompt, fields
from ..view import Via, VisibleTool
from ..wire import Account, Json, Rejection, words
from .common import empty_array, unknown_choice
from .definitions import check_function, check_known, check_name
from .models import Model

FUNCTION_FIELDS = words("type name description parameters strict defer_loading allowed_callers output_schema async")
WEB_SEARCH_PROMPT_TOKENS = 4400
SERVER_RUN = words("web_search web_search_preview file_search code_interpreter image_generation")
CLIENT_RUN = words("apply_patch computer computer_use_preview local_shell shell tool_search")


def needs_namespace(tool: VisibleTool) -> bool:
    """Only top-level tools are in the default namespace."""
    return bool(tool.group) or tool.via != "declared"


class RequestTools:
    def __init__(
        self, model: Model, account: Account, context: ModelContext, prompt: Prompt, items: list[Json]
    ) -> None:
        self._model, self._account, self._context, self._prompt = model, account, context, prompt
        self._listed = {item["server_label"]: item["tools"] for item in items if item.get("type") == "mcp_list_tools"}
        self._top_level: set[str] = set()
        self.servers: dict[str, Json] = {}
        self.unlisted: dict[str, list[Json]] = {}

    def declare(self, entries: list[Json]) -> None:
        searches = [entry for entry in entries if entry["type"] == "tool_search"]
        self._check_search(searches)
        for index, entry in enumerate(entries):
            members = self._members(entry, f"tools[{index}]", "declared")
            for tool, deferred in members:
                self._context.declare(tool, deferred=deferred)
                if not deferred:
                    self._top_level.add(tool.key)
            # A deferred tool keeps its name and description in the prompt.
            held_back = ("parameters", "tools") if members and all(deferred for _, deferred in members) else ()
            tokens = WEB_SEARCH_PROMPT_TOKENS if entry["type"].startswith("web_search") else None
            self._prompt.add("tool", fields(entry, "authorization", "headers", *held_back), tokens)
        if self._context.deferred and not searches:
            raise Rejection(
                "Invalid Value: 'tools.defer_loading'. Deferred tools require tools.tool_search.",
                param="tools.defer_loading",
            )

    def add(self, entries: list[Json], path: str, via: Via) -> None:
        for index, entry in enumerate(entries):
            if via == "added" and entry["type"].startswith("computer"):
                raise Rejection(
                    "The computer tool is not supported in additional_tools.", param=f"{path}.tools[{index}]"
                )
            self._prompt.add(f"{via} tool", fields(entry, "authorization", "headers"))
            for tool, _ in self._members(entry, f"{path}.tools[{index}]", via):
                self._context.add(self._in_force(tool, path))

    def restrict(self, choice: Any) -> None:
        if not isinstance(choice, dict):
            self._context.mask = set() if choice == "none" else None
            self._context.must_call = choice == "required"
            return
        subset: Json = choice if choice["type"] == "allowed_tools" else {"mode": "required", "tools": [choice]}
        if not subset["tools"]:
            raise empty_array("tool_choice.tools")
        self._context.must_call = subset["mode"] == "required"
        self._context.mask = {self._chosen(entry) for entry in subset["tools"]}

    def _chosen(self, entry: Json) -> str:
        if entry["type"] == "mcp":
            if entry["server_label"] not in self.servers:
                raise unknown_choice(entry["server_label"])
            return f"{entry['server_label']}.{entry.get('name') or '*'}"
        name: str = entry["name"] if entry["type"] in ("function", "custom") else entry["type"]
        tool = self._context.offered.get(name)
        nameable = ("declared", "added") if self._model.generation >= 5.6 else ("declared",)
        if tool is None or tool.via not in nameable or tool.kind == "tool_search":
            raise unknown_choice(name)
        return name

    def _in_force(self, tool: VisibleTool, path: str) -> VisibleTool:
        """Only a later `additional_tools` item on GPT-5.6 or newer replaces a definition, and never a top-level one."""
        held = self._context.offered.get(tool.key)
        if held is None:
            return tool
        if tool.key in self._top_level and tool.via == "added" and self._model.generation < 5.6:
            raise Rejection(f"Duplicate tool name '{tool.name}': it is already declared in 'tools'.", param=path)
        return tool if held.via == tool.via == "added" and self._model.generation >= 5.6 else held

    def _check_search(self, searches: list[Json]) -> None:
        if searches and not self._model.tool_search:
            raise Rejection(f"Tool 'tool_search' is not supported with {self._model.id}.", param="tools")
        if len(searches) > 1:
            raise Rejection("Only one tool_search tool is allowed.", param="tools")
        if searches and searches[0].get("execution") == "client" and not searches[0].get("description"):
            raise Rejection("Client-executed tool_search requires a description.", param="tools")

    def _members(self, entry: Json, path: str, via: Via, group: str | None = None) -> list[tuple[VisibleTool, bool]]:
        kind, deferred = entry["type"], bool(entry.get("defer_loading"))
        description, parameters = entry.get("description") or "", entry.get("parameters") or {}
        if kind in ("function", "custom"):
            if kind == "function" and not self._account.lax:
                check_known(entry, FUNCTION_FIELDS, path)
                check_function(entry, path, 128 if group else 64)
            return [(VisibleTool(entry["name"], description, parameters, via, kind, group, entry), deferred)]
        if kind == "namespace":
            check_name(entry["name"], f"{path}.name")
            if not entry["tools"]:
                raise empty_array(f"{path}.tools")
            nested = (
                self._members(tool, f"{path}.tools[{i}]", via, entry["name"]) for i, tool in enumerate(entry["tools"])
            )
            return [member for members in nested for member in members]
        if kind == "mcp":
            return [(tool, deferred) for tool in self._remote(entry, via)]
        if kind == "tool_search" and entry.get("execution") != "client":
            self._context.hosted_search = "names"
            return []
        if kind not in SERVER_RUN | CLIENT_RUN:
            raise Rejection(f"Invalid value: '{kind}'.", code="invalid_value", param=f"{path}.type")
        runner = "server" if kind in SERVER_RUN else kind
        return [(VisibleTool(kind, description, parameters, via, runner, None, entry), False)]

    def _remote(self, entry: Json, via: Via) -> list[VisibleTool]:
        label, allowed = entry["server_label"], entry.get("allowed_tools")
        names = allowed.get("tool_names") if isinstance(allowed, dict) else allowed
        self.servers[label] = entry
        listing = self._listed.get(label) or self._account.remote_tools(entry.get("server_url", ""))
        listing = [tool for tool in listing if names is None or tool["name"] in names]
        if label not in self._listed and not entry.get("defer_loading"):
            self.unlisted[label] = listing
        return [
            VisibleTool(tool["name"], tool.get("description") or "", tool["input_schema"], via, "mcp", label, entry)
            for tool in listing
        ]
