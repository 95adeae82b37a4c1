"""Cache diagnostics: where a prompt first differs from that of an earlier response."""

from .prompt import Prompt
from .wire import ParsedRequest


def remember(parsed: ParsedRequest, response_id: str) -> None:
    parsed.account.fingerprints.keep(response_id, _fingerprint(parsed.prompt, len(parsed.prompt)))


def first_change(parsed: ParsedRequest, response_id: str) -> str | None:
    """The name of the section that changed, "" if the prompt extends the earlier one, or None if that is unknown."""
    if response_id not in parsed.account.fingerprints.items:
        return None
    length, earlier = parsed.account.fingerprints.items[response_id]
    now = _fingerprint(parsed.prompt, length)[1]
    return next((name for name in earlier if earlier[name] != now[name]), "")


def _fingerprint(prompt: Prompt, length: int) -> tuple[int, dict[str, int]]:
    ends = {**prompt.sections, "history": length}
    return length, {name: hash(tuple(prompt.segments[:end])) for name, end in ends.items()}
