"""Reads a Chat Completions request as another host than OpenAI does."""

import re
from dataclasses import replace
from itertools import pairwise
from typing import Any

from ..cache import HOUR
from ..chat_templates import check_forced_grammar, check_grammar, printed_tools
from ..claude.markers import Markers
from ..claude.models import MODELS as CLAUDES
from ..hosts import HOSTS, efforts_of
from ..prompt import digest, fields, without
from ..wire import Account, Json, Rejection, Request, unknown_key, words
from .chat import ChatRequest, check_pairing, visible
from .definitions import too_long

MESSAGE_FIELDS = words("role content name tool_calls tool_call_id")
MISTRAL_FIELDS = words("""
    frequency_penalty max_tokens messages metadata model n parallel_tool_calls prediction presence_penalty
    prompt_cache_key random_seed reasoning_effort response_format safe_prompt stop stream temperature tool_choice tools
    top_p
""")


class HostedChatRequest(ChatRequest):
    def __init__(self, request: Request, account: Account) -> None:
        self.host, name = HOSTS[request.platform], request.model.lower()
        if self.host.hostname and not request.key:
            raise Rejection("Missing API key.", 401)
        self._adds_tools = request.platform == "moonshot" and name.startswith("kimi-k3")
        self._defers = request.platform == "vllm" and bool(re.search(r"glm-5\.\d", name))
        # Through OpenRouter, these makers' models cache only what a marker asks for.
        needs_markers = request.platform == "openrouter" and re.match(r"anthropic/|qwen/.*-(max|plus|flash)", name)
        self._markers = Markers(merges_runs=False) if needs_markers else None
        self.names_calls = "kimi-k2" in name and request.platform != "moonshot"
        """Kimi K2's template has a tool's name only inside the call's id. Moonshot's own API rewrites other ids."""
        messages = request.body["messages"]
        if request.platform == "zai" and (request.body.get("thinking") or {}).get("clear_thinking") is not False:
            messages = _without_old_thinking(messages)
        if self.host.late_system == "moved":
            messages = sorted(messages, key=lambda message: message["role"] != "system")
        printed = printed_tools(request.platform, request.body)
        shown = {"messages": messages} | ({} if printed is None else {"tools": printed})
        self._callable = None if printed is None else [visible(entry) for entry in request.body.get("tools") or ()]
        super().__init__(replace(request, body=request.body | shown), account)
        switch = (self.body.get("thinking") or {}).get("type")
        by_default = request.platform in ("deepseek", "moonshot", "zai") and name != "deepseek-chat"
        self.thinks = switch == "enabled" if switch else by_default
        self._check()
        if request.platform == "llamacpp":
            check_grammar(request.body)
            if "image_url" in self.context.media:
                # It fetches an image's address itself, and the simulator reaches none.
                raise Rejection("error: cannot make GET request", 500)
        if request.platform == "vllm":
            _check_vllm(self, request.body.get("tools") or [])
        if self.names_calls and any(not re.fullmatch(rf"functions\.{name}:\d+", id) for id, name in self.names.items()):
            self.context.cannot_call = "the history has call ids that are not in Kimi's form"
        self.cache_rule = self.host.cache_rule
        if request.platform == "moonshot" and (self.body.get("prompt_cache_options") or {}).get("ttl") == "1h":
            self.cache_rule = replace(self.cache_rule, lifetime=HOUR)
        if self._markers:
            claude = CLAUDES.get(name.removeprefix("anthropic/").replace(".", "-"))
            self.cache_rule = self._markers.rule(
                self.body.get("cache_control"), claude.cache_minimum if claude else 1024
            )

    def read_format(self, format: Json | None, param: str) -> None:
        if not format or format.get("type") == "text":
            return
        is_resold = self.request.platform == "openrouter" and re.match("anthropic/|openai/gpt-\\d", self.model_id)
        rule = "prompted" if is_resold else self.host.output_format
        if rule == "alone" and self.body.get("tools"):
            raise Rejection("json mode cannot be combined with tool/function calling", param=param)
        if rule == "prompted":
            super().read_format(format, param)
        elif rule != "ignored":
            self.context.output_schema = format.get("schema")
            self.context.cannot_call = "the server forces the reply's format"

    def _read_tool(self, entry: Json, path: str) -> None:
        if self._defers and entry["function"].get("defer_loading"):
            self.context.declare(visible(entry), deferred=True)
        else:
            super()._read_tool(entry, path)

    def _read_message(self, message: Json, path: str) -> None:
        if path == "messages[0]" and self._callable is not None:
            self.context.grammar = {tool.name: tool.parameters for tool in self._callable}
        if path == "messages[0]":
            self.prompt.setting("machine", self.request.headers.get(self.host.affinity))
        if "tools" in message:
            self._read_added_tools(message, path)
            return
        parts: list[Json] = message["content"] if isinstance(message.get("content"), list) else []
        for block in message.get("reasoning_details") or []:
            unsigned = Rejection(f"{path}: Invalid `signature` in `thinking` block")
            claims = self.account.verify(block.get("signature", ""), "openrouter", unsigned)
            if claims is not None and claims != [digest(block["text"])]:
                raise unsigned
        thoughts = [part["thinking"][0]["text"] for part in parts if part["type"] == "thinking"]
        for thought in filter(None, [*thoughts, message.get("reasoning_content"), message.get("reasoning")]):
            self.prompt.thinking(thought, "")
        if loaded := [part["name"] for part in parts if part["type"] == "tool_reference"]:
            self._load(loaded, path)
        shown = [part for part in parts if part["type"] not in ("thinking", "tool_reference")]
        super()._read_message({**message, "content": shown} if parts else message, path)
        if self._markers:
            # Each part of a system message reaches the model's maker as a block of its own.
            for index, part in enumerate(parts[:-1] if message["role"] == "system" else ()):
                end = len(self.prompt) - (len(parts) - 1 - index)
                self._markers.block(end, "text", part.get("cache_control"), f"{path}.content.{index}")
            self._markers.block(len(self.prompt), "text", parts[-1].get("cache_control") if parts else None, path)

    def _read_choice(self, choice: Any) -> None:
        # None of these hosts is known to enforce an allow-list, and several drop it without an error.
        is_list = isinstance(choice, dict) and choice["type"] == "allowed_tools"
        super()._read_choice(None if is_list else choice)

    def _read_added_tools(self, message: Json, path: str) -> None:
        if not self._adds_tools or message["role"] != "system" or "content" in message or not message["tools"]:
            raise Rejection(f"Invalid request: {path} must be a message with content, and no tools.")
        for entry in message["tools"]:
            if entry["function"]["name"] in self.context.offered:
                raise Rejection(f"Invalid request: function name {entry['function']['name']} is duplicated")
            self.prompt.add("tool", fields(entry["function"]))
            self.context.add(replace(visible(entry), via="added"))

    def _load(self, names: list[str], path: str) -> None:
        if not self._defers or not self.context.deferred.keys() >= set(names):
            raise Rejection(f"{path}: Unknown part type: tool_reference")
        for tool in (self.context.deferred[name] for name in names):
            self.prompt.add("tool", fields(tool.definition["function"]))
            self.context.add(replace(tool, via="loaded"))

    def _check(self) -> None:
        host, body, messages = self.host, self.body, self.body["messages"]
        check_pairing(messages)
        if host.most_tools and len(body.get("tools") or ()) > host.most_tools:
            raise too_long("tools", "array", host.most_tools, len(body["tools"]))
        if host.late_system == "refused" and any(message["role"] == "system" for message in messages[1:]):
            raise Rejection("System message must be at the beginning.")
        for index, message in enumerate(messages if host.refuses_other_fields else ()):
            if extra := unknown_key(message, {*MESSAGE_FIELDS, host.reasoning}):
                raise Rejection(f"messages.{index}: property '{extra}' is unsupported")
        self._check_host_effort()
        rules = {"mistral": _check_mistral, "deepseek": _check_deepseek, "moonshot": _check_moonshot}
        if check := rules.get(self.request.platform):
            check(self)

    def _check_host_effort(self) -> None:
        taken = efforts_of(self.request.platform, self.model_id.lower())
        effort = self.body.get("reasoning_effort")
        is_turned_off = (self.body.get("thinking") or {}).get("type") == "disabled"
        if is_turned_off and taken == ["low", "high", "max"]:
            raise Rejection(
                "This model always engages in thinking and cannot be disabled; please use low, high, or max"
            )
        if effort and taken and effort not in taken:
            raise Rejection(f"reasoning_effort must be one of {', '.join(taken)}, and not {effort}")


