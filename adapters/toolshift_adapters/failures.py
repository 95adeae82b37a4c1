"""Turns what an SDK raised, or an error inside a 200, into a typed error."""

import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from toolshift_adapters import error_signs as signs
from toolshift_adapters.errors import (
    AuthenticationFailed,
    ContextOverflow,
    ProviderError,
    ProviderUnavailable,
    QuotaExhausted,
    RateLimited,
    RequestRejected,
)
from toolshift_adapters.secrets import redact

_LONGEST_DETAIL = 2_000
_MOST_CAUSES = 32
_CODE_FIELDS = ("code", "status_code", "reason", "type", "status")
_CAUSE_FIELDS = ("error", "errors", "innererror", "metadata", "raw", "details", "violations")

_ADVICE: dict[type[ProviderError], str] = {
    AuthenticationFailed: "Check the key, and that it has access to this model.",
    RateLimited: "Wait, then try again.",
    QuotaExhausted: "Add credit or raise the account's limit, or switch to another route.",
    ProviderUnavailable: "Try again, or switch to another route.",
    ContextOverflow: "Send less, call compact(), or switch to a model with a larger window.",
    RequestRejected: "Check the model's name, the route's options and the message.",
}
_ATTACHMENT_ADVICE = "Check the image or PDF, and that this model takes such files."
_OVER_RATE_ADVICE = "Waiting will not help. Call compact(), raise the account's limit, or switch to another route."


class Failure(Exception):
    """A failed request, with the provider's error body or a description.

    `provider_error` makes a public error of it.
    """

    def __init__(self, body: Any, status: int | None = None) -> None:
        super().__init__()
        self.body = body
        self.status = status
        self.in_stream = False
        """The provider had begun to answer."""


def error_fields(body: Any) -> dict[str, Any]:
    """The object that holds `message` and `code`, out of any provider's error body."""
    if isinstance(body, list) and body:
        body = body[0]
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    return body if isinstance(body, dict) else {"message": str(body)}


def provider_error(failure: Failure, route: str, secrets: tuple[str, ...] = ()) -> ProviderError:
    """The typed error, with its cause set, and without the keys in `secrets`."""
    body = redact(failure.body, {"keys": list(secrets)}, is_error=True)
    causes = list(islice(_causes(body), _MOST_CAUSES))
    codes = [str(it[name]).lower().replace("-", "_") for it in reversed(causes) for name in _CODE_FIELDS if name in it]
    status = failure.status if failure.status not in (None, 200) else _status_in(codes)
    detail = _detail(causes) or str(error_fields(body))
    for secret in secrets:
        detail = detail.replace(secret, "[key]")
    detail = detail[:_LONGEST_DETAIL].strip()
    subjects = (f"{name}: {it[name]!s:.200}" for it in causes for name in ("param", "quotaId") if it.get(name))
    kind, about_attachment = _classify(status, set(codes), "\n".join([detail, *subjects]))
    outcome = f"answered {status}" if status else "gave no complete answer"
    is_over_rate = kind is RateLimited and signs.OVER_RATE.search(detail)
    advice = _ADVICE[kind]
    if about_attachment:
        advice = _ATTACHMENT_ADVICE
    elif is_over_rate:
        advice = _OVER_RATE_ADVICE
    message = f"{route} {outcome}: {detail.rstrip('.')}. {advice}"
    error = kind(message, route=route, status=status, detail=detail, body=body)
    if is_over_rate:
        error.too_large = True
    if kind is ProviderUnavailable and (failure.status or 0) >= 500:
        error.is_unexplained = not (failure.in_stream or signs.BUSY.search(detail))
    if isinstance(error, RequestRejected):
        error.about_attachment = about_attachment
    # The SDK's exception is dropped if the provider quoted a key, since a traceback would print it.
    error.__cause__ = failure.__cause__ if body == failure.body else None
    return error


def _causes(value: Any) -> Iterator[dict[str, Any]]:
    """Each object in an error, outermost first. A gateway nests its upstream's error, often as JSON in a string."""
    if isinstance(value, list):
        for item in value:
            yield from _causes(item)
    elif isinstance(value, str):
        quoted = _quoted_object(value)
        if not (quoted and value.lstrip().startswith(("{", "["))):
            yield {"message": value}
        yield from _causes(quoted)
    elif isinstance(value, dict):
        yield value
        yield from _causes(_quoted_object(value.get("message")))
        for name in _CAUSE_FIELDS:
            yield from _causes(value.get(name))


def _quoted_object(text: object) -> dict[str, Any] | None:
    if isinstance(text, str) and "{" in text:
        with suppress(ValueError, RecursionError):
            found: dict[str, Any] = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
            return found if found.keys() & {"error", "message"} else None
    return None


def _detail(causes: list[dict[str, Any]]) -> str:
    """The messages of the causes, each once."""
    detail = ""
    for message in (str(it["message"]).strip() for it in causes if it.get("message")):
        if message not in detail:
            detail = f"{detail.rstrip('.')}: {message}" if detail else message
    return detail


def _status_in(codes: list[str]) -> int | None:
    numbers = (int(code) for code in codes if len(code) == 3 and code.isdecimal() and code[0] in "45")
    return next(numbers, None) or next(filter(None, map(signs.STATUS_BY_CODE.get, codes)), None)


def _classify(status: int | None, codes: set[str], text: str) -> tuple[type[ProviderError], bool]:
    """The kind of error, and whether it blames an attachment. A specific code or phrase outranks the status."""
    if status == 402 or codes & signs.QUOTA_CODES.keys() or signs.QUOTA.search(text):
        return QuotaExhausted, False
    if status == 429 or codes & signs.RATE_CODES.keys():
        return RateLimited, False
    no_access = status in (401, 403) and not signs.NOT_THE_KEY.search(text)
    if no_access or codes & signs.KEY_CODES.keys() or signs.BAD_KEY.search(text):
        return AuthenticationFailed, False
    if codes & signs.ATTACHMENT_CODES.keys() or signs.TEXT_ONLY.search(text) or signs.BAD_ATTACHMENT.search(text):
        return RequestRejected, True
    if codes & signs.OVERFLOW_CODES.keys() or signs.OVERFLOW.search(text):
        return ContextOverflow, False
    if signs.BAD_REQUEST.search(text):
        return RequestRejected, False
    if status is None or status in (408, 409) or status >= 500:
        return ProviderUnavailable, False
    other_subject = codes & signs.NO_SUCH_MODEL_CODES.keys() or signs.OTHER_SUBJECT.search(text)
    if status != 404 and not other_subject and signs.ATTACHMENT.search(text):
        return RequestRejected, True
    return ContextOverflow if status == 413 else RequestRejected, False
