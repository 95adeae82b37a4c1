"""What the gateway makes of a route's error: whose fault it is, and how the client's own API would put it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from toolshift_adapters.errors import (
    AuthenticationFailed,
    ContextOverflow,
    ProviderError,
    QuotaExhausted,
    RateLimited,
    RequestRejected,
)
from toolshift_adapters.failures import error_fields
from toolshift_adapters.inbound.codec import ErrorForm, ErrorKind, InboundCodec
from toolshift_adapters.inbound.wires import RequestContext

# Providers quote the field or beta that they reject, or begin their message with it.
_NAMED = re.compile(r"""['"`]([\w.-]+)['"`]|^([\w.]+):""")
_NAMED_TOOL = re.compile(r"""(?:name|tool|function) ['"`]([\w.:-]+)['"`]|: ([\w.:-]+)$""")
_DUPLICATE = re.compile(r"duplicate|already (been )?(declared|defined|exists)|must be unique", re.IGNORECASE)
_ABOUT_LIMIT = re.compile(r"max_?(completion|output|new)?_?tokens|output tokens|(in|for) the completion", re.IGNORECASE)
_TOO_LARGE = re.compile(
    r"too large|(cannot|not) be greater|less than or equal|exceed|(valid|supported) range|maximum context length",
    re.IGNORECASE,
)


class ClientError(NamedTuple):
    status: int
    message: str
    code: str | None = None


def is_clients_fault(error: ProviderError, context: RequestContext) -> bool:
    """Whether the error names one of the client's betas, or one of its fields that the gateway never changes."""
    if not isinstance(error, RequestRejected):
        return False
    codec, inbound = context.codec, context.inbound
    betas = {
        beta.strip() for value in codec.beta_headers(context.headers, inbound).values() for beta in value.split(",")
    }
    fields = inbound.body.keys() - {path.partition(".")[0] for path in codec.translated_paths}
    named = {(quoted or leading).partition(".")[0] for quoted, leading in _NAMED.findall(error.detail)}
    return not named.isdisjoint(betas | fields)


def declared_twice(error: ProviderError, wire_names: Iterable[str]) -> set[str]:
    """The tools that the provider says it was given twice. It may call a namespace's member by its short name."""
    if not isinstance(error, RequestRejected) or not _DUPLICATE.search(error.detail):
        return set()
    named = {name for found in _NAMED_TOOL.findall(error.detail) for name in found if name}
    names = set(wire_names)
    return names & named or {name for name in names if name.rpartition("__")[2] in named}


def blames_token_limit(error: ProviderError) -> bool:
    """Whether the limit on the reply is more than the route can write, or has room for after this prompt."""
    is_rejection = isinstance(error, RequestRejected)
    return is_rejection and bool(_ABOUT_LIMIT.search(error.detail) and _TOO_LARGE.search(error.detail))


def for_client(error: ProviderError, codec: InboundCodec) -> ClientError:
    """The error with the status, code and opening words that the client's API has for its kind."""
    kind = _kind_of(error)
    form = codec.errors[kind] if kind else _plain_form(error)
    quoted = f"{error.route} {'said' if error.status else 'failed'}: {error.detail}"
    return ClientError(form.status, f"{form.words} {quoted}".lstrip(), form.code)


def _kind_of(error: ProviderError) -> ErrorKind | None:
    match error:
        case ContextOverflow():
            return "overflow"
        case QuotaExhausted():
            return "quota"
        case RateLimited():
            return "rate_limit"
        case AuthenticationFailed():
            return None if error.status == 403 else "bad_key"
        case RequestRejected():
            is_unknown = error.status == 404 or error_fields(error.body).get("code") == "model_not_found"
            return "no_model" if is_unknown and "model" in error.detail.lower() and not error.about_attachment else None
    return "overloaded" if error.status in (503, 529) else None


def _plain_form(error: ProviderError) -> ErrorForm:
    """The status follows our reading, since some servers answer 500 to a request that can never succeed."""
    code = error_fields(error.body).get("code")
    status = error.status or 0
    if isinstance(error, RequestRejected):
        status = status if status in (404, 413) and not error.about_attachment else 400
    elif not 400 <= status < 600:
        status = 502
    return ErrorForm(status, code if isinstance(code, str) else None)
