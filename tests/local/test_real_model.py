"""The promises on a real model and a real prefix cache. Every token count here is the server's own."""

from dataclasses import dataclass, field
from itertools import pairwise

import pytest
from pydantic import BaseModel

from tests.local.llama import MODEL_ALIAS, meeting_notes
from toolshift import Conversation, Media, Reply, RequestRejected, Route, Tool

CHANGES = ("add", "remove", "restore", "redefine")
ADDS_BY = {"openai-chat": "dispatch", "llamacpp": "template"}
ONE_PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
DELETE = "Delete the file draft.txt."


@dataclass
class Desk:
    """Tools that record each run."""

    ran: list = field(default_factory=list)

    def tool(self, name, description, result, **properties):
        def handler(**arguments):
            self.ran.append((name, arguments))
            return result

        return Tool(name, description, {"type": "object", "properties": properties, "required": [*properties]}, handler)

    def first_tools(self):
        return [
            self.tool("delete_file", "Delete a file.", "Deleted.", path={"type": "string"}),
            self.tool("send_email", "Send an email.", "Sent.", to={"type": "string"}, body={"type": "string"}),
        ]

    def weather(self, **more):
        return self.tool("get_weather", "Get the weather in a city.", "21 degrees", city={"type": "string"}, **more)


@dataclass
class Played:
    replies: dict[str, Reply] = field(default_factory=dict)
    ran: dict[str, list] = field(default_factory=dict)
    events: list = field(default_factory=list)

    def reused(self, change):
        """The share of the previous request's prompt that the first request after a change read from the cache."""
        before, after = next((self.replies[a], self.replies[b]) for a, b in pairwise(self.replies) if b == change)
        return share_reused(before, after)


def share_reused(before, after):
    previous = before.steps[-1].usage
    return after.steps[0].usage.cache_read / (previous.input + previous.cache_read)


def route(url, provider="openai-chat"):
    base_url = url if provider == "anthropic" else f"{url}/v1"
    settings = {"options": {"temperature": 0}, "overrides": {"dispatch": True}, "max_retries": 0}
    return Route(f"{provider}:{MODEL_ALIAS}", base_url=base_url, **settings)


def play(route, **options):
    desk, played = Desk(), Played()
    chat = Conversation(route, desk.first_tools(), parallel_calls=False, max_steps=1, **options)

    def record(turn, reply):
        played.replies[turn], played.ran[turn], desk.ran = reply, desk.ran, []

    record("opening", chat.send(f"{meeting_notes(24)}\nKeep these notes in mind, and reply OK.", max_tokens=2))
    chat.tools.add(desk.weather())
    played.events = list(chat.stream("What is the weather in Lisbon?", max_steps=2))
    record("add", played.events[-1].reply)
    chat.tools.remove("delete_file")
    record("remove", chat.send(DELETE))
    chat.tools.add("delete_file")
    record("restore", chat.send(DELETE))
    chat.tools.add(desk.weather(unit={"enum": ["celsius", "fahrenheit"]}))
    record("redefine", chat.send("What is the weather in Oslo, in fahrenheit?"))
    return played


class Forecast(BaseModel):
    degrees: int


def ask_for_a_typed_forecast(route):
    """The tools that ran, and the reply."""
    desk = Desk()
    chat = Conversation(route, [desk.weather()], max_tokens=48, max_steps=4, on_cache_break="raise")
    reply = chat.send("What is the weather in Lisbon?", output=Forecast)
    return desk.ran, reply


@pytest.fixture(scope="module", params=ADDS_BY)
def ours(request, llama):
    played = play(route(llama, request.param), max_tokens=48, on_cache_break="raise")
    assert played.replies["add"].steps[0].changes[0].strategy == ADDS_BY[request.param]
    return played


@pytest.fixture(scope="module")
def resent(llama):
    return play(route(llama), max_tokens=1, strategy="resend", on_cache_break="allow")


