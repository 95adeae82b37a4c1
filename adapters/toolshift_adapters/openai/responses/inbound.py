"""The gateway's stream writer and codec for the Responses API."""

import time
import uuid
from collections.abc import Callable, Mapping
from typing import ClassVar

from toolshift_adapters.inbound.codec import OWN_ID, effort_named, is_own_signature, own_id, own_signature
from toolshift_adapters.inbound.stream_writer import IndexedStreamWriter
from toolshift_adapters.inbound.values import CLIENT_FORM, ClientRequest, ClientSettings, WebSearch
from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.lowering.items import WireCall
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.openai.inbound import HINTS, ROUTER_HINTS, OpenAICodec, error_forms, output_schema, usage_object
from toolshift_adapters.openai.responses import namespace_notes, tool_forms
from toolshift_adapters.openai.responses.history import is_call
from toolshift_adapters.openai.responses.reader import ResponsesReader, is_result, type_of
from toolshift_adapters.openai.responses.tool_forms import MEMBER_OF, has_own_form
from toolshift_adapters.paths import at, put
from toolshift_adapters.transcript.values import Definition, ModelPart, Stop, Text, Thought, Usage
from toolshift_capabilities import Profile

_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "text", "top_p")
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


class ResponsesStreamWriter(IndexedStreamWriter):
    index_field, start_type, item_field = "output_index", "response.output_item.added", "item"
    opening_types = ("response.created", "response.in_progress", "response.queued")
    closing_types = ("response.completed", "response.incomplete", "response.failed")

    _sequence = -1
    _renumbers = False
    _identity: Json | None = None

    def opening_events(self) -> list[Json]:
        return [{"type": kind, "response": self.empty_reply} for kind in self.opening_types[:2]]

    def start_call(self, call: Json) -> None:
        # A search has no name, so only the decoded turn tells whether it is the client's or ours.
        self.holding = tool_forms.is_client_search(call)
        super().start_call(tool_forms.flat_call(call))

    def finished(self, event: Json) -> Json:
        self._renumbers = self._renumbers or self.holding or not self.is_first
        if self._renumbers or "sequence_number" not in event:
            event = {**event, "sequence_number": self._sequence + 1} if self._numbers(event) else event
        self._sequence = event.get("sequence_number", self._sequence)
        if response := event.get("response"):
            # The SDKs refuse a stream whose response changes its identity.
            self._identity = self._identity or {key: response[key] for key in response.keys() & {"id", "created_at"}}
            event = {**event, "response": {**response, **self._identity}}
        return (
            {**event, "item": self.codec.without_our_fields(event["item"], self.inbound)}
            if event.get("item")
            else event
        )

    def _numbers(self, event: Json) -> bool:
        """Whether the stream has sequence numbers. Some servers send none, and we then add none."""
        return self._sequence >= 0 or event.get("response") is self.empty_reply

    def _part(self, item: Json, kind: str, /, **fields: object) -> Json:
        """An event of a message's text, or of a reasoning item's summary."""
        if item["type"] == "message":
            name = f"content_part{kind[4:]}" if kind.startswith("part") else f"output_{kind}"
            more: Json = {"content_index": 0, **({} if kind.startswith("part") else {"logprobs": []})}
        else:
            name, more = f"reasoning_summary_{kind}", {"summary_index": 0}
        return self.event(f"response.{name}", item_id=item.get("id"), **more, **fields)

    def item_start(self, item: Json) -> list[Json]:
        field = "content" if item["type"] == "message" else "summary"
        begun = {**item, field: [], **({"status": "in_progress"} if "status" in item else {})}
        return [
            self.event(self.start_type, item=begun),
            self._part(item, "part.added", part={**item[field][0], "text": ""}),
        ]

    def item_text(self, item: Json, text: str) -> list[Json]:
        return [self._part(item, "text.delta", delta=text)]

    def item_end(self, item: Json) -> list[Json]:
        part = item["content" if item["type"] == "message" else "summary"][0]
        ends = [self._part(item, "text.done", text=part["text"]), self._part(item, "part.done", part=part)]
        return [*ends, self.event("response.output_item.done", item=item)]

    def whole_item(self, item: Json) -> list[Json]:
        if item["type"] == "message" and len(item["content"]) == 1 and "text" in item["content"][0]:
            return self.item_start(item) + self.item_text(item, item["content"][0]["text"]) + self.item_end(item)
        events = [self.event(self.start_type, item=item)]
        if item["type"] in ("function_call", "custom_tool_call"):
            field = "arguments" if item["type"] == "function_call" else "input"
            kind, named = f"response.{item['type']}_{field}", {"item_id": item.get("id")}
            events = [
                self.event(self.start_type, item={**item, field: "", "status": "in_progress"}),
                self.event(f"{kind}.delta", **named, delta=item[field]),
                self.event(f"{kind}.done", **named, name=item["name"], **{field: item[field]}),
            ]
        return [*events, self.event("response.output_item.done", item=item)]

    def close(self, response: Json) -> list[Json]:
        return [{"type": f"response.{response.get('status', 'completed')}", "response": response}]


