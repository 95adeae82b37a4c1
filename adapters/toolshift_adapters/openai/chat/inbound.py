"""The gateway's reader, stream writer and codec for Chat Completions."""

import time
from collections.abc import Callable

from toolshift_adapters.decoding import read_call
from toolshift_adapters.inbound.codec import effort_named, own_id
from toolshift_adapters.inbound.stream_writer import StreamWriter
from toolshift_adapters.inbound.values import ClientRequest, ClientResult, ClientSettings, Unreadable
from toolshift_adapters.jsons import Json, dumps, present, without
from toolshift_adapters.openai.inbound import HINTS, OpenAICodec, OpenAIReader, output_schema, usage_object
from toolshift_adapters.paths import at
from toolshift_adapters.transcript.values import ModelPart, Stop, Text, Thought, Usage

_STOPS = {"calls": "tool_calls", "max_tokens": "length", "refusal": "content_filter"}
_MESSAGE_FIELDS = frozenset({"role", "content", "name", "refusal", "tool_calls", "tool_call_id"})


class ChatReader(OpenAIReader):
    api = "chat"
    tool_fields = frozenset({"name", "description", "parameters", "strict"})
    _speaker: object = None

    def read_settings(self, body: Json) -> None:
        if (body.get("n") or 1) > 1 or body.get("functions"):
            raise Unreadable("it asks for several choices (n), or uses the older `functions`")
        for entry in body.get("tools") or []:
            if entry.get("type", "function") == "function":
                function = entry["function"]
                self.declare(self.definition(function, function.get("parameters"), entry))
            else:
                self.leave_to_provider(entry, entry["type"])
        self.read_choice(body.get("tool_choice"))

    def history_in(self, body: Json) -> list[Json]:
        return self.read_opening(body["messages"])

    def read_message(self, message: Json) -> None:
        role = message["role"]
        self.note_ignored(message, _MESSAGE_FIELDS)
        if role == "user":
            self.add_to_gap(message).said += self.labels(name=message.get("name")) + self.contents(message["content"])
        elif role == "tool":
            gap = self.add_to_gap(message)
            gap.results.append(ClientResult(message["tool_call_id"], "", tuple(self.contents(message.get("content")))))
        elif role == "assistant":
            self._read_assistant(message)
        elif self.is_instruction(message):
            self.add_instruction(message, self.instruction(message))
        else:
            self.add_to_gap(message)
            self.add_opaque(message, f"a {role} message that is not text")

    def _read_assistant(self, message: Json) -> None:
        text, calls = self.text(message.get("content") or message.get("refusal")), message.get("tool_calls") or []
        is_untranslatable = message.get("audio") or message.get("function_call")
        if not (calls or is_untranslatable or text.strip()):
            self.add_blank_turn(message)
            return
        parts = self.add_to_turn(message).parts
        parts.append(Text(text))
        if (speaker := message.get("name")) != self._speaker:
            # The author's name goes after the turn, since the turn must stay as the model wrote it.
            self._speaker = speaker
            self.inbound.gaps[-1].said += self.labels(author_of_the_reply_above=speaker or "assistant")
        for call in calls:
            function = call.get("function") or {}
            parts.append(read_call(call.get("id"), function.get("name"), function.get("arguments")))
            is_untranslatable = is_untranslatable or not function
        if is_untranslatable:
            self.inbound.foreign.append("an assistant message with audio, or a call that is not a function's")


class ChatStreamWriter(StreamWriter):
    _calls_sent = 0
    _latest: Json | None = None

    def begin(self, passes: Callable[[str], bool]) -> None:
        super().begin(passes)
        self._relayed: dict[object, bool] = {}

    def relay(self, event: Json) -> list[Json]:
        self.opened = True
        if not (choices := event.get("choices")):
            ends = bool(self.closing or event.get("usage"))
            self.closing += [event] if ends and self._wants_usage(event) else []
            return [] if ends else [event]
        self._latest = self._latest or {key: event[key] for key in event.keys() & self.empty_reply.keys() - {"choices"}}
        choice, delta = choices[0], choices[0].get("delta") or {}
        if fragments := delta.get("tool_calls"):
            kept = [fragment for fragment in fragments if self._is_relayed(fragment)]
            delta = {**delta, "tool_calls": kept} if kept else without(delta, "tool_calls")
            self._calls_sent = self.passed_calls
        if not self.is_first:
            delta, event = without(delta, "role"), {**event, **(self._latest or {})}
        if delta != (choice.get("delta") or {}):
            event = {**event, "choices": [{**choice, "delta": delta}]}
        if choice.get("finish_reason") or self.closing:
            self.closing.append(event)
            return []
        self.has_content = self.has_content or any(without(delta, "role").values())
        return [event] if delta or not fragments else []

    def _is_relayed(self, fragment: Json) -> bool:
        if name := at(fragment, "function.name") or at(fragment, "custom.name"):
            known = (fragment.get("index"), fragment.get("id"), name)
            if known not in self._relayed:
                self._relayed[known] = self.may_relay(name)
            self._relayed[fragment.get("index")] = self._relayed[known]
        elif fragment.get("index") not in self._relayed:
            # A call whose name comes later cannot be checked yet, so it is held back and sent whole.
            self.holding = True
        return self._relayed.get(fragment.get("index"), False)

    def _wants_usage(self, event: Json) -> bool:
        return not event.get("usage") or bool(at(self.inbound.body, "stream_options.include_usage"))

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        return {**self.empty_reply, **(self._latest or {}), "object": "chat.completion.chunk", "choices": [choice]}

    def opening_events(self) -> list[Json]:
        return [self._chunk({"role": "assistant", "content": ""})]

    def item_text(self, item: Json, text: str) -> list[Json]:
        return [self._chunk({"content" if "content" in item else "reasoning_content": text})]

    def whole_item(self, item: Json) -> list[Json]:
        if not self.codec.is_call(item):
            return [self._chunk(without(item, "role"))]
        self._calls_sent += 1
        return [self._chunk({"tool_calls": [{**item, "index": self._calls_sent - 1}]})]

    def unfinished(self) -> list[Json]:
        deltas = [
            delta for event in self.closing if event.get("choices") and (delta := event["choices"][0].get("delta"))
        ]
        return [self._chunk(delta) for delta in deltas if any(delta.values())]

    def close(self, response: Json) -> list[Json]:
        counts = {**self._chunk({}), "choices": [], "usage": response.get("usage")}
        last = self._chunk({}, response["choices"][0]["finish_reason"])
        return [last, counts] if counts["usage"] and self._wants_usage(counts) else [last]


