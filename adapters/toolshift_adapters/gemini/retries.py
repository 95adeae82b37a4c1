"""Makes the Google SDK's retries wait as long as the server asks, which its request layer does not."""

from contextlib import suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

from google.genai.errors import APIError

from toolshift_adapters.failures import error_fields

# We do not retry after a longer wait than this, since the application or a fallback route can do better.
LONGEST_WAIT = 60


def obey_retry_after(retrying: Any) -> None:
    """Changes one of the SDK's tenacity objects in place."""
    backoff, should_stop = retrying.wait, retrying.stop
    retrying.wait = lambda state: _requested_wait(state.outcome.exception()) or backoff(state)
    retrying.stop = lambda state: should_stop(state) or _requested_wait(state.outcome.exception()) > LONGEST_WAIT


def _requested_wait(error: BaseException) -> float:
    """Seconds, from `Retry-After` or a `RetryInfo` in the body, or 0."""
    if not isinstance(error, APIError):
        return 0
    details = error_fields(error.details).get("details")
    delays = (it.get("retryDelay") for it in details if isinstance(it, dict)) if isinstance(details, list) else ()
    asked = str(getattr(error.response, "headers", {}).get("retry-after") or next(filter(None, delays), ""))
    with suppress(ValueError):
        return max(0, float(asked.removesuffix("s")))
    with suppress(ValueError, OverflowError):
        return max(0, parsedate_to_datetime(asked).timestamp() - time())
    return 0
