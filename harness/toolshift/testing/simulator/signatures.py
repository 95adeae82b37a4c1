"""Signatures that carry what they vouch for, so that any simulator in any process can check them."""

import base64

from .prompt import digest

MARK = "simulated"


def sign(*claims: str) -> str:
    text = "|".join([MARK, *claims])
    return base64.b64encode(f"{text}|{digest(text)}".encode()).decode()


def decoded(signature: str) -> str:
    """The text behind either base64 alphabet, or nothing if there is none."""
    try:
        return base64.urlsafe_b64decode(signature + "==").decode()
    except ValueError:
        return ""


def claims_of(signature: str) -> list[str] | None:
    """What `sign` was given, an empty list if the signature was damaged, or `None` if no simulator made it."""
    text, _, check = decoded(signature).rpartition("|")
    if not text.startswith(MARK):
        return None
    return text.split("|")[1:] if check == digest(text) else []