class ChatCodec(OpenAICodec):
    api, reader, stream_writer = "chat", ChatReader, ChatStreamWriter
    history_field, calls_field, text_type = "messages", "tool_calls", "text"
    result_id_paths = ("tool_call_id",)
    translated_paths = frozenset(
        {"model", "messages", "tools", "tool_choice", "stream", "stream_options", "max_tokens", "n"}
        | {"response_format.type", *(f"response_format.json_schema.{it}" for it in ("schema", "description"))}
        | {"max_completion_tokens", "reasoning_effort", "parallel_tool_calls"}
    )
    hint_paths = (
        HINTS
        | {"prediction", "web_search_options"}
        | {"response_format.json_schema.name", "response_format.json_schema.strict"}
    )
    trailer = b"data: [DONE]\n\n"

    def settings(self, body: Json) -> ClientSettings:
        return ClientSettings(
            body.get("max_completion_tokens") or body.get("max_tokens"),
            effort_named(body.get("reasoning_effort") or ""),
            body.get("parallel_tool_calls") is not False,
            output_schema(at(body, "response_format.json_schema")),
            at(body, "response_format.type") == "json_object",
            shows_thoughts=bool(body.get("reasoning_effort")),
        )

    def for_other_host(self, body: Json) -> Json:
        # OpenAI's SDK sends a reply back with every field that it could have had, and some hosts refuse those.
        def filled(message: Json) -> Json:
            return {name: it for name, it in message.items() if name == "content" or it not in (None, [])}

        return {**body, "messages": [*map(filled, body["messages"])]}

    def is_call(self, block: Json) -> bool:
        return "role" not in block

    def is_result(self, block: Json) -> bool:
        return block.get("role") == "tool"

    def renamed(self, call: Json, name: str, arguments: Json) -> Json:
        return {**call, "function": {"name": name, "arguments": dumps(arguments)}}

    def items(self, response: Json) -> list[Json]:
        message = (response["choices"] or [{}])[0].get("message") or {}
        return [{"role": "assistant", **without(message, "tool_calls")}, *(message.get("tool_calls") or [])]

    def with_items(self, response: Json, items: list[Json]) -> Json:
        choice = (response["choices"] or [{}])[0]
        return {**response, "choices": [{**choice, "message": self.as_history(items)[0]}]}

    def as_history(self, items: list[Json]) -> list[Json]:
        message: Json = {"role": "assistant", "content": None}
        for piece in (item for item in items if not self.is_call(item)):
            for name, value in piece.items():
                joins = name != "role" and isinstance(message.get(name), str)
                message[name] = message[name] + (value if isinstance(value, str) else "") if joins else value
        return [{**message, **present(tool_calls=[item for item in items if self.is_call(item)])}]

    def item(self, part: ModelPart) -> Json:
        if isinstance(part, Text | Thought):
            return {"role": "assistant", "content" if isinstance(part, Text) else "reasoning_content": part.text}
        return self.renamed({"id": part.id, "type": "function"}, part.name, part.arguments)

    def reply(self, reply_id: str, model: str, stop: Stop | None, inbound: ClientRequest) -> Json:
        choice = {"index": 0, "finish_reason": stop and _STOPS.get(stop, "stop"), "logprobs": None}
        head = {"id": reply_id, "object": "chat.completion", "created": int(time.time()), "model": model}
        return {**head, "choices": [choice]}

    def usage(self, usage: Usage) -> Json:
        return usage_object(usage, ("prompt_tokens", "completion_tokens"))

    def new_id(self) -> str:
        return own_id("chatcmpl-")
