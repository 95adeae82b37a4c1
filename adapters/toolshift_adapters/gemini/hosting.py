"""Gemini's own tools and its tool search."""

from collections.abc import Sequence

from pydantic.alias_generators import to_camel

from toolshift_adapters.jsons import Json, without
from toolshift_adapters.lowering.dialect import BlockRole, Hosting
from toolshift_adapters.transcript.values import Provided

_ROLES: dict[str, tuple[BlockRole, ...]] = {
    "tool_search_result": ("loads_tools",),
    "mcp_server_tool_result": ("provider_result",),
}


class GenerateHosting(Hosting):
    provider = "gemini"


class InteractionsHosting(GenerateHosting):
    def roles_of(self, block_type: str) -> tuple[BlockRole, ...]:
        return _ROLES.get(block_type, ())

    def search_tool(self, style: str) -> Provided:
        return Provided(self.provider, "tool_search", "tool_search", {"type": "tool_search"})

    def found(self, raw: Sequence[Json]) -> list[str]:
        results = (step.get("result") for step in raw if step.get("type") == "tool_search_result")
        # The result is text, and not a list, when the search found nothing.
        return [tool["name"] for result in results if isinstance(result, list) for tool in result if "name" in tool]


def generate_entry(tool: Provided) -> Json:
    """A provider tool's entry in generateContent's form, which is keyed by its name in camelCase."""
    return {to_camel(tool.name): {to_camel(key): value for key, value in without(tool.entry, "type").items()}}
