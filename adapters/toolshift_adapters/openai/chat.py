"""Chat Completions requests and responses."""

from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json, present
from toolshift_adapters.lowering.dialect import Dialect
from toolshift_adapters.lowering.items import Item, WireTool
from toolshift_adapters.lowering.renderer import Prompt
from toolshift_adapters.openai import chat_history, common
from toolshift_adapters.openai.chat_stream import REASONING_FIELDS, ChatFolder
from toolshift_adapters.transcript.values import Said, Stop, Text, Thought
from toolshift_adapters.wire import Answer, Ask, Folder, Request, Wire, finished, read_call
from toolshift_capabilities import Profile

_STOPS: dict[str, Stop] = {"length": "max_tokens", "content_filter": "refusal"}


class Chat(Wire):
    dialect = Dialect("openai")
    history_field = "messages"
    factors = common.FACTORS

    def spell(self, items: list[Item], profile: Profile) -> list[Json]:
        return chat_history.spell(items)

    def folder(self) -> Folder:
        return ChatFolder()

    def narrow(self, profile: Profile, ask: Ask) -> Json:
        return {"tools": "no"} if profile.tools == "without_reasoning" and ask.reasons(profile) else {}

    def encode(self, prompt: Prompt, ask: Ask) -> Request:
        profile = prompt.board.profile
        tools = [_declaration(tool) for tool in prompt.board.declared]
        settings = present(
            **{profile.max_tokens_field: ask.max_tokens},
            reasoning_effort=ask.level(profile),
            response_format=ask.output and {"type": "json_schema", "json_schema": common.output_format(ask.output)},
            prompt_cache_options=common.cache_options(prompt, ask),
            parallel_tool_calls=False if tools and not ask.parallel_calls else None,
            tool_choice=common.tool_choice(prompt, ask, _named, _subset) if tools else None,
            tools=tools,
        )
        opening = [{"role": "system", "content": prompt.system}] if prompt.system.strip() else []
        messages = common.with_breakpoints(prompt, opening, "text")
        return Request(ask.model, {"model": ask.model, **settings, "messages": messages}, {})

    def decode(self, response: Json) -> Answer:
        if response.get("error"):
            raise Failure(response)
        choice = (response["choices"] or [{}])[0]
        if choice.get("finish_reason") == "error":
            raise Failure(choice.get("error") or "the server ended the reply with an error")
        message = choice.get("message") or {}
        thought = next((message[name] for name in REASONING_FIELDS if isinstance(message.get(name), str)), "")
        content = message.get("content") or message.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(part.get("text") or "" for part in content)
        parts: list[Said] = [*([Thought(thought)] if thought else []), *([Text(text)] if text else [])]
        for call in message.get("tool_calls") or []:
            function = call.get("function") or {}
            parts.append(read_call(call.get("id"), function.get("name"), function.get("arguments")))
        stop = "refusal" if message.get("refusal") else _STOPS.get(choice.get("finish_reason") or "")
        usage = common.usage_of(response.get("usage") or {}, "prompt_tokens", "completion_tokens")
        return Answer(tuple(parts), (message,), stop or finished(parts), usage)


def _declaration(tool: WireTool) -> Json:
    if tool.written:
        return {**tool.written, "function": {**tool.written["function"], "name": tool.name}}
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": {**function, "strict": True} if tool.strict else function}


def _named(tool: WireTool) -> Json:
    return {"type": "function", "function": {"name": tool.name}}


def _subset(allowed: Json) -> Json:
    return {"allowed_tools": allowed}
