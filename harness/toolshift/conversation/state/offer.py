"""What one route is offered: the conversation's tools, less those that it lacks, and those that it can search."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from toolshift.conversation.state import hosted_servers
from toolshift.conversation.state.session import Session
from toolshift.errors import warn
from toolshift.planning.inputs import Offer
from toolshift.routing.route import Route
from toolshift.tools.hosted_mcp import HostedTool
from toolshift.tools.provider import ProviderDefined
from toolshift.tools.search.tool import SEARCH_TOOLS
from toolshift.tools.tool import Tool
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.dialect import NO_CONNECTOR
from toolshift_adapters.lowering.tool_table import MOST_OWN_TOOLS, ToolTable
from toolshift_adapters.secrets import has_placeholders
from toolshift_adapters.transcript.values import Provided
from toolshift_capabilities import Profile


class SessionOffer(Offer):
    def __init__(self, session: Session, route: Route, profile: Profile) -> None:
        self._session, self._route, self._profile = session, route, profile
        self._root = session.lineage()[-1]
        self._hosting = route.wire.dialect.hosting
        super().__init__({})
        self._provided: dict[str, ProviderDefined] = {}
        tools = session.tools.on_offer()
        for name, tool in tools.items():
            if not isinstance(tool, ProviderDefined):
                self.definitions[name] = tool.definition
            elif not isinstance(tool, HostedTool):
                self._take(tool, tool.provided)
        for server in hosted_servers.on_offer(session, tools, self._hosting):
            self.left_out |= {server.tool.name: server.problem} if server.problem else {}
            if server.scope:
                self._take(server.tool, server.scope)
        self.search = self._search_hosted()

    def warn(self) -> None:
        """Once for each tool and route."""
        told = self._root.warned_of
        for name, why in self.left_out.items():
            if (self._route.key, name) not in told:
                warn(f"{name} is left out on {self._route}: {why}.")
                told.add((self._route.key, name))

    def betas(self) -> tuple[str, ...]:
        """The beta headers of the tools offered, and of those that can be added later without a new tool list."""
        later = self._known() if self._profile.inline_tools else ()
        tools = (tool.provided for tool in (*self._provided.values(), *later))
        return tuple(sorted({beta for tool in tools if not self._lacks(tool) for beta in self._hosting.betas(tool)}))

    def secrets(self, table: ToolTable) -> Json | None:
        """What the board's stand-ins stand for, or None if the tool that knew one of them is gone."""
        found: Json = {}
        for name, row in table.rows.items():
            if (declared := row.wire.provided) and has_placeholders(declared.entry):
                candidates = (self._provided.get(name), self._root.provided.get(name), *self._known())
                tool = next((it for it in candidates if it and it.provided.entry == declared.entry), None)
                if tool is None:
                    return None
                found |= tool.secrets
        return found

    def _take(self, tool: ProviderDefined, provided: Provided) -> None:
        twin = next((it.name for it in self._provided.values() if it.provided.name == provided.name), None)
        if why := self._lacks(provided) or (twin and f"the provider calls {twin} {provided.name!r} too. Offer one"):
            self.left_out[tool.name] = why
        else:
            self._provided[tool.name] = self._root.provided[tool.name] = tool
            self.definitions[tool.name] = replace(tool.definition, provided=provided)

    def _lacks(self, tool: Provided) -> str | None:
        if tool.is_server:
            return self._hosting.why_unreachable(tool) if self._profile.hosted_mcp else NO_CONNECTOR
        if tool.provider != self._hosting.provider:
            return f"only {tool.provider}'s own API has this tool. It comes back on a route that has it"
        if tool.family not in self._profile.provider_tools:
            return f"the route is not known to have {tool.family}. If it does, list that in the provider_tools override"
        return None

    def _search_hosted(self) -> str | None:
        wish = self._session.options["hosted_search"]
        style = "regex" if wish is True else wish
        if not style or not self._profile.hosted_search or not self._hosting.search_tool(style):
            return None
        tools = self._session.tools
        findable = {} if tools.choices.withholds_by_name(SEARCH_TOOLS, tools.clock()) else tools.findable()
        if not self._can_defer(findable):
            return None
        if not tools.knows(SEARCH_TOOLS):
            self.definitions.pop(SEARCH_TOOLS, None)
        self.definitions |= {name: replace(tool.definition, deferred=True) for name, tool in findable.items()}
        return style

    def _can_defer(self, findable: Mapping[str, Tool]) -> bool:
        limit = self._profile.max_tools
        fits = limit is None or len(self.definitions) + len(findable) + MOST_OWN_TOOLS <= limit
        plain = not any(isinstance(tool, ProviderDefined) for tool in findable.values())
        return fits and plain and len(findable) <= self._hosting.max_deferred

    def _known(self) -> Iterator[ProviderDefined]:
        catalogue = self._session.tools.catalogue
        for tools in (catalogue.tools, *(source.tools() for source in catalogue.sources.values())):
            yield from (tool for tool in tools.values() if isinstance(tool, ProviderDefined))