def _without_old_thinking(messages: list[Json]) -> list[Json]:
    asked = max((index for index, message in enumerate(messages) if message["role"] == "user"), default=0)
    return [*(without(message, "reasoning_content") for message in messages[:asked]), *messages[asked:]]


def _check_vllm(parsed: HostedChatRequest, tools: list[Json]) -> None:
    if parsed.context.must_call:
        check_forced_grammar(tools)
    window, limit, tokens = parsed.account.max_model_len, parsed.output_limit or 1, parsed.prompt.tokens
    if limit > window:
        raise Rejection(f"max_tokens={limit} cannot be greater than max_model_len={window}.", param="max_tokens")
    if tokens + limit > window:
        raise Rejection(
            f"This model's maximum context length is {window} tokens. However, you requested {limit} output tokens "
            f"and your prompt contains {tokens} input tokens.",
            param="input_tokens",
        )


def _check_mistral(parsed: HostedChatRequest) -> None:
    messages = parsed.body["messages"]
    if extra := unknown_key(parsed.body, MISTRAL_FIELDS):
        raise Rejection(f"body.{extra}: Extra inputs are not permitted", 422)
    for before, message in pairwise(messages):
        if before["role"] == "tool" and message["role"] in ("user", "system"):
            raise Rejection(f"Unexpected role '{message['role']}' after role 'tool'")
    for id in (call["id"] for message in messages for call in message.get("tool_calls") or ()):
        if not re.fullmatch("[a-zA-Z0-9]{9}", id):
            raise Rejection(f"Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9.")


