"""The events of a streamed reply."""

from dataclasses import dataclass
from typing import Literal

from pydantic_core import to_jsonable_python

from toolshift.conversation.state.reply import Reply
from toolshift.messages import Call
from toolshift_adapters.jsons import Json, dumps
from toolshift_adapters.transcript.steps import Change


@dataclass(slots=True)
class StreamEvent:
    """`restart` means: discard the text and thinking of the request under way."""

    type: Literal["text", "thinking", "call", "result", "tools_changed", "restart", "done"]
    text: str = ""
    call: Call | None = None
    changes: tuple[Change, ...] = ()
    reply: Reply | None = None

    def to_dict(self) -> Json:
        fields = {name: value for name in self.__slots__ if (value := getattr(self, name))}
        plain: Json = to_jsonable_python(fields)
        if self.reply:
            plain["reply"] |= to_jsonable_python({"usage": self.reply.usage, "cost": self.reply.cost})
        return plain

    def to_json(self) -> str:
        return dumps(self.to_dict())
