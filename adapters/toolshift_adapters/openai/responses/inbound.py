"""The gateway's reader, stream writer and codec for the Responses API."""

import time
import uuid
from collections.abc import Callable

from toolshift_adapters.decoding import read_call
from toolshift_adapters.inbound.codec import effort_named, own_id
from toolshift_adapters.inbound.reader import StatefulReader
from toolshift_adapters.inbound.stream_writer import IndexedStreamWriter
from toolshift_adapters.inbound.values import ClientRequest, ClientResult, ClientSettings, Unreadable
from toolshift_adapters.jsons import Json, dumps, without
from toolshift_adapters.lowering.items import WireCall
from toolshift_adapters.lowering.notices import LOADER
from toolshift_adapters.openai.inbound import HINTS, OpenAICodec, OpenAIReader, output_schema, usage_object
from toolshift_adapters.openai.responses.history import is_call
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import ModelPart, Stop, Text, Thought, Usage
from toolshift_capabilities import Profile

_FROM_CALLER = ("item_reference", "mcp_approval_response", "configuration_update", "compaction", "compaction_trigger")
_RESULTS = ("function_call_output", "shell_call_output", "apply_patch_call_output")
_ECHOED = ("instructions", "max_output_tokens", "previous_response_id", "reasoning", "temperature", "text", "top_p")
_INCOMPLETE = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}


def _is_client_search(item: Json) -> bool:
    return str(item.get("type")).startswith("tool_search") and item.get("execution") == "client"


def _is_result(item: Json) -> bool:
    kind = item.get("type")
    return kind in _RESULTS or (kind == "tool_search_output" and _is_client_search(item))


class ResponsesReader(OpenAIReader, StatefulReader):
    api = "responses"
    tool_fields = frozenset({"type", "name", "description", "parameters", "strict", "defer_loading"})

    def read_settings(self, body: Json) -> None:
        self.read_state(body, ("conversation", "background", "prompt"), "instructions", "previous_response_id")
        self.read_tools(body.get("tools") or [])
        self.read_choice(body.get("tool_choice"))

    def leave_to_provider(self, entry: Json, kind: object) -> None:
        # A deferred function that no search can load does not keep the request from going to another API.
        if kind == "function":
            self.inbound.unmanaged.append(entry)
        else:
            super().leave_to_provider(entry, kind)

    def history_in(self, body: Json) -> list[Json]:
        items: list[Json] = [{"role": "user", "content": it}] if isinstance(it := body["input"], str) else it
        return items if self.inbound.previous else self.read_opening(items)

    def read_message(self, message: Json) -> None:
        kind, role = message.get("type") or ("message" if "role" in message else "item_reference"), message.get("role")
        if kind == "message" and role == "user":
            self.add_to_gap(message).said += self.contents(message["content"])
        elif kind == "message" and role == "assistant":
            pieces = [part for part in self.contents(message["content"]) if isinstance(part, Text)]
            self.add_to_turn(message).parts += pieces or [Text("")]
        elif kind == "message" and self.is_instruction(message):
            self.add_instruction(message, self.text(message["content"]))
        elif kind == "additional_tools":
            self._read_added(message)
        elif _is_result(message):
            gap, is_plain = self.add_to_gap(message), kind == "function_call_output"
            parts = self.contents(message.get("output")) if is_plain else []
            gap.results.append(ClientResult(message["call_id"], "", tuple(parts)))
            if not is_plain:
                self.add_opaque(message, f"a {kind} item")
        elif kind == "message" or kind in _FROM_CALLER or kind.endswith("_call_output"):
            if message.get("tools"):
                raise Unreadable("it changes tools with configuration_update")
            self.add_to_gap(message)
            self.add_opaque(message, f"a {kind} item")
        else:
            self._read_output(message, kind)

    def _read_output(self, item: Json, kind: str) -> None:
        turn = self.add_to_turn(item)
        if is_call(item):
            turn.parts.append(read_call(item.get("call_id"), item.get("name", LOADER), item.get("arguments")))
        if kind not in ("function_call", "reasoning") and (_is_client_search(item) or "tool_search" not in kind):
            self.inbound.foreign.append(f"a {kind} item")

    def _read_added(self, item: Json) -> None:
        rest, theirs = [], self.inbound.unmanaged_names
        for entry in item["tools"]:
            if entry["type"] == "function" and entry["name"] not in theirs:
                self.inbound.changes[entry["name"]] = self.function(entry)
            else:
                rest.append(entry)
        self.add_to_gap(*([{**item, "tools": rest}] if rest else []))
        if rest:
            self.add_opaque({"tools": rest}, f"the provider's own tool {rest[0]['type']}")


