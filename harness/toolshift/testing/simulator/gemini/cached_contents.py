"""Gemini's explicit caches."""

from dataclasses import replace

from ..prompt import compact, digest
from ..wire import Account, Json, Rejection, Request
from .generate import GenerateRequest, camel, find_cached_content

HELD = ("contents", "systemInstruction", "tools", "toolConfig")


def manage_cache(request: Request, account: Account) -> Json:
    if request.method == "GET" and request.path.endswith("/cachedContents"):
        return {}
    body = camel(request.body)
    cached = _create(request, body, account) if request.method == "POST" else find_cached_content(request.path, account)
    if request.method == "DELETE":
        cached["expires"] = 0
        return {}
    if request.method != "GET":
        cached["expires"] = account.now + float(body.get("ttl", "3600s").removesuffix("s"))
    return {"name": cached["name"], "model": cached["model"], "usageMetadata": {"totalTokenCount": cached["tokens"]}}


def _create(request: Request, body: Json, account: Account) -> Json:
    held = {name: body[name] for name in HELD if name in body}
    parsed = GenerateRequest(replace(request, body=held), account)
    tokens, minimum = parsed.prompt.tokens, parsed.model.cache_minimum
    if parsed.model.generation >= 4:
        raise Rejection(f"models/{parsed.model.id} is not supported for createCachedContent.", 404)
    if tokens < minimum:
        raise Rejection(f"Cached content is too small. total_token_count={tokens}, min_total_token_count={minimum}")
    name = f"cachedContents/{digest(compact([held, len(account.stored.items)]))}"
    cached = {"name": name, "model": request.model, "tokens": tokens, "body": held}
    account.stored.keep(name, cached)
    return cached
