"""Tool names and call ids that every provider takes."""

import hashlib
import re
from base64 import b32encode
from collections.abc import Container
from itertools import count

_LEGAL = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def legal_name(name: str, limit: int, taken: Container[str] = (), *, first_version: int = 1) -> str:
    """The name with illegal characters as `_`; if that is taken, `name_v2`, `name_v3` and so on."""
    if first_version == 1 and len(name) <= limit and name not in taken and _LEGAL.fullmatch(name):
        return name
    # Names in other scripts go through Punycode, since they would otherwise all become rows of underscores.
    stem = _ILLEGAL.sub("_", name if name.isascii() else name[:128].encode("punycode").decode().replace("-", "_"))
    if not re.match(r"[A-Za-z_]", stem):
        stem = f"_{stem}"
    suffixes = ("" if version == 1 else f"_v{version}" for version in count(first_version))
    spellings = (_shortened(stem, name, limit - len(suffix)) + suffix for suffix in suffixes)
    return next(spelling for spelling in spellings if spelling not in taken)


def is_legal_id(call_id: str, limit: int) -> bool:
    return 0 < len(call_id) <= limit and not _ILLEGAL.search(call_id)


def legal_id(call_id: str, limit: int) -> str:
    return call_id if is_legal_id(call_id, limit) else hashed_id(call_id, limit)


def hashed_id(seed: str, limit: int) -> str:
    return f"call_{_digest(seed)}"[: min(limit, 29)]


def alphanumeric_id(call_id: str, length: int) -> str:
    """The id as exactly `length` letters or digits."""
    if len(call_id) == length and call_id.isascii() and call_id.isalnum():
        return call_id
    return b32encode(hashlib.shake_128(call_id.encode()).digest(length)).decode()[:length]


def _shortened(stem: str, name: str, limit: int) -> str:
    return stem if len(stem) <= limit else f"{stem[: limit - 9]}_{_digest(name)[:8]}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
