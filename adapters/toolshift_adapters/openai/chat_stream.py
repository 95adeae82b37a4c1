"""Folds a Chat Completions stream into a completion."""

from collections import defaultdict
from collections.abc import Sequence

from toolshift_adapters.failures import Failure
from toolshift_adapters.jsons import Json, dumps, merged, parse_object, present, without
from toolshift_adapters.wire import Delta, Folder

REASONING_FIELDS = ("reasoning_content", "reasoning")


class ChatFolder(Folder):
    def __init__(self) -> None:
        self._completion: Json = {}
        self._finish: str | None = None
        self._fields: Json = {}
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._calls: list[tuple[Json, list[str]]] = []
        self._latest_at: dict[object, tuple[Json, list[str]]] = {}

    def feed(self, event: Json) -> Sequence[Delta]:
        if event.get("error"):
            raise Failure(event)
        if event.get("usage") or not self._completion.get("model"):
            self._completion = {**self._completion, **present(**without(event, "choices"))}
        if not event.get("choices") or event["choices"][0].get("index"):
            return ()
        choice = event["choices"][0]
        self._finish = choice.get("finish_reason") or self._finish
        delta = choice.get("delta") or {}
        for name, value in delta.items():
            self._take(name, value)
        thought = delta.get("reasoning_content") or delta.get("reasoning")
        text = delta.get("content") or delta.get("refusal")
        found = (Delta("thinking", thought), Delta("text", text))  # type: ignore[arg-type]
        return [piece for piece in found if piece.text and isinstance(piece.text, str)]

    def _take(self, name: str, value: object) -> None:
        if name == "tool_calls" and isinstance(value, list):
            for fragment in value:
                self._take_call(fragment)
        elif isinstance(value, str) and name != "role":
            self._texts[name].append(value)
        elif isinstance(value, list):
            self._fields.setdefault(name, []).extend(value)
        elif isinstance(value, dict):
            self._fields[name] = merged(self._fields.get(name, {}), value)

    def _take_call(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        current = self._latest_at.get(fragment.get("index"))
        if current is None or _starts_another(current, fragment.get("id"), function):
            named = dict(current[0]["function"]) if current else {}
            self._latest_at[fragment.get("index")] = current = ({"type": "function", "function": named}, [])
            self._calls.append(current)
        call, arguments = current
        call |= present(**without(fragment, "index", "function"))
        call["function"] |= present(name=function.get("name"))
        piece = function.get("arguments") or ""
        arguments.append(piece if isinstance(piece, str) else dumps(piece))

    def response(self) -> Json:
        if self._finish is None:
            raise self.cut_short()
        calls = [merged(call, {"function": {"arguments": "".join(pieces)}}) for call, pieces in self._calls]
        texts = {name: "".join(pieces) for name, pieces in self._texts.items()}
        message = {"role": "assistant", "content": None, **self._fields, **texts, **present(tool_calls=calls)}
        return {**self._completion, "choices": [{"index": 0, "message": message, "finish_reason": self._finish}]}


def _starts_another(current: tuple[Json, list[str]], call_id: str | None, function: Json) -> bool:
    """Some servers give every call the index 0."""
    call, arguments = current
    ids, names = (call_id, call.get("id")), (function.get("name"), call["function"].get("name"))
    if any(new and old and new != old for new, old in (ids, names)):
        return True
    piece = function.get("arguments") or ""
    piece = piece if isinstance(piece, str) else dumps(piece)
    last = next((text.rstrip() for text in reversed(arguments) if text.strip()), "")
    if not (piece.lstrip().startswith("{") and last.endswith("}")):
        return False
    # The same id with the same arguments may be an echo, which must not run twice.
    written = "".join(arguments)
    return parse_object(written) is not None and not (call_id and piece == written)
