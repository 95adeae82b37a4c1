"""Words and figures for a terminal."""

import re
from decimal import Decimal

from toolshift_adapters.errors import AuthenticationFailed, ContextOverflow, ProviderError, QuotaExhausted

# Control characters other than tab and line feed, and the characters that reorder or break a line.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Writes as escapes the characters that a terminal would act on, so that untrusted text stays text."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return escape_controls(" ".join(text.split()))


def dollars(cost: Decimal | None) -> str:
    if cost is None:
        return "no price"
    return f"${cost:,.{4 if 0 < cost < Decimal('0.01') else 3 if cost < 10 else 2}f}"


def error_text(error: Exception) -> str:
    """The error's message, with advice for a person in place of a provider error's advice for a program."""
    if (
        not isinstance(error, ProviderError)
        or not error.detail
        or isinstance(error, AuthenticationFailed | QuotaExhausted)
    ):
        return str(error)
    if isinstance(error, ContextOverflow):
        advice = "Use fewer tools, or a model with a larger window."
    elif error.transient:
        advice = "Try again." if error.status else "Check the address and the network, then try again."
    else:
        advice = "Check the model's name and the address."
    outcome = f"answered {error.status}" if error.status else "gave no complete answer"
    return f"{error.route} {outcome}: {error.detail.rstrip('.')}. {advice}"
