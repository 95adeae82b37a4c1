"""Tells a provider's or the network's failure from a fault in this process, among all that an SDK call may raise."""

import json
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from toolshift_adapters.errors import MissingKey
from toolshift_adapters.failures import Failure
from toolshift_adapters.secrets import redact
from toolshift_capabilities import ToolshiftError

# The SDKs share no base class, and let their HTTP libraries' errors through in mid-stream.
_NETWORK_PACKAGES = frozenset(
    {"anthropic", "openai", "google", "litellm", "botocore"}
    | {"httpx", "httpx2", "httpcore", "httpcore2", "h11", "h2", "anyio", "aiohttp", "urllib3"}
)
# A socket failed, or a body is not the JSON that it should be.
_NETWORK_TYPES = (OSError, json.JSONDecodeError, UnicodeDecodeError)
# The cloud SDKs look for credentials only when the first request is sent, so these errors come late.
_NO_CREDENTIALS = re.compile(
    r"\w*Credentials?Error|ProfileNotFound|TokenRetrievalError"
    r"|\w+: (Could not resolve (AWS credentials|API token|project_id|authentication)|No project_id was given)"
)


@contextmanager
def as_failure(secrets: Mapping[str, Any], keys: tuple[str, ...] = ()) -> Iterator[None]:
    """Raises `Failure` for a request that failed. Any other error passes as it is, unless it shows a credential.

    `secrets` are those in the request's body, and `keys` those that it is sent with.
    """
    try:
        yield
    except (Failure, ToolshiftError):
        raise
    except Exception as error:
        # The Anthropic and OpenAI SDKs call whatever their transport raises a connection error.
        is_wrapper = type(error).__name__ == "APIConnectionError" and isinstance(error.__cause__, Exception)
        origin = error.__cause__ if is_wrapper and error.__cause__ else error
        hidden = {**secrets, "keys": list(keys)}
        if _NO_CREDENTIALS.match(_summary(origin)):
            why = redact(str(origin), hidden, is_error=True).rstrip(".")
            raise MissingKey(f"Cannot send without credentials: {why}. Sign in, or pass api_key= to Route.") from None
        if not is_remote(origin):
            raise _without_keys(origin, hidden) from _safe_cause(origin, hidden)
        status = getattr(error, "status_code", None) or getattr(error, "code", None)
        body = getattr(error, "body", None) or getattr(error, "details", None) or _described(error)
        safe = redact(body, secrets, is_error=True) if secrets else body
        # The SDK's exception is dropped if the provider quoted a secret, since a traceback would print it.
        raise Failure(safe, status if isinstance(status, int) else None) from (error if safe == body else None)


def is_remote(error: BaseException) -> bool:
    """Whether the error is an SDK's, an HTTP library's or the network's."""
    packages = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    return isinstance(error, _NETWORK_TYPES) or not packages.isdisjoint(_NETWORK_PACKAGES)


def _without_keys(error: BaseException, secrets: Mapping[str, Any]) -> BaseException:
    summary = _summary(error)
    safe = redact(summary, secrets, is_error=True)
    return error if safe == summary else RuntimeError(safe).with_traceback(error.__traceback__)


def _safe_cause(error: BaseException, secrets: Mapping[str, Any]) -> BaseException | None:
    printed = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
    return error.__cause__ if redact(printed, secrets, is_error=True) == printed else None


def _summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _described(error: Exception) -> str:
    cause = error.__cause__
    # An HTTP library quotes a header that it refuses, and that header may be the key.
    safe = cause is not None and "header" not in str(cause).lower()
    return f"{str(error).rstrip('.') or type(error).__name__}{f' ({cause})' if safe and str(cause) else ''}"
