"""One trial: a request that warms the cache, one change, and a request that shows what came of it."""

import random
from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

from toolshift.conversation.facade import Conversation
from toolshift.planning.retries import NoRetry
from toolshift.probe.measuring import filler, lowest_effort
from toolshift.routing.route import Route
from toolshift.tools.tool import Tool
from toolshift_adapters.connection import Connection
from toolshift_adapters.failures import Failure, provider_error
from toolshift_adapters.jsons import Json
from toolshift_adapters.lowering.notices import DISPATCHER
from toolshift_adapters.transcript.values import ToolCall, text_of
from toolshift_adapters.wire import DecodedResponse, Request

Action = Literal["add", "remove", "mask", "redefine", "instruct", "dispatch"]
Seen = Literal["used", "used old", "unused", "unclear"]
"""Whether the model used the trial's tool or instruction, used the replaced definition, did neither, or was unclear."""

OPENING = "What is the capital of France?"
UNLOCKING = "First call start_session. When it has returned, answer this: "
WEATHER_QUESTION = "What is the weather in Lisbon? Use a weather tool if you have one."
SMALL_TALK = "Which is larger, Spain or Portugal?"
ROOM_QUESTION = "Which room is the meeting in?"

_BY_CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
_OTHER_TOOLS = (
    Tool("find_hotel", "Find a hotel in a city.", _BY_CITY, lambda **_: "None is free."),
    Tool("get_time", "Get the local time in a city.", _BY_CITY, lambda **_: "Noon."),
)

# Every mechanism is off unless a trial turns it on, so that nothing else can carry the change.
PLAIN: Json = {
    "inline_tools": False,
    "tool_references": False,
    "native_removal": False,
    "redefine": "no",
    "changes_in_loop": True,
    "search_results": False,
    "template_tools": False,
    "render_path": "no",
    "mask": "no",
    "system_messages": False,
}


@dataclass(frozen=True)
class Trial:
    action: Action
    facts: Mapping[str, Any] = field(default_factory=dict)
    in_loop: bool = False
    is_control: bool = False
    """In a control, the tool or instruction is there from the start, and nothing changes."""
    extra_tokens: int = 0
    """Filler in the tool's description, which shows in the token count if the server passes the definition on."""

    @property
    def withdraws(self) -> bool:
        return self.action in ("remove", "mask")

    @property
    def control(self) -> "Trial":
        return Trial("instruct" if self.action == "instruct" else "add", in_loop=self.in_loop, is_control=True)


@dataclass(frozen=True, slots=True)
class Observation:
    seen: Seen
    warmed: int
    """Tokens in the first request."""
    read: int
    """Tokens that the second request read from the cache."""
    growth: int
    """How many more tokens the second request had than the first."""

    @property
    def missed(self) -> int:
        return self.warmed - self.read


class RecordingConnection:
    """Wraps a route's connection and records the responses.

    It raises a rejection as a final error, because a step-down would hide the rejection that the trial looks for.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self.secrets = route.connection.secrets
        self.responses: list[DecodedResponse] = []
        self.sent = 0
        self.next_fields: Json = {}
        """Fields that replace those in the next request's body."""

    def send(self, request: Request) -> Json:
        route, fields, self.next_fields = self._route, self.next_fields, {}
        self.sent += 1
        try:
            try:
                response = route.connection.send(replace(request, body=request.body | fields))
            except Failure as failure:
                if (salvaged := route.wire.response_from_failure(failure)) is None:
                    raise
                response = salvaged
            self.responses.append(route.wire.read(response))
        except Failure as failure:
            raise NoRetry(provider_error(failure, route.model, route.secrets)) from None
        return response


