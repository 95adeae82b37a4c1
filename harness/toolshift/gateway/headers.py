"""The headers of a reply: the provider's own, and ours on what was done and whether the prefix held."""

import re
from collections.abc import Iterable, Sequence

import httpx2

from toolshift.gateway.incoming import Refused
from toolshift.planning import verdict
from toolshift.planning.attempt import Attempt
from toolshift_capabilities import ToolshiftError

OF_ONE_HOP = frozenset({"connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade", "content-length"})
_NOT_RELAYED = OF_ONE_HOP | {"proxy-authenticate", "content-encoding"}
_LONGEST_VALUE = 1_000


def relayed(response: httpx2.Response) -> list[tuple[str, str]]:
    """The provider's headers, for a body that has been decoded and may have changed."""
    return [(name, value) for name, value in response.headers.multi_items() if name not in _NOT_RELAYED]


def of_verdict(error: ToolshiftError) -> list[tuple[str, str]]:
    """An SDK would otherwise send a request again, and pay again, for an error that we would only repeat."""
    return [] if isinstance(error, Refused) and error.transient else [("x-should-retry", "false")]


def retry_after(failure: Exception) -> list[tuple[str, str]]:
    """How long a route's provider asked to be left alone. Each SDK's exception holds the response."""
    theirs = getattr(getattr(failure.__cause__, "response", None), "headers", None) or {}
    return [(name, theirs[name]) for name in ("retry-after", "retry-after-ms") if name in theirs]


def account(
    attempts: Sequence[Attempt], *, is_new: bool, brought: int, ignored: Iterable[str]
) -> list[tuple[str, str]]:
    """`brought` counts the turns of the history that the log did not hold."""
    causes = [reason.cause for attempt in attempts for reason in attempt.reasons if not verdict.is_kept([reason])]
    strategies = sorted({change.strategy for attempt in attempts for change in attempt.changes})
    if brought:
        causes = ["history", *(cause for cause in causes if cause != "model_switch")]
    fields = {
        "toolshift-route": attempts[-1].route.model,
        "toolshift-strategy": ", ".join(() if is_new else strategies) or "none",
        "toolshift-prefix": "new" if is_new else "lost" if causes else "held",
        "toolshift-reason": ", ".join(dict.fromkeys(causes)),
        "toolshift-ignored": ", ".join(sorted(ignored)),
    }
    # Names of models and fields are the caller's text.
    return [(name, re.sub(r"[^ -~]", "?", value[:_LONGEST_VALUE]).strip()) for name, value in fields.items() if value]
