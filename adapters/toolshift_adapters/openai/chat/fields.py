"""Joins the fragments of a streamed Chat message, in time that is linear in their size."""

from typing import Any

from toolshift_adapters.jsons import Json

# These arrive in pieces. Any other string, such as a role, a channel or an id, is repeated whole.
_PIECEWISE = frozenset(
    {"content", "refusal", "text", "summary", "transcript", "data", "arguments"}
    | {"reasoning", "reasoning_content", "reasoning_text", "thinking"}
)
_BLOCK_TEXTS = ("text", "summary", "thinking")


class StreamedObject:
    """An object that arrives in fragments."""

    def __init__(self) -> None:
        self._values: Json = {}

    def add(self, fragment: Json) -> None:
        values = self._values
        for name, value in fragment.items():
            held = values.get(name)
            if isinstance(value, dict):
                values[name] = held = held if isinstance(held, StreamedObject) else StreamedObject()
                held.add(value)
            elif isinstance(value, list) or (isinstance(value, str) and name in _PIECEWISE):
                values[name] = held = held if isinstance(held, _StreamedSequence) else _StreamedSequence()
                held.add(value)
            elif value not in (None, "") or name not in values:
                values[name] = value

    def is_continued_by(self, block: Json) -> bool:
        """Whether the next block of a list is more of this one. A signature closes a block of thinking."""
        held = self._values
        same = all(held.get(name) == block[name] for name in ("type", "index") if name in block)
        other_id = held.get("id") and block.get("id") and held["id"] != block["id"]
        has_text = any(name in held for name in _BLOCK_TEXTS)
        brings_text = "signature" in block or any(name in block for name in _BLOCK_TEXTS)
        return same and has_text and brings_text and not other_id and not held.get("signature")

    def whole(self) -> Json:
        return {name: _whole(value) for name, value in self._values.items()}


class _StreamedSequence:
    """A string or a list that arrives in pieces. Mistral sends one `content` as lists first, and then as strings."""

    def __init__(self) -> None:
        self._texts: list[str] = []
        self._blocks: list[Any] | None = None

    def add(self, piece: str | list[Any]) -> None:
        if isinstance(piece, str):
            self._texts.append(piece)
            return
        self._blocks = self._blocks or []
        self._extend(self._blocks, piece)

    def _extend(self, blocks: list[Any], more: list[Any]) -> None:
        text, self._texts = "".join(self._texts), []
        for block in [{"type": "text", "text": text}, *more] if text else more:
            if not isinstance(block, dict):
                blocks.append(block)
                continue
            if not (blocks and isinstance(blocks[-1], StreamedObject) and blocks[-1].is_continued_by(block)):
                blocks.append(StreamedObject())
            blocks[-1].add(block)

    def whole(self) -> str | list[Any]:
        if self._blocks is None:
            return "".join(self._texts)
        self._extend(self._blocks, [])
        return [_whole(block) for block in self._blocks]


def _whole(value: Any) -> Any:
    return value.whole() if isinstance(value, StreamedObject | _StreamedSequence) else value
