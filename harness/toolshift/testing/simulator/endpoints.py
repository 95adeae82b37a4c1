"""Recognises the wire API and the platform from a request's address and headers."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

from .hosts import host_at
from .wire import Request

BEDROCK = re.compile(r"/model/(.+)/(invoke|invoke-with-response-stream|count-tokens)$")
VERTEX_CLAUDE = re.compile(r"/publishers/anthropic/models/(.+):(rawPredict|streamRawPredict)$")
MESSAGES = re.compile(r"/messages(/count_tokens)?$")
OPENAI = re.compile(r"(?:/deployments/([^/]+))?/(chat/completions|responses|responses/input_tokens)$")
GENERATE = re.compile(r"/models/([^/]+):(generateContent|streamGenerateContent|countTokens)$")
KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key", "authorization")


def recognise(method: str, url: str, headers: dict[str, str]) -> Request | None:
    address = urlsplit(url)
    path, host = unquote(address.path).rstrip("/"), address.hostname or ""
    request = Request("messages", "anthropic", method, path, headers)
    keys = [headers.get(name, "").removeprefix("Bearer").strip() for name in KEY_HEADERS]
    request.key = next(filter(None, keys + parse_qs(address.query).get("key", [])), None)
    known = _claude(request, host) or _openai(request, host) or _gemini(request, host)
    request.platform = host_at(host, path) or request.platform
    return request if known and (method == "POST" or request.action == "cached_contents") else None


def _claude(request: Request, host: str) -> bool:
    if match := BEDROCK.search(request.path):
        request.platform, request.model, request.stream = "bedrock", match[1], match[2].endswith("stream")
        counting = match[2] == "count-tokens"
    elif match := VERTEX_CLAUDE.search(request.path):
        counting = match[1] == "count-tokens"
        request.platform, request.model = "vertex", "" if counting else match[1]
    elif match := MESSAGES.search(request.path):
        counting = bool(match[1])
        if "bedrock-mantle" in host:
            request.platform = "bedrock-mantle"
        elif "api-key" in request.headers or "azure" in host or request.path.startswith("/anthropic/"):
            request.platform = "foundry"
    else:
        return False
    request.action = "count" if counting else "create"
    return True


def _openai(request: Request, host: str) -> bool:
    match = OPENAI.search(request.path)
    if not match:
        return False
    azure = "azure" in host or "api-key" in request.headers or request.path.startswith("/openai/")
    request.api = "chat" if match[2] == "chat/completions" else "responses"
    request.platform, request.model = "azure" if azure else "openai", match[1] or ""
    request.action = "count" if match[2].endswith("input_tokens") else "create"
    return True


def _gemini(request: Request, host: str) -> bool:
    vertex = "aiplatform" in host or any(mark in request.path for mark in ("/projects/", "/publishers/", "/v1beta1/"))
    request.api, request.platform = "generate", "vertex" if vertex else "gemini"
    if match := GENERATE.search(request.path):
        request.model, request.stream = match[1], match[2] == "streamGenerateContent"
        request.action = "count" if match[2] == "countTokens" else "create"
    elif "/cachedContents" in request.path:
        request.action = "cached_contents"
    elif request.path.endswith("/interactions"):
        request.api = "interactions"
    else:
        return False
    return True