class ResponsesCodec(OpenAICodec):
    api, reader, stream_writer = "responses", ResponsesReader, ResponsesStreamWriter
    history_field, system_field, previous_field = "input", "instructions", "previous_response_id"
    result_id_paths, text_type, items_field, event_name_field = ("call_id",), "input_text", "output", "type"
    failure_types = ("error", "response.failed")
    translated_paths = frozenset(
        {"model", "input", "instructions", "tools", "tool_choice", "stream", "stream_options", "max_output_tokens"}
        | {"reasoning.effort", "reasoning.summary", "parallel_tool_calls", "previous_response_id"}
        | {"text.format.type", "text.format.schema", "text.format.description"}
    )
    hint_paths = (
        HINTS
        | {"include", "truncation", "reasoning.context", "text.format.name", "text.format.strict"}
        | {"client_metadata", "context_management", "max_tool_calls"}
        | ROUTER_HINTS
    )
    dialect_paths = ROUTER_HINTS
    limit_paths, thinking_paths, reasoning_only_paths = ("max_output_tokens",), ("reasoning.effort",), ("reasoning",)
    stops: ClassVar[Mapping[Stop, str]] = {
        "end": "completed",
        "calls": "completed",
        "max_tokens": "incomplete",
        "refusal": "incomplete",
        "incomplete": "incomplete",
    }
    errors = error_forms("Your input exceeds the context window of this model.")

    def settings(self, body: Json) -> ClientSettings:
        return ClientSettings(
            body.get("max_output_tokens"),
            effort_named(at(body, "reasoning.effort") or ""),
            body.get("parallel_tool_calls") is not False,
            output_schema(at(body, "text.format")),
            at(body, "text.format.type") == "json_object",
            shows_thoughts=bool(at(body, "reasoning.summary")),
        )

    def for_other_host(self, body: Json, profile: Profile) -> Json:
        if profile.thinking != "no" or not isinstance(body.get("include"), list):
            return body
        return put(body, "include", [it for it in body["include"] if it != "reasoning.encrypted_content"] or None)

    def without_own_signatures(self, messages: list[Json]) -> list[Json]:
        return [item for item in messages if not _is_own_reasoning(item)]

    def with_search(self, body: Json, search: WebSearch, profile: Profile) -> Json | None:
        if "web_search" not in profile.provider_tools or search.blocked_domains:
            return None
        entry = {"type": "web_search", **present(filters=present(allowed_domains=[*search.allowed_domains]))}
        return {**body, "tools": [entry, *body.get("tools", ())]}

    def is_call(self, block: Json) -> bool:
        return is_call(block) or block.get("type") == "custom_tool_call"

    def is_result(self, block: Json) -> bool:
        return is_result(block)

    def is_user(self, message: Json) -> bool:
        return message.get("role") == "user"

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        return {**without(tool_forms.flat_call(call), "namespace"), "name": name, "arguments": dumps(arguments)}

    def flat_item(self, item: Json, table: ToolTable) -> Json:
        is_ours = tool_forms.is_client_search(item) and any(tool.loader for tool in table.own_tools.values())
        return item if is_ours else tool_forms.flat_call(item)

    def call_as_offered(self, call: Json, tool: Definition) -> Json:
        return (
            tool_forms.own_call(call, tool.written.get(CLIENT_FORM, tool.written[self.api])) if tool.written else call
        )

    def as_offered_before(
        self, offered: dict[str, Definition], before: Mapping[str, Definition]
    ) -> dict[str, Definition]:
        return namespace_notes.kept_in_place(offered, before)

    def declared_forms(self, table: ToolTable) -> dict[str, Json]:
        tools = (row.wire for row in table.every_tool() if row.is_declared)
        return {it.name: {**it.written, "name": it.name} for it in tools if it.written and has_own_form(it.written)}

    def with_own_forms(self, body: Json, forms: Mapping[str, Json], stored: list[Json]) -> Json:
        choice = body.get("tool_choice")
        if isinstance(choice, dict) and at(forms.get(choice.get("name", "")), "type") == "custom":
            body = {**body, "tool_choice": {**choice, "type": "custom"}}
        body = put(body, "tools", tool_forms.own_entries(body.get("tools") or ()) or None)
        return {**body, "input": tool_forms.own_items(body["input"], forms, stored)}

    def reference_id(self, message: Json) -> str | None:
        return message.get("id") if type_of(message) == "item_reference" else None

    def referable_items(self, items: list[Json]) -> list[Json]:
        """A message or call is kept whole. Of any other item, such as reasoning, only the type is needed."""
        return [
            item if item["type"] == "message" or self.is_call(item) else {"type": item["type"], "id": item["id"]}
            for item in items
            if isinstance(item.get("id"), str) and isinstance(item.get("type"), str)
        ]

    def call_to_replay(self, call: Json, wire: WireCall, original: Json | None, profile: Profile) -> Json:
        needed = wire.name if profile.call_namespaces and not wire.top_level else None
        namespace = call.get("namespace") or (original.get("namespace") if original and wire.as_written else needed)
        return {**call, "namespace": namespace} if namespace and "name" in call else call

    def without_our_fields(self, call: Json, inbound: ClientRequest) -> Json:
        ours = call.get("name") in inbound.listed and call.get("namespace") == call["name"]
        return without(call, "namespace") if ours and MEMBER_OF not in inbound.forms.get(call["name"], ()) else call

    def with_client_echo(
        self, response: Json, inbound: ClientRequest, sent: Json, is_theirs: Callable[[str], bool]
    ) -> Json:
        own = {"tool_choice": "auto", "instructions": None, "previous_response_id": None}
        changed = (name for name in own if name in response and sent.get(name) != inbound.body.get(name))
        response = {**response, **{name: inbound.body.get(name, own[name]) for name in changed}}
        if not isinstance(response.get("tools"), list):
            return response
        tools, sent_tools = inbound.body.get("tools") or [], sent.get("tools") or []
        if [it for it in sent_tools if it["type"] != "function"] != [it for it in tools if it["type"] != "function"]:
            return {**response, "tools": tools}
        # Each tool is listed once. The provider echoes every definition of a redefined tool, and may omit an added one.
        functions = [it for it in response["tools"] if it.get("type") == "function"]
        latest = {it["name"]: it for it in functions if is_theirs(it["name"])}
        kept = [it for it in response["tools"] if it.get("type") != "function" or latest.get(it["name"]) is it]
        listed = (it.written[self.api] for it in inbound.listed.values() if it.written)
        missing = (it for it in listed if it["name"] not in latest and not has_own_form(it))
        return {**response, "tools": [*kept, *missing]}

    def item(self, part: ModelPart) -> Json:
        suffix = uuid.uuid4().hex
        if isinstance(part, Thought):
            summary = [{"type": "summary_text", "text": part.text}]
            return {"type": "reasoning", "id": own_id("rs_"), "summary": summary, "encrypted_content": own_signature()}
        if isinstance(part, Text):
            said = {"role": "assistant", "content": [{"type": "output_text", "text": part.text, "annotations": []}]}
            return {"type": "message", "id": f"msg_{suffix}", "status": "completed", **said}
        call = {"type": "function_call", "id": f"fc_{suffix}", "call_id": part.id, "status": "completed"}
        return self.renamed(call, part.name, part.arguments)

    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        body, reason = inbound.body, _INCOMPLETE.get(stop or "")
        return {
            "id": reply_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": self.stops[stop] if stop else "in_progress",
            "error": None,
            "incomplete_details": reason and {"reason": reason},
            "output": [],
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
            **{name: body.get(name) for name in _ECHOED},
        }

    def usage(self, usage: Usage) -> Json:
        return usage_object(usage, ("input_tokens", "output_tokens"))

    def token_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def error_event(self, status: int, message: str, code: str | None = None) -> Json:
        # The API's own event is flat, but the SDKs raise only for a nested error.
        nested = self.error(status, message, code)
        return {**nested["error"], "type": "error", **nested}

    def new_id(self) -> str:
        return own_id("resp_")


def _is_own_reasoning(item: Json) -> bool:
    """A client may send back the whole item, its id alone, or all but its id."""
    is_own_id = str(item.get("id")).startswith("rs_") and OWN_ID.fullmatch(item["id"])
    return bool(is_own_id) or is_own_signature(item.get("encrypted_content"))
