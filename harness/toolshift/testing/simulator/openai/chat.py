"""Reads a Chat Completions request."""

from typing import Any

from ..prompt import fields
from ..view import VisibleTool
from ..wire import Account, Json, Rejection, Request, words
from .common import OpenAIRequest, empty_array, unknown_choice
from .definitions import check_function, check_known, check_length, check_name, too_long

FIELDS = words("""
    audio frequency_penalty function_call functions logit_bias logprobs max_completion_tokens max_tokens messages
    metadata modalities model moderation n parallel_tool_calls prediction presence_penalty prompt_cache_key
    prompt_cache_options prompt_cache_retention reasoning_effort response_format safety_identifier seed service_tier
    stop store stream stream_options temperature tool_choice tools top_logprobs top_p user verbosity web_search_options
""")
PARTS = {
    "user": words("text image_url input_audio file"),
    "assistant": words("text refusal"),
    "system": words("text"),
    "developer": words("text"),
    "tool": words("text"),
}
MOST_TOOLS = 128
LONGEST_CALL_ID = 40


class ChatRequest(OpenAIRequest):
    def __init__(self, request: Request, account: Account) -> None:
        super().__init__(request, account)
        body = self.body
        self.output_limit = body.get("max_completion_tokens") or body.get("max_tokens")
        self.read_settings(FIELDS, body.get("reasoning_effort"), "reasoning_effort", body.get("verbosity"))
        if self.checks:
            self._check_request()
            check_pairing(body["messages"])
        for index, entry in enumerate(body.get("tools") or []):
            self._read_tool(entry, f"tools[{index}]")
        format = body.get("response_format") or {}
        self.read_format(format.get("json_schema", format), "response_format")
        for index, message in enumerate(body["messages"]):
            self._read_message(message, f"messages[{index}]")
        self._read_choice(body.get("tool_choice"))
        self.choose_cache_rule()
        if self.checks and self.prompt.tokens > self.model.max_input:
            raise Rejection(
                f"This model's maximum context length is {self.model.max_input} tokens. However, your messages "
                f"resulted in {self.prompt.tokens} tokens. Please reduce the length of the messages.",
                code="context_length_exceeded",
                param="messages",
            )

    def _check_request(self) -> None:
        body, model = self.body, self.model
        if model.chat_tools == "no_chat":
            raise Rejection(
                "This model is only supported in v1/responses and not in v1/chat/completions.", 404, param="model"
            )
        for name in ("messages", "tools"):
            if body.get(name) == []:
                raise empty_array(name)
        if model.efforts and body.get("max_tokens") is not None:
            raise Rejection(
                "Unsupported parameter: 'max_tokens' is not supported with this model. Use "
                "'max_completion_tokens' instead.",
                code="unsupported_parameter",
                param="max_tokens",
            )
        if body.get("web_search_options") is not None:
            raise Rejection("Web search options not supported with this model.", param="web_search_options")
        for name, needed in (("tool_choice", "tools"), ("parallel_tool_calls", "tools"), ("stream_options", "stream")):
            if body.get(name) is not None and not body.get(needed):
                raise Rejection(
                    f"Invalid value for '{name}': '{name}' is only allowed when '{needed}' are specified.", param=name
                )
        if body.get("tools"):
            self._check_tools(body["tools"])

    def _check_tools(self, tools: list[Json]) -> None:
        efforts = {"effort_none": ("none",), "effort_unset": ("none", None)}.get(self.model.chat_tools)
        if efforts and self.body.get("reasoning_effort") not in efforts:
            raise Rejection(
                f"Function tools with reasoning_effort are not supported for {self.model.id} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
                param="reasoning_effort",
            )
        if len(tools) > MOST_TOOLS:
            raise too_long("tools", "array", MOST_TOOLS, len(tools))

    def _read_tool(self, entry: Json, path: str) -> None:
        function = entry["custom" if entry["type"] == "custom" else "function"]
        if self.checks:
            check_known(entry, ("type", "function", "custom"), path)
            check_function(function, f"{path}.function")
        self.prompt.add("tool", fields(function))
        self.context.declare(visible(entry))

    def _read_message(self, message: Json, path: str) -> None:
        role, content, calls = message["role"], message.get("content"), message.get("tool_calls")
        if self.checks:
            _check_message(message, path)
        if role == "tool":
            self.prompt.add("result of", message["tool_call_id"])
        texts = self.read_content(role, content, f"{path}.content", PARTS.get(role, ()))
        if role == "tool":
            self.context.result(
                self.names.get(message["tool_call_id"], ""), "\n".join(texts), holds_notices=not self.checks
            )
        else:
            self.read_text(role, texts)
        for call in calls or []:
            function = call.get("custom") or call["function"]
            self.names[call["id"]] = function["name"]
            self.prompt.add("call", [call["id"], function["name"], function.get("arguments", function.get("input"))])
        self.end_item(role)

    def _read_choice(self, choice: Any) -> None:
        if not isinstance(choice, dict):
            self.context.mask = set() if choice == "none" else None
            self.context.must_call = choice == "required"
            return
        subset: Json = (
            choice["allowed_tools"] if choice["type"] == "allowed_tools" else {"mode": "required", "tools": [choice]}
        )
        if not subset["tools"]:
            raise empty_array("tool_choice.allowed_tools.tools")
        self.context.must_call = subset["mode"] == "required"
        self.context.mask = {tool[tool["type"]]["name"] for tool in subset["tools"]}
        if unknown := sorted(self.context.mask - self.context.offered.keys()):
            raise unknown_choice(unknown[0])


def visible(entry: Json) -> VisibleTool:
    function = entry["custom" if entry["type"] == "custom" else "function"]
    description, parameters = function.get("description") or "", function.get("parameters") or {}
    return VisibleTool(function["name"], description, parameters, definition=entry)


def _check_message(message: Json, path: str) -> None:
    calls = message.get("tool_calls")
    if message["role"] not in PARTS:
        raise Rejection(f"Invalid value: '{message['role']}'.", code="invalid_value", param=f"{path}.role")
    if calls == []:
        raise empty_array(f"{path}.tool_calls")
    if message.get("content") is None and not calls and not message.get("refusal"):
        raise Rejection("Invalid value for 'content': expected a string, got null.", param=f"{path}.content")
    if message.get("content") == []:
        raise empty_array(f"{path}.content")
    for index, call in enumerate(calls or []):
        param = f"{path}.tool_calls[{index}]"
        check_length(call["id"], LONGEST_CALL_ID, f"{param}.id")
        if call["type"] == "function":
            check_name(call["function"]["name"], f"{param}.function.name")
            if not isinstance(call["function"]["arguments"], str):
                raise Rejection(
                    f"Invalid type for '{param}.function.arguments': expected a string.", code="invalid_type"
                )


def check_pairing(messages: list[Json]) -> None:
    waiting: list[str] = []
    for index, message in enumerate([*messages, {"role": "end"}]):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                raise Rejection(
                    "Invalid parameter: messages with role 'tool' must be a response to a preceeding message "
                    "with 'tool_calls'.",
                    param=f"messages.[{index}].role",
                )
            waiting.remove(message["tool_call_id"])
        elif waiting:
            raise Rejection(
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(waiting)}",
                param="messages",
            )
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or []]
