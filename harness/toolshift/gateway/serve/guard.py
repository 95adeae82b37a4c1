"""Who may use the server: no web page, and with a token set, only those who hold it."""

import hmac
from collections.abc import Mapping
from urllib.parse import urlsplit

from toolshift.gateway.incoming import Refused
from toolshift.gateway.serve.config import TOKEN_VARIABLE, is_loopback

TOKEN_HEADER = "toolshift-token"
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


def refuse_browsers(headers: Mapping[str, str], *, has_token: bool) -> None:
    # Any request from a page is refused. The server has no page of its own, so every origin is another site.
    if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        raise Refused(403, "This server answers no request from a web page. Call it from your backend.")
    # The host is checked against DNS rebinding, where a page's GET has no origin but carries the page's host name.
    if not has_token and not is_loopback(_hostname(headers.get("host", ""))):
        raise Refused(
            403, f"This server answers only as localhost or 127.0.0.1. For another name, set {TOKEN_VARIABLE}."
        )


def admitted(headers: Mapping[str, str], token: str | None) -> dict[str, str]:
    """Checks the server's token, and returns the headers without it, so that it is never forwarded."""
    if token is None:
        return {name: value for name, value in headers.items() if name != TOKEN_HEADER}
    holders = [name for name in (TOKEN_HEADER, *KEY_HEADERS) if _is_token(headers.get(name, ""), token)]
    if not holders:
        raise Refused(401, f"This server needs its token. Send it as the API key, or in the {TOKEN_HEADER} header.")
    return {name: value for name, value in headers.items() if name not in (TOKEN_HEADER, *holders)}


def _is_token(value: str, token: str) -> bool:
    return hmac.compare_digest(value.rpartition(" ")[2].encode(), token.encode())


def _hostname(host: str) -> str:
    try:
        return "" if "@" in host else urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""