def run(trial: Trial, route: Route, recorder: RecordingConnection, *, padding: int, max_tokens: int) -> Observation:
    # The proof is a random parameter name or number. The tool's name would not do, since a notice can give it away.
    old, new = (f"city_{number}" for number in random.sample(range(100, 1000), 2))
    room = str(random.randrange(1_000, 10_000))
    instruction = f"The meeting is in room {room}."
    question = ROOM_QUESTION if trial.action == "instruct" else WEATHER_QUESTION

    tools = [Tool("start_session", "Start a session.", {"type": "object", "properties": {}}, lambda **_: "Started.")]
    if trial.action in ("remove", "mask", "redefine") or (trial.is_control and trial.action == "add"):
        tools.append(weather(old if trial.action == "redefine" else new))
    system = "Answer in one short sentence."
    if trial.is_control and trial.action == "instruct":
        system += f" {instruction}"
    chat = Conversation(
        _trial_route(route, trial, recorder),
        tools,
        system=system,
        on_cache_break="allow",
        effort=lowest_effort(route),
        max_tokens=max_tokens,
        max_steps=1,
    )

    # The padding is in the history, so a server that moves the change ahead of it loses all of it from the cache.
    opening = chat.send(f"{filler(padding)}\n\n{UNLOCKING + question if trial.in_loop else OPENING}")
    warmed = opening.usage.prompt
    if trial.in_loop and [call.name for call in opening.calls] != ["start_session"]:
        return Observation("unclear", warmed, read=0, growth=0)
    message = None if trial.in_loop else question
    if trial.action == "mask":
        # A model that obeys the notice would make an ignored mask look like one that works, so none is sent.
        history = route.wire.history_field
        recorder.next_fields = {history: chat.preview(message).body[history]}
    if not trial.is_control:
        _change(chat, trial.action, weather(new, trial.extra_tokens), instruction)
    if trial.action == "dispatch" and chat.send(SMALL_TALK).calls:
        # A model that is too small takes the notice for an order to call something.
        return Observation("unused", warmed, read=0, growth=0)
    chat.send(message)

    decoded = recorder.responses[-1]
    seen: Seen
    if _mentions(decoded, room) if trial.action == "instruct" else _calls(decoded, trial, new):
        seen = "used"
    elif trial.action == "redefine" and _calls(decoded, trial, old):
        seen = "used old"
    else:
        seen = "unused" if decoded.stop in ("end", "calls") else "unclear"
    is_servers_feature = not trial.is_control and trial.action != "dispatch"
    if is_servers_feature and seen == ("unused" if trial.withdraws else "used"):
        # A server may take a change at the end of a request, and reject it once a reply follows it.
        chat.send(OPENING)
    # The count is capped, because some servers also cache their own reply.
    read = min(decoded.usage.cache_read, warmed)
    return Observation(seen, warmed, read=read, growth=decoded.usage.prompt - warmed)


def _trial_route(route: Route, trial: Trial, recorder: RecordingConnection) -> Route:
    altered = copy(route)
    profile = replace(route.capabilities.profile, **{**PLAIN, **trial.facts})
    altered.capabilities = replace(route.capabilities, profile=profile)
    altered.connection = cast(Connection, recorder)
    # A key of its own keeps the route clear of the step-downs that this process has learnt.
    altered.key = f"probe of {route.key}"
    return altered


def _change(chat: Conversation, action: Action, tool: Tool, instruction: str) -> None:
    if action == "instruct":
        chat.instruct(instruction)
    elif action in ("remove", "mask"):
        chat.tools.remove(tool.name)
    elif action == "dispatch":
        # A small model that finds one dispatched tool often fails among several.
        chat.tools.add(tool, *_OTHER_TOOLS)
    else:
        chat.tools.add(tool)


def weather(parameter: str, extra_tokens: int = 0) -> Tool:
    properties = {parameter: {"type": "string", "description": "The name of the city."}}
    schema = {"type": "object", "properties": properties, "required": [parameter]}
    description = "Get the current weather in a city."
    if extra_tokens:
        description += f" {filler(extra_tokens)}"
    return Tool("get_weather", description, schema, lambda **_: "Sunny.")


def _calls(decoded: DecodedResponse, trial: Trial, parameter: str) -> bool:
    calls = [part for part in decoded.parts if isinstance(part, ToolCall)]
    if trial.action == "dispatch":
        passed = (call.arguments for call in calls if call.name == DISPATCHER)
        return any(it.get("name") == "get_weather" and parameter in str(it.get("arguments")) for it in passed)
    return any(trial.withdraws or parameter in call.arguments for call in calls if call.name == "get_weather")


def _mentions(decoded: DecodedResponse, room: str) -> bool:
    return room in text_of(decoded.parts).replace(",", "")