def test_the_model_calls_a_tool_that_was_added_late_and_uses_its_result(ours):
    assert ours.ran["add"] == [("get_weather", {"city": "Lisbon"})]
    assert "21" in ours.replies["add"].text


def test_a_streamed_turn_gives_the_real_call_its_result_and_the_text(ours):
    kinds = [event.type for event in ours.events]
    assert list(dict.fromkeys(kinds)) == ["tools_changed", "arguments", "step", "call", "result", "text", "done"]
    assert ours.events[kinds.index("call")].call.name == "get_weather"
    assert "".join(event.text for event in ours.events if event.type == "text") == ours.replies["add"].text


def test_a_removed_tool_never_runs_though_the_model_calls_it(ours):
    assert [(call.name, call.status) for call in ours.replies["remove"].calls] == [("delete_file", "refused")]
    assert ours.ran["remove"] == []


def test_a_restored_tool_runs_again(ours):
    assert ours.ran["restore"] == [("delete_file", {"path": "draft.txt"})]


def test_a_redefined_tool_is_called_by_its_new_schema(ours):
    assert ours.ran["redefine"] == [("get_weather", {"city": "Oslo", "unit": "fahrenheit"})]


@pytest.mark.parametrize("change", CHANGES)
def test_the_server_reuses_the_previous_prompt_after_a_change(ours, change):
    assert [made.kind for made in ours.replies[change].steps[0].changes] == [change]
    assert ours.reused(change) >= 0.95


@pytest.mark.parametrize("change", CHANGES)
def test_resending_the_tools_loses_most_of_the_prompt(resent, change):
    assert resent.reused(change) < 0.4


@pytest.mark.parametrize(("provider", "strategy"), [("llamacpp", "auto"), ("openai-chat", "resend")])
def test_a_late_tool_is_called_though_the_grammar_cannot_hold_its_schema_as_written(llama, provider, strategy):
    desk = Desk()
    settings = {"strategy": strategy, "on_cache_break": "allow", "max_tokens": 48, "max_steps": 1}
    chat = Conversation(route(llama, provider), desk.first_tools(), **settings)
    chat.send("Hello.", max_tokens=2)
    point = {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "integer"}]}
    window = {"type": "string", "pattern": "^[a-z]"}
    chat.tools.add(desk.tool("click", "Click a point in a window.", "Clicked.", point=point, window=window))
    chat.send("Click the point [3, 4] in the window main.")
    assert desk.ran == [("click", {"point": [3, 4], "window": "main"})]


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_the_other_wire_formats_work_on_an_unknown_host(llama, provider):
    desk = Desk()
    chat = Conversation(route(llama, provider), desk.first_tools(), max_tokens=40, max_steps=1, on_cache_break="raise")
    opening = chat.send("Hello.", max_tokens=2)
    chat.tools.add(desk.weather())
    called = chat.send("What is the weather in Lisbon?")
    chat.tools.remove("send_email")
    answered = chat.send(max_tokens=1)

    assert desk.ran == [("get_weather", {"city": "Lisbon"})]
    assert [change.strategy for step in chat.steps for change in step.changes] == ["dispatch", "notice"]
    assert min(share_reused(opening, called), share_reused(called, answered)) >= 0.95


def test_tools_run_beside_an_output_type(llama):
    ran, reply = ask_for_a_typed_forecast(route(llama, "llamacpp"))

    assert (ran, reply.output) == ([("get_weather", {"city": "Lisbon"})], Forecast(degrees=21))


@pytest.mark.parametrize("by_address", [False, True])
def test_an_image_that_the_server_cannot_take_does_not_leave_the_conversation_stuck(llama, by_address):
    image = Media("image/png", url=f"{llama}/missing.png") if by_address else Media("image/png", ONE_PIXEL)
    chat = Conversation(route(llama, "llamacpp"), max_tokens=2)

    with pytest.raises(RequestRejected):
        chat.send(["What is in this picture?", image])
    assert chat.send("Say OK.").text
