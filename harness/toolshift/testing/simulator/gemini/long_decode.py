"""From Gemini 4, one response holds a limited number of tokens. A continuation token asks for the next ones."""

from dataclasses import replace
from typing import NamedTuple

from ..answer import Answer, Emitted, tokens_of
from ..prompt import CHARS_PER_TOKEN, Segment, digest
from ..wire import Json

MOST_TOKENS, MOST_TOKENS_STREAMED = 32_768, 65_536


class Unfinished(NamedTuple):
    """What a continuation token stands for."""

    rest: Answer
    prompt: list[Segment]
    steps: list[Json]


def split(answer: Answer, room: int) -> tuple[Answer, Answer | None]:
    """What fits in one request, and the rest. Thinking and text break anywhere, and a call stays whole."""
    if answer.output_tokens <= room:
        return answer, None
    rest = replace(answer, id=digest(answer.id), thinking=None)
    first = replace(answer, parts=[], stop="continuation", continuation=rest.id)
    if answer.thinking and len(answer.thinking) > (fits := room * CHARS_PER_TOKEN):
        return replace(first, thinking=answer.thinking[:fits]), replace(rest, thinking=answer.thinking[fits:])
    left: list[Emitted] = list(answer.parts)
    while left and (spare := room - first.output_tokens) > 0:
        part = left[0]
        if isinstance(part, str) and tokens_of(part) > spare:
            first.parts.append(part[: spare * CHARS_PER_TOKEN])
            left[0] = part[spare * CHARS_PER_TOKEN :]
        elif tokens_of(part) <= spare or not first.output_tokens:
            first.parts.append(left.pop(0))
        else:
            break
    return (first, replace(rest, parts=left)) if left else (answer, None)