class ResponsesStreamWriter(IndexedStreamWriter):
    index_field, start_type, item_field = "output_index", "response.output_item.added", "item"
    opening_types = ("response.created", "response.in_progress", "response.queued")
    closing_types = ("response.completed", "response.incomplete", "response.failed")

    _sequence = -1
    _renumbers = False
    _identity: Json | None = None

    def opening_events(self) -> list[Json]:
        return [{"type": kind, "response": self.empty_reply} for kind in self.opening_types[:2]]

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
        if item["type"] == "function_call":
            kind, named = "response.function_call_arguments", {"item_id": item.get("id")}
            events = [
                self.event(self.start_type, item={**item, "arguments": "", "status": "in_progress"}),
                self.event(f"{kind}.delta", **named, delta=item["arguments"]),
                self.event(f"{kind}.done", **named, name=item["name"], arguments=item["arguments"]),
            ]
        return [*events, self.event("response.output_item.done", item=item)]

    def close(self, response: Json) -> list[Json]:
        return [{"type": f"response.{response.get('status', 'completed')}", "response": response}]


class ResponsesCodec(OpenAICodec):
    api, reader, stream_writer = "responses", ResponsesReader, ResponsesStreamWriter
    history_field, system_field, previous_field = "input", "instructions", "previous_response_id"
    result_id_paths, text_type, items_field, event_name_field = ("call_id",), "input_text", "output", "type"
    can_report_incomplete, failure_types = True, ("error", "response.failed")
    translated_paths = frozenset(
        {"model", "input", "instructions", "tools", "tool_choice", "stream", "stream_options", "max_output_tokens"}
        | {"reasoning.effort", "reasoning.summary", "parallel_tool_calls", "previous_response_id"}
        | {"text.format.type", "text.format.schema", "text.format.description"}
    )
    hint_paths = HINTS | {"include", "truncation", "reasoning.context", "text.format.name", "text.format.strict"}

    def settings(self, body: Json) -> ClientSettings:
        return ClientSettings(
            body.get("max_output_tokens"),
            effort_named(at(body, "reasoning.effort") or ""),
            body.get("parallel_tool_calls") is not False,
            output_schema(at(body, "text.format")),
            at(body, "text.format.type") == "json_object",
            shows_thoughts=bool(at(body, "reasoning.summary")),
        )

    def is_call(self, block: Json) -> bool:
        return is_call(block)

    def is_result(self, block: Json) -> bool:
        return _is_result(block)

    def is_user(self, message: Json) -> bool:
        return message.get("role") == "user"

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        return {**without(call, "namespace"), "name": name, "arguments": dumps(arguments)}

    def call_to_replay(self, call: Json, wire: WireCall, original: Json | None, profile: Profile) -> Json:
        needed = wire.name if profile.call_namespaces and not wire.top_level else None
        namespace = call.get("namespace") or (original.get("namespace") if original and wire.as_written else needed)
        return {**call, "namespace": namespace} if namespace else call

    def without_our_fields(self, call: Json, inbound: ClientRequest) -> Json:
        ours = call.get("name") in inbound.listed and call.get("namespace") == call["name"]
        return without(call, "namespace") if ours else call

    def with_client_echo(
        self, response: Json, inbound: ClientRequest, sent: Json, is_theirs: Callable[[str], bool]
    ) -> Json:
        own = {"tool_choice": "auto", "instructions": None, "previous_response_id": None}
        changed = (name for name in own if name in response and sent.get(name) != inbound.body.get(name))
        response = {**response, **{name: inbound.body.get(name, own[name]) for name in changed}}
        if not isinstance(response.get("tools"), list):
            return response
        # Each tool is listed once. The provider echoes every definition of a redefined tool, and may omit an added one.
        functions = [it for it in response["tools"] if it.get("type") == "function"]
        latest = {it["name"]: it for it in functions if is_theirs(it["name"])}
        kept = [it for it in response["tools"] if it.get("type") != "function" or latest.get(it["name"]) is it]
        missing = (it.written[self.api] for name, it in inbound.listed.items() if name not in latest and it.written)
        return {**response, "tools": [*kept, *missing]}

    def item(self, part: ModelPart) -> Json:
        suffix = uuid.uuid4().hex
        if isinstance(part, Thought):
            return {"type": "reasoning", "id": f"rs_{suffix}", "summary": [{"type": "summary_text", "text": part.text}]}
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
            "status": "incomplete" if reason or stop == "incomplete" else "completed" if stop else "in_progress",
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

    def error_event(self, status: int, message: str, code: str | None = None) -> Json:
        # The API's own event is flat, but the SDKs raise only for a nested error.
        nested = self.error(status, message, code)
        return {**nested["error"], "type": "error", **nested}

    def new_id(self) -> str:
        return own_id("resp_")
