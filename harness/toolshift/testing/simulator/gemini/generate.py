"""Reads a generateContent request."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..cache import ExplicitCache
from ..prompt import compact, fields
from ..schemas import subschemas
from ..view import VisibleTool
from ..wire import Account, Json, Rejection, Request, words
from .common import GeminiRequest

FIELDS = words("""
    cachedContent contents continuationToken generationConfig labels model modelArmorConfig safetySettings
    serviceTier store systemInstruction toolConfig tools
""")
PART_FIELDS = words("""
    codeExecutionResult executableCode fileData functionCall functionResponse inlineData mediaResolution partMetadata
    text thought thoughtSignature toolCall toolResponse videoMetadata
""")
DECLARATION_FIELDS = words("behavior description name parameters parametersJsonSchema response responseJsonSchema")
OPENAPI_KEYWORDS = words("""
    anyOf default description enum example format items maxItems maxLength maxProperties maximum minItems minLength
    minProperties minimum nullable pattern properties propertyOrdering required title type
""")
HOSTED = {"googleSearch": "google_search", "urlContext": "url_context", "codeExecution": "code_execution"}


@lru_cache(maxsize=512)
def _camel_name(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def camel(block: Json | None) -> Json:
    """The server takes either spelling of a field, and null for absent."""
    return {_camel_name(name): value for name, value in (block or {}).items() if value is not None}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


class GenerateRequest(GeminiRequest):
    def __init__(self, request: Request, account: Account) -> None:
        super().__init__(request, account)
        body = camel(request.body)
        body = camel(body.get("generateContentRequest")) or body
        self.check_known(body, FIELDS)
        body = self._with_cached_content(body)
        config = camel(body.get("generationConfig"))
        self.thinking = camel(config.get("thinkingConfig"))
        self.check_thinking_level(self.thinking.get("thinkingLevel"))
        self.thinks &= self.thinking.get("thinkingBudget") != 0
        self.output_limit = config.get("maxOutputTokens")
        calling = camel(camel(body.get("toolConfig")).get("functionCallingConfig"))
        system = [part["text"] for part in as_list(camel(body.get("systemInstruction")).get("parts"))]
        tools = list(self._read_tools(as_list(body.get("tools"))))
        self.check_function_names([tool["name"] for tool in tools if "name" in tool])
        schema = config.get("responseJsonSchema") or config.get("responseSchema")
        self.open_prompt(system, tools, calling.get("allowedFunctionNames"), schema)
        self._read_contents(as_list(body.get("contents")))
        self.restrict(calling.get("mode", "auto"), calling.get("allowedFunctionNames"))
        self.check_size()
        self.resume(body.get("continuationToken"))

    def _with_cached_content(self, body: Json) -> Json:
        if "cachedContent" not in body:
            return body
        if body.keys() & {"systemInstruction", "tools", "toolConfig"}:
            raise Rejection(
                "CachedContent can not be used with GenerateContent request setting system_instruction, "
                "tools or tool_config."
            )
        cached = find_cached_content(body["cachedContent"], self.account)
        self.cache_rule = ExplicitCache(cached["tokens"])
        stored: Json = cached["body"]
        return body | stored | {"contents": as_list(stored.get("contents")) + as_list(body.get("contents"))}

    def _read_tools(self, entries: list[Json]) -> Iterator[Json]:
        for index, entry in enumerate(map(camel, entries)):
            self.check_known(entry, entry.keys() - {"type", "name"}, f"tools[{index}]")
            for kind in sorted(entry.keys() - {"functionDeclarations"}):
                self.context.declare(VisibleTool(HOSTED.get(kind, kind), kind="server", definition=entry))
                yield {kind: entry[kind]}
            for place, function in enumerate(map(camel, as_list(entry.get("functionDeclarations")))):
                self._check_declaration(function, f"tools[{index}].function_declarations[{place}]")
                schema = function.get("parametersJsonSchema") or function.get("parameters") or {}
                self.context.declare(
                    VisibleTool(function["name"], function.get("description", ""), schema, definition=function)
                )
                yield fields(function)

    def _check_declaration(self, function: Json, path: str) -> None:
        self.check_known(function, DECLARATION_FIELDS, path)
        self.check_function(function["name"], function.get("parametersJsonSchema") or function.get("parameters"), path)
        if "parameters" in function and "parametersJsonSchema" in function:
            raise Rejection(f"* {path}: parameters and parameters_json_schema cannot both be set.")
        vertex = words("additionalProperties defs ref") if self.request.platform == "vertex" else frozenset()
        for place, node in subschemas(function.get("parameters")):
            self.check_known(camel(node), OPENAPI_KEYWORDS | vertex, ".".join([path, "parameters", *place]))

    def _read_contents(self, contents: list[Json]) -> None:
        turns = [
            (content.get("role") or "user", [camel(p) for p in as_list(content.get("parts"))]) for content in contents
        ]
        if self.checks and self.request.action == "create":
            self._check_order(turns)
        for index, (role, parts) in enumerate(turns):
            self.prompt.add("role", role, 1)
            for place, part in enumerate(parts):
                self.check_known(part, PART_FIELDS, f"contents[{index}].parts[{place}]")
                self._read_part(part, role)

    def _check_order(self, turns: list[tuple[str, list[Json]]]) -> None:
        if not turns:
            raise Rejection("* GenerateContentRequest.contents: contents is not specified")
        starts = [
            i for i, (role, parts) in enumerate(turns) if role == "user" and not _having("functionResponse", parts)
        ]
        called: list[Json] = []
        for index, (role, parts) in enumerate(turns):
            if role not in ("user", "model"):
                raise Rejection("Please use a valid role: user, model.")
            if not parts:
                raise Rejection(f"* GenerateContentRequest.contents[{index}].parts: contents.parts must not be empty.")
            calls = _having("functionCall", parts)
            if calls and called:
                called += calls
                continue
            self._check_responses(called, parts)
            called = calls
            if called and (index == 0 or turns[index - 1][0] == "model"):
                raise Rejection(
                    "Please ensure that function call turn comes immediately after a user turn or after a "
                    "function response turn."
                )
            if called and index > max(starts, default=-1) and not called[0].get("thoughtSignature"):
                self.require_signature(called[0]["functionCall"]["name"], index + 1)
        self.check_ending(turns[-1][0] == "model")

    def _check_responses(self, called: list[Json], parts: list[Json]) -> None:
        answers = _having("functionResponse", parts)
        if answers and not called:
            raise Rejection("Please ensure that function response turn comes immediately after a function call turn.")
        if [p["functionCall"]["name"] for p in called] != [p["functionResponse"]["name"] for p in answers]:
            raise Rejection(
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )
        if answers and "text" in parts[-1] and self.request.platform == "vertex":
            raise Rejection("Requests ending with a model turn are not supported.")

    def _read_part(self, part: Json, role: str) -> None:
        if role == "model":
            self.context.model()
        if signature := part.get("thoughtSignature"):
            self.check_signature(signature)
            self.prompt.thinking("", signature.replace("-", "+").replace("_", "/"))
        if "text" in part:
            self.prompt.add(role, part["text"])
            if not part.get("thought"):
                (self.context.model if role == "model" else self.context.user)(part["text"])
        elif "functionResponse" in part:
            self._read_response(camel(part["functionResponse"]))
        elif "functionCall" in part:
            self.prompt.add("call", fields(part["functionCall"]))
        elif media := camel(part.get("inlineData") or part.get("fileData")):
            self.context.media.append(media.get("mimeType", "file"))
            self.prompt.media("media", media)
        else:
            self.prompt.add("part", fields(part, "thoughtSignature"))

    def _read_response(self, answer: Json) -> None:
        response = answer.get("response", {})
        if not isinstance(response, dict):
            raise Rejection(
                "Invalid value at 'function_response.response' (type.googleapis.com/google.protobuf.Struct)"
            )
        media = [camel(part) for part in answer.get("parts", [])]
        labels = [camel(part.get("inlineData") or part.get("fileData")).get("displayName") for part in media]
        if self.checks:
            check_references(response, labels)
        self.prompt.add("result", fields(answer, "parts"))
        for part in media:
            self._read_part(part, "user")
        only = next(iter(response.values())) if len(response) == 1 else None
        self.context.result(answer["name"], only if isinstance(only, str) else compact(response), "error" in response)


def _having(field: str, parts: list[Json]) -> list[Json]:
    return [part for part in parts if field in part]


def check_references(value: Any, labels: list[Any]) -> None:
    if isinstance(value, dict) and "$ref" in value and value["$ref"] not in labels:
        raise Rejection(
            f"The referenced name `{value['$ref']}` in function_response.response does not match to a display_name "
            "in the function_response.parts."
        )
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        check_references(child, labels)


def find_cached_content(name: str, account: Account) -> Json:
    cached: Json | None = account.stored.items.get(f"cachedContents/{name.rpartition('/')[2]}")
    if cached is None or cached["expires"] <= account.now:
        raise Rejection("CachedContent not found (or permission denied)", 403)
    return cached
