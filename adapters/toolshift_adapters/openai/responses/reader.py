"""Reads Responses API requests."""

from dataclasses import replace

from toolshift_adapters.decoding import read_call
from toolshift_adapters.inbound.reader import StatefulReader, omitting
from toolshift_adapters.inbound.values import CLIENT_FORM, ClientResult, Unreadable
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.notices import LOADER
from toolshift_adapters.openai.inbound import CHOICE_FIELDS, SEARCH_HINTS, OpenAIReader
from toolshift_adapters.openai.responses import namespace_notes, tool_forms
from toolshift_adapters.openai.responses.history import is_call
from toolshift_adapters.openai.responses.tool_forms import MEMBER_OF, SEARCH, flat_entries, is_client_search
from toolshift_adapters.paths import at, put, unknown_paths
from toolshift_adapters.transcript.values import Definition, Text

_MESSAGE_FIELDS = frozenset({"type", "id", "status", "role", "content"})
_CALL_FIELDS = frozenset(
    {"type", "id", "status", "call_id", "name", "namespace", "arguments", "parsed_arguments", "execution"}
)
_RESULT_FIELDS = frozenset({"type", "id", "status", "call_id", "name", "namespace", "output"})
_FROM_CALLER = ("mcp_approval_response", "configuration_update", "compaction", "compaction_trigger")
_PLAIN_RESULTS = ("function_call_output", "custom_tool_call_output")
_RESULTS = (*_PLAIN_RESULTS, "shell_call_output", "apply_patch_call_output")


def type_of(item: Json) -> str:
    """A message and a reference may both leave out their type."""
    return str(item.get("type") or ("message" if "role" in item else "item_reference"))


def is_result(item: Json) -> bool:
    kind = item.get("type")
    return kind in _RESULTS or (kind == "tool_search_output" and is_client_search(item))


