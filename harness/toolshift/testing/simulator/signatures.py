"""Simulated thinking signatures. Each holds its own claims, so that a simulator in any process can check it."""

import base64

from .prompt import digest

MARK = "simulated"


def sign(*claims: str) -> str:
    text = "|".join([MARK, *claims])
    return base64.b64encode(f"{text}|{digest(text)}".encode()).decode()


def decoded(signature: str) -> str:
    """Decodes either base64 alphabet. It returns an empty string if the signature is not encoded text."""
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
