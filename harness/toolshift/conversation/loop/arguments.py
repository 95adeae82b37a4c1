"""Turns the pieces of a call, as a provider streams them, into pieces of the real tool's arguments."""

import json
import re

from toolshift_adapters.decoding import read_call
from toolshift_adapters.jsons import dumps, parse_object, well_formed
from toolshift_adapters.lowering.calls import is_own_call, real_call
from toolshift_adapters.lowering.notices import DISPATCHER
from toolshift_adapters.lowering.tool_table import ToolTable

_OPENING = re.compile(r'\s*\{\s*"name"\s*:\s*"([^"\\]+)"\s*,\s*"arguments"\s*:\s*(?:(?=\{)|("))')
_WHOLE_CHARACTERS = re.compile(r'(?:[^"\\]++|\\[^u]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....)*+')
# A call that cannot be followed within this many characters is shown only when it is whole.
_MOST_HELD = 2_000


class StreamedArguments:
    """Of one call. The dispatcher's wrapping is taken off, and calls to toolshift's own tools show nothing."""

    def __init__(self, table: ToolTable) -> None:
        self.name = ""
        """The real tool's, once that is known."""
        self._table, self._held = table, ""
        self._wrapping = ""
        """What will end the dispatcher's `arguments`: the brace of the call around it, or a string's quote."""

    def add(self, wire_name: str, piece: str) -> str:
        if len(self._held) > _MOST_HELD:
            return ""
        self._held += piece
        if not self.name and not self._open(wire_name, is_first=self._held == piece):
            return ""
        text, end = self._held, len(self._held)
        if self._wrapping == "}" and text.rstrip().endswith("}"):
            end = text.rindex("}")
        elif self._wrapping == '"' and (whole := _WHOLE_CHARACTERS.match(text)):
            try:
                shown, self._held = json.loads(f'"{whole[0]}"', strict=False), text[whole.end() :]
            except ValueError:
                return ""
            return well_formed(str(shown))
        self._held = text[end:]
        return text[:end]

    def _open(self, wire_name: str, *, is_first: bool) -> bool:
        table, held, wrapping = self._table, self._held, ""
        if wire_name != DISPATCHER or DISPATCHER not in table.own_tools:
            call = real_call(table, read_call("", wire_name, {}))
        elif is_first and parse_object(held):
            call = real_call(table, read_call("", wire_name, held))
            held = dumps(call.arguments)
        elif opening := _OPENING.match(held):
            call = real_call(table, read_call("", wire_name, {"name": opening[1]}))
            held, wrapping = held[opening.end() :], opening[2] or "}"
        else:
            return False
        if not call.fault and not is_own_call(table, call) and call.name in table.rows:
            self.name, self._held, self._wrapping = call.name, held, wrapping
        return bool(self.name)
