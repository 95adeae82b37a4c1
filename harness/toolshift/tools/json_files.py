"""JSON files as people save them: in any Unicode encoding, with comments and trailing commas."""

import json
import re
from pathlib import Path
from typing import Any

from toolshift_capabilities import ConfigError

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
# Group 1 of each pattern matches a long run of text to keep, which saves a callback for each string.
_COMMENT = re.compile(rf'((?:{_STRING}|[^"/]++){{1,999}})|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)')
_TRAILING_COMMA = re.compile(rf'((?:{_STRING}|[^",]++|,(?!\s*+[\]}}])){{1,999}})|,')
_MOST_VALUES = 4_000_000


def read_json(path: Path, limit: int) -> Any:
    """The `ConfigError` that it raises leaves it to the caller to name the file."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except (OSError, ValueError) as error:
        fault = getattr(error, "strerror", None) or error
        raise ConfigError(f"Cannot read the file: {fault}. Check the path.") from None
    if len(content) > limit or sum(map(content.count, b",{[")) > _MOST_VALUES:
        raise ConfigError(f"The file is over {limit:,} bytes, or holds over {_MOST_VALUES:,} values. Split it up.")
    try:
        return json.loads(_plain(content.decode(json.detect_encoding(content))), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise ConfigError(f"It is not JSON: {error.msg} at {where}. {_advice(error)}.") from None
    except UnicodeDecodeError:
        raise ConfigError("It is not Unicode text. Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise ConfigError("It nests too deeply, or holds a number that is too long. Check the file.") from None


def _plain(text: str) -> str:
    """Replaces comments and trailing commas with spaces, so that errors keep their line and column."""
    for leniency in (_COMMENT, _TRAILING_COMMA):
        text = leniency.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if found[key] != value:
            raise ConfigError(f"{key!r:.80} is given twice, with different values. Keep one.")
    return found


def _advice(error: json.JSONDecodeError) -> str:
    if not error.doc.lstrip().startswith(("{", "[")):
        return "The file must hold one object or list, with no fence or other text around it"
    return "Write each backslash twice" if "escape" in error.msg else "Check its quotes, commas and brackets"
