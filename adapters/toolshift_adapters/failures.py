"""Turns what an SDK raised, or an error inside a 200, into a typed error."""

import re
from typing import Any

from toolshift_adapters.errors import (
    AuthenticationFailed,
    ContextOverflow,
    ProviderError,
    ProviderUnavailable,
    RateLimited,
    RequestRejected,
)
from toolshift_adapters.secrets import without_echoes

_OVERFLOW = re.compile(
    r"prompt is too long|context[_ ](length|window|size)|input token count .* exceeds|input is too long", re.IGNORECASE
)
_ATTACHMENT = re.compile(
    r"image|\bpdf|document\b|media.?type|mime.?type|base64|download|\bfile|\bvision|multi.?modal|text.only"
    r"|only (supports? )?text|content.* must be a string",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid")
# Gemini answers 403 for an explicit cache that has expired.
_CACHE_GONE = "CachedContent not found"
_LONGEST_DETAIL = 2_000

# An error inside a stream has a name but no HTTP status of its own.
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "invalid_request": 400,
    "invalid_prompt": 400,
    "context_length_exceeded": 400,
    "bio_policy": 400,
    "misalignment_policy_violation": 400,
    "authentication_error": 401,
    "authentication": 401,
    "permission_error": 403,
    "permission_denied": 403,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "quota_exceeded": 429,
}

_ADVICE: dict[type[ProviderError], str] = {
    AuthenticationFailed: "Check the key, and that it has access to this model.",
    RateLimited: "Wait, then call send() again.",
    ProviderUnavailable: "Call send() again, or switch to another route.",
    ContextOverflow: "Send less, call compact(), or switch to a model with a larger window.",
    RequestRejected: "Check the model's name, the route's options and the message.",
}


class Failure(Exception):
    """A failed request as a wire describes it, before it is typed."""

    def __init__(self, body: Any, status: int | None = None) -> None:
        super().__init__()
        self.body = body
        self.status = status


def error_fields(body: Any) -> dict[str, Any]:
    """The object that holds `message` and `code`, out of any provider's error body."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and "error" in body:
        body = body["error"]
    return body if isinstance(body, dict) else {"message": str(body)}


def provider_error(failure: Failure, route: str, secrets: tuple[str, ...] = ()) -> ProviderError:
    """The typed error, with its cause set, and without the keys in `secrets`."""
    body = without_echoes(failure.body, {"keys": list(secrets)}, is_error=True)
    fields = error_fields(body)
    status = failure.status if failure.status not in (None, 200) else _status_in(fields)
    detail = str(fields.get("message") or fields)
    for secret in secrets:
        detail = detail.replace(secret, "[key]")
    detail = detail[:_LONGEST_DETAIL].strip()
    kind = _kind(status, str(fields))
    outcome = f"answered {status}" if status else "gave no complete answer"
    message = f"{route} {outcome}: {detail.rstrip('.')}. {_ADVICE[kind]}"
    error = kind(message, route=route, status=status, detail=detail, body=body)
    if isinstance(error, RequestRejected) and kind is not ContextOverflow:
        error.about_attachment = _ATTACHMENT.search(f"{fields.get('code')} {detail}") is not None
    # The SDK's exception would print a key that the provider quoted.
    error.__cause__ = failure.__cause__ if body == failure.body else None
    return error


def _status_in(fields: dict[str, Any]) -> int | None:
    code = fields.get("code")
    if isinstance(code, int):
        return code
    return _STATUS_BY_NAME.get(str(code)) or _STATUS_BY_NAME.get(str(fields.get("type")))


def _kind(status: int | None, text: str) -> type[ProviderError]:
    if status is None or status in (408, 409) or status >= 500:
        return ProviderUnavailable
    if status == 429:
        return RateLimited
    if (status in (401, 402, 403) and _CACHE_GONE not in text) or _BAD_KEY.search(text):
        return AuthenticationFailed
    return ContextOverflow if status == 413 or _OVERFLOW.search(text) else RequestRejected