class ResponsesReader(OpenAIReader, StatefulReader):
    api = "responses"
    tool_fields = frozenset(
        {"type", "name", "description", "parameters", "strict", "defer_loading", "format", "execution", MEMBER_OF}
    )
    provider_run = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")
    provider_work = ("_call", "mcp_")

    def read_settings(self, body: Json) -> None:
        self.read_state(body, ("conversation", "background", "prompt"), "instructions", "previous_response_id")
        self.read_tools(body.get("tools") or [])
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and choice["type"] in ("function", "custom"):
            self.force(tool_forms.flat_name(choice.get("namespace"), choice["name"]))
            self.note_ignored(choice, CHOICE_FIELDS)
        else:
            self.read_choice(choice)

    def names_chosen(self, entry: Json) -> list[str]:
        if entry["type"] == "namespace":
            listed = (it for it in self.inbound.body.get("tools") or () if it.get("name") == entry["name"])
            return [member["name"] for it in listed for member in flat_entries(it)]
        if entry["type"] in ("function", "custom"):
            return [tool_forms.flat_name(entry.get("namespace"), entry["name"])]
        return [SEARCH] if entry["type"] == SEARCH else []

    def read_tools(self, tools: list[Json]) -> None:
        flats = [self._flat(entry) for entry in tools]
        defers = [any(it.get("defer_loading") for it in members) for members in flats]
        is_hosted = any(entry["type"] == SEARCH and not is_client_search(entry) for entry in tools)
        # A search works on the deferred tools of the request's own list, so those and the search go as written.
        keeps_search = self.passthrough.hosted_search and (is_hosted or any(defers))
        for entry, members, has_deferred in zip(tools, flats, defers, strict=True):
            if keeps_search and (has_deferred or entry["type"] == SEARCH):
                self.add_unmanaged(entry, *(it["name"] for it in members))
            elif members:
                # Where the route cannot run the provider's search, every tool that it could have found is offered.
                for member, definition in zip(members, self._definitions(members), strict=True):
                    self.declare(definition, deferred=bool(member.get("defer_loading")) and not is_hosted)
            elif entry["type"] == SEARCH:
                self.inbound.ignored.add(SEARCH)
            else:
                self.leave_to_provider(entry, entry["type"])
                self._read_search(entry)

    def _read_search(self, entry: Json) -> None:
        if entry["type"].startswith("web_search"):
            # Any search reaches the live web, so only the opposite is a limit.
            settings = omitting(entry, "external_web_access") if entry.get("external_web_access") else entry
            self.note_search(entry["type"], settings, SEARCH_HINTS, "filters.allowed_domains")

    def _flat(self, entry: Json) -> list[Json]:
        members = flat_entries(entry)
        if self.passthrough.hosted_search:
            self.inbound.forms |= {it["name"]: it for it in members if tool_forms.has_own_form(it)}
        return members

    def _definitions(self, members: list[Json]) -> list[Definition]:
        definitions = [self._custom(it) if it["type"] == "custom" else self.function(it) for it in members]
        if self.passthrough.hosted_search or not tool_forms.has_own_form(members[0]):
            return definitions
        return namespace_notes.on_first([*map(self._as_plain_function, definitions)])

    def _as_plain_function(self, tool: Definition) -> Definition:
        """The tool for routes that may not take its own form, even on this API."""
        assert tool.written
        fields = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        plain = {"type": "function", **fields, "strict": False}
        return replace(tool, written={self.api: plain, CLIENT_FORM: tool.written[self.api]})

    def _custom(self, entry: Json) -> Definition:
        """Another API cannot enforce the grammar of a custom tool's input, so the model is told of it."""
        description, grammar = entry.get("description") or "", at(entry, "format.definition")
        if grammar:
            description += f"\n\nThe input must match this {entry['format'].get('syntax')} grammar:\n{grammar}"
            self.inbound.ignored.add("format.grammar")
        fields = {**entry, "description": description, "strict": True}
        return self.definition(fields, tool_forms.CUSTOM_PARAMETERS, omitting(entry, *self.deferral_fields))

    def history_in(self, body: Json) -> list[Json]:
        items: list[Json] = [{"role": "user", "content": it}] if isinstance(it := body["input"], str) else it
        if self.inbound.previous:
            return items
        # Codex puts its tools before its system prompt.
        start = next((at for at, it in enumerate(items) if it.get("type") != "additional_tools"), 0)
        return [*items[:start], *self.read_opening(items[start:])]

    def read_message(self, message: Json) -> None:
        kind, role = type_of(message), message.get("role")
        if kind == "message":
            self.note_ignored(message, _MESSAGE_FIELDS)
        if kind == "message" and role == "user":
            self.add_to_gap(message).said += self.contents(message["content"])
        elif kind == "message" and role == "assistant":
            pieces = [part for part in self.contents(message["content"]) if isinstance(part, Text)]
            self.add_to_turn(message).parts += pieces or [Text("")]
        elif kind == "message" and self.is_instruction(message):
            self.add_instruction(message, self.text(message["content"]))
        elif kind == "item_reference":
            self._read_reference(message)
        elif kind == "additional_tools":
            self._read_added(message)
        elif is_result(message):
            self._read_result(message, kind)
        elif kind == "configuration_update" and not self.passthrough.effort_changes and _only_sets_effort(message):
            self.add_to_gap()
            self.inbound.body = put(self.inbound.body, "reasoning.effort", message["reasoning"]["effort"])
        elif kind == "message" or kind in _FROM_CALLER or kind.endswith("_call_output"):
            if message.get("tools"):
                raise Unreadable("it changes tools with configuration_update")
            self.add_to_gap(message)
            self.add_opaque(message, f"a {kind} item")
        else:
            self._read_output(message, kind)

    def _read_reference(self, reference: Json) -> None:
        if not isinstance(item_id := reference["id"], str):
            raise TypeError
        self.inbound.references.append(item_id)
        item = self.inbound.referenced.get(item_id)
        if item is None:
            self.add_to_gap(reference)
            self.add_opaque(reference, f"the item_reference {item_id}, which this process has no record of")
        elif item.keys() == {"type", "id"}:
            # Only the provider holds its content, so the reference stays.
            self._read_output(reference, item["type"])
        else:
            self.read_message(item)

    def _read_result(self, item: Json, kind: str) -> None:
        if not self.passthrough.hosted_search and kind in ("tool_search_output", "custom_tool_call_output"):
            self._add_tools(item.get("tools") or [])
            item, kind = tool_forms.as_function_output(item), "function_call_output"
        gap, is_plain = self.add_to_gap(item), kind in _PLAIN_RESULTS
        parts = self.contents(item.get("output")) if is_plain else []
        gap.results.append(ClientResult(item["call_id"], "", tuple(parts)))
        for entry in item["tools"] if kind == "tool_search_output" else ():
            self._flat(entry)
        if is_plain:
            self.note_ignored(item, _RESULT_FIELDS)
        else:
            self.add_opaque(item, f"a {kind} item")

    def _read_output(self, item: Json, kind: str) -> None:
        flat = tool_forms.flat_call(item)
        turn = self.add_to_turn(item if self.passthrough.hosted_search else flat)
        if is_call(flat):
            turn.parts.append(read_call(flat.get("call_id"), flat.get("name", LOADER), flat.get("arguments")))
            self.note_ignored(flat, _CALL_FIELDS)
        if flat.get("type") != "function_call" and kind != "reasoning" and not kind.startswith(SEARCH):
            self.inbound.foreign.append(f"a {kind} item")

    def _read_added(self, item: Json) -> None:
        rest = self._add_tools(item["tools"])
        gap = self.add_to_gap(*([{**item, "tools": rest}] if rest else []))
        if rest and self.passthrough.api:
            self.add_opaque({"tools": rest}, f"the provider's own tool {rest[0]['type']}")
        elif rest:
            gap.opaque.append({"tools": rest})

    def _add_tools(self, entries: list[Json]) -> list[Json]:
        """Records the client's tools among the entries as added, and returns the other entries."""
        rest, inbound = [], self.inbound
        for entry in entries:
            members = self._flat(entry)
            if members and inbound.unmanaged_names.isdisjoint(it["name"] for it in members):
                inbound.changes |= {it.name: it for it in self._definitions(members)}
            else:
                rest.append(entry)
                self.note_provider_tool(entry["type"])
        return rest


def _only_sets_effort(update: Json) -> bool:
    return bool(at(update, "reasoning.effort")) and not any(unknown_paths(update, ("type", "id", "reasoning.effort")))
