"""The tools of a Claude request, as they stand at each point in its history."""

from dataclasses import replace

from ..model_context import ModelContext
from ..view import Via, VisibleTool
from ..wire import Account, Json, Rejection, Request, first_repeat
from .definitions import (
    SERVER_RUN,
    check_definition,
    check_strict_limits,
    check_strict_schema,
    check_structured_output,
    type_of,
)
from .history import missing_beta
from .models import Model
from .settings import INLINE, MCP_INLINE

MOST_TOOLS = 10_000


class RequestTools:
    def __init__(
        self, request: Request, account: Account, model: Model, betas: frozenset[str], context: ModelContext
    ) -> None:
        self._request, self._account, self._model, self._betas, self._context = request, account, model, betas, context
        self._urls = {server["name"]: server["url"] for server in request.body.get("mcp_servers") or []}
        # A reference restores a tool's first definition. What Claude restores after a redefinition is not known.
        self._first: dict[str, VisibleTool] = {}
        self._strict: list[Json] = []
        self._inline = 0
        self.listings: dict[str, list[Json]] = {}
        self.unpinned: set[str] = set()

    def declare(self, tools: list[Json]) -> list[list[VisibleTool]]:
        """Take in the `tools` array, and return what each entry shows from the start."""
        if first_repeat([tool["name"] for tool in tools if "name" in tool]):
            raise Rejection("tools: Tool names must be unique.")
        shown = []
        for index, entry in enumerate(tools):
            members = self._define(entry, f"tools.{index}", "declared")
            for tool, deferred in members:
                self._context.declare(tool, deferred=deferred)
            shown.append([tool for tool, deferred in members if not deferred])
        return shown

    def change(self, block: Json, path: str) -> list[VisibleTool]:
        """Apply an addition or a removal, and return the definitions that it puts in the prompt."""
        target, adding = block["tool"], block["type"] == "tool_addition"
        if adding and target["type"] == "tool_definition":
            return self._add_inline(block, path)
        tools = self._resolve(target, path)
        offered = [tool for tool in tools if tool.key in self._context.offered]
        if len(offered) == (len(tools) if adding else 0) and tools:
            state = "already available" if adding else "not currently available"
            raise Rejection(f"{path}: {block['type']} references tool '{tools[0].key}', which is {state}")
        for tool in tools:
            if adding:
                self._context.add(replace(tool, via="added"))
            else:
                self._context.remove(tool.key)
        return tools if adding else []

    def load(self, name: str, *, hosted: bool) -> VisibleTool:
        """Follow a search result's reference. Only hosted search is known to bring back a removed tool."""
        remote = (tool for tool in self._first.values() if hosted and f"{tool.group}_{tool.name}" == name)
        tool = self._first.get(name) or next(remote, None)
        if tool is None or (tool.group and not hosted):
            raise Rejection(f"Tool reference '{name}' not found in available tools")
        if hosted or tool.key not in self._context.removed:
            self._context.add(self._context.offered.get(tool.key) or replace(tool, via="loaded"))
        return tool

    def finish(self) -> None:
        if self._account.lax:
            return
        check_strict_limits(self._strict, dict(self._context.output_schema or {}), self._model, self._request.platform)
        if max(len(self._context.deferred), self._inline) > MOST_TOOLS:
            raise Rejection(f"More than {MOST_TOOLS} tools are available.", code="available_tools_limit_exceeded")
        if unused := sorted(self._urls.keys() - self.listings.keys()):
            raise Rejection(f"MCP server '{unused[0]}' is defined but not referenced by any mcp_toolset in tools.")

    def _add_inline(self, block: Json, path: str) -> list[VisibleTool]:
        definition = block["tool"]["definition"]
        kind = type_of(definition)
        if INLINE not in self._betas:
            raise missing_beta(f"{path}.tool", "tool_definition", self._request.platform)
        if kind.startswith(("computer_", "browser_")):
            raise Rejection(f"{path}: a tool of type '{kind}' cannot be defined in a tool_addition")
        if kind == "mcp_toolset" and not self._betas & MCP_INLINE:
            raise Rejection(f"{path}: an inline `mcp_toolset` requires anthropic-beta: mcp-client-2026-09-15")
        if block.get("cache_control") and (definition.get("cache_control") or definition.get("defer_loading")):
            raise Rejection(
                f"{path}: cache_control goes on the block or in its definition, and never on a deferred one"
            )
        held = self._first.get(definition.get("name", ""))
        if held and _family(type_of(dict(held.definition))) != _family(kind):
            raise Rejection(
                f"{path}: the name '{held.name}' belongs to another kind of tool", code="tool_name_conflict"
            )
        members = self._define(definition, f"{path}.tool.definition", "added")
        self._inline += len(members)
        for tool, deferred in members:
            if deferred:
                self._context.declare(tool, deferred=True)
            else:
                self._context.add(tool)
        return [tool for tool, deferred in members if not deferred]

    def _resolve(self, target: Json, path: str) -> list[VisibleTool]:
        kind = target["type"]
        if kind == "mcp_toolset_reference":
            key = target["server_name"]
            if key in self.listings:
                return [tool for tool in self._first.values() if tool.group == key]
        elif kind in ("tool_reference", "mcp_tool_reference"):
            key = target["name"] if kind == "tool_reference" else f"{target['server_name']}.{target['name']}"
            if key in self._first and (kind == "mcp_tool_reference") == bool(self._first[key].group):
                return [self._first[key]]
        else:
            raise Rejection(
                f"{path}.tool: Input tag '{kind}' found using 'type' does not match any of the expected tags"
            )
        raise Rejection(
            f"{path}: tool_addition/tool_removal references unknown tool '{key}'", code="tool_reference_unresolved"
        )

    def _define(self, entry: Json, path: str, via: Via) -> list[tuple[VisibleTool, bool]]:
        kind = type_of(entry)
        if not self._account.lax:
            check_definition(entry, path, self._betas)
            if entry.get("strict") and kind == "custom":
                check_structured_output(f"{path}.custom.strict", self._model, self._request.platform)
                check_strict_schema(entry["input_schema"], f"{path}.custom", self._model)
                self._strict.append(entry["input_schema"])
        if kind.startswith("tool_search_tool_"):
            self._context.hosted_search = "regex" if "regex" in kind else "bm25"
        if kind == "mcp_toolset":
            members = self._remote(entry, path, via)
        else:
            runs = "function" if kind == "custom" else "server" if kind.startswith(SERVER_RUN) else kind
            name = entry.get("name") or kind.partition("_toolset")[0]
            tool = VisibleTool(
                name, entry.get("description") or "", entry.get("input_schema") or {}, via, runs, None, entry
            )
            members = [(tool, bool(entry.get("defer_loading")))]
        for tool, _ in members:
            self._first.setdefault(tool.key, tool)
        return members

    def _remote(self, toolset: Json, path: str, via: Via) -> list[tuple[VisibleTool, bool]]:
        server = toolset["mcp_server_name"]
        if server not in self._urls:
            raise Rejection(f"{path}: mcp_toolset references MCP server '{server}', which is not in mcp_servers")
        if server in self.listings and via == "declared":
            raise Rejection(f"{path}: MCP server '{server}' is referenced by more than one mcp_toolset")
        if ":" in server and self._model.generation >= 5.6:
            raise Rejection(f"mcp_servers: invalid server name '{server}'", code="mcp_server_name_invalid")
        listing = toolset.get("tools") or self._replayed_listing(server)
        if listing is None:
            listing = self._account.remote_tools(self._urls[server])
            self.unpinned.add(server)
        self.listings[server] = listing
        members = []
        for remote in listing:
            config = (toolset.get("default_config") or {}) | (toolset.get("configs") or {}).get(remote["name"], {})
            if config.get("enabled", True):
                description = remote.get("description") or ""
                tool = VisibleTool(remote["name"], description, remote["input_schema"], via, "mcp", server, remote)
                members.append((tool, bool(config.get("defer_loading"))))
        return members

    def _replayed_listing(self, server: str) -> list[Json] | None:
        for message in self._request.body["messages"]:
            for block in message["content"] if isinstance(message["content"], list) else ():
                if block["type"] == "mcp_tool_listing" and block["mcp_server_name"] == server:
                    return list(block["tools"])
        return None


def _family(kind: str) -> str:
    return kind.rstrip("0123456789")