def _check_deepseek(parsed: HostedChatRequest) -> None:
    body = parsed.body
    if (body.get("response_format") or {}).get("type") == "json_schema":
        raise Rejection("This response_format type is unavailable now")
    if parsed.thinks and parsed.context.must_call:
        raise Rejection("Thinking mode does not support this tool_choice")
    lacking = (it["role"] == "assistant" and it.get("reasoning_content") is None for it in body["messages"])
    if parsed.thinks and body.get("tools") and any(lacking):
        raise Rejection("The `reasoning_content` in the thinking mode must be passed back to the API.")


def _check_moonshot(parsed: HostedChatRequest) -> None:
    choice = parsed.body.get("tool_choice")
    if isinstance(choice, dict) and choice["type"] == "function" and parsed.thinks:
        raise Rejection("tool_choice 'specified' is incompatible with thinking enabled")
    if choice == "required" and parsed.model_id.startswith("kimi-k2"):
        raise Rejection("tool_choice 'required' is not supported by this model")
    for index, message in enumerate(parsed.body["messages"] if parsed.thinks else ()):
        if message.get("tool_calls") and not message.get("reasoning_content"):
            missing = f"reasoning_content is missing in assistant tool call message at index {index}"
            raise Rejection(f"thinking is enabled but {missing}")


def read(request: Request, account: Account) -> ChatRequest:
    return (HostedChatRequest if request.platform in HOSTS and not account.lax else ChatRequest)(request, account)
