"""Whatever we are given to parse, only our own errors come out. `FUZZ_EXAMPLES=5000` digs deeper."""

import json
from contextlib import suppress
from functools import cache

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mutations import EXAMPLES, damaged
from tests.support.routes import WIRES
from toolshift import Conversation, InvalidTool, Media, ProviderError, Route, Tool, ToolSet, ToolshiftError, load_tools
from toolshift.testing import Simulator, Turn, Use
from toolshift.tools.json_files import read_json

pytestmark = pytest.mark.filterwarnings("ignore::toolshift.ToolshiftWarning")

SCHEMA = {
    "type": "object",
    "$defs": {"item": {"type": "object", "properties": {"n": {"type": ["integer", "null"], "minimum": 0}}}},
    "properties": {
        "items": {"type": "array", "items": {"$ref": "#/$defs/item"}},
        "odd name": {"oneOf": [{"const": "a"}, {"type": "string", "pattern": "^b"}]},
    },
    "anyOf": [{"required": ["items"]}, {"properties": {"x": {"enum": [1, 2]}}}],
    "required": ["items"],
}
LISTING = {
    "tools": [
        {"name": "a.b", "description": "One.", "inputSchema": SCHEMA, "strict": True},
        {"type": "function", "function": {"name": "c", "parameters": {"type": "OBJECT", "nullable": True}}},
    ]
}
TOOLS = ToolSet([Tool("read", "", SCHEMA, lambda **_: "Read.")], hidden=[Tool("late", "", {}, confirm=True)])
TURN = Turn("Reading.", Use("read", {"items": [{"n": 1}]}), Use("read", {"items": []}), thinking="Hmm.")


@settings(max_examples=EXAMPLES * 3)
@given(damaged(LISTING))
def test_tool_definitions(listing):
    with suppress(InvalidTool):
        tools = load_tools(listing)
        for model in WIRES:
            Conversation(model, tools).preview("Go.")


ASIDES = st.sampled_from(["", " ", "\r\n", '// a "b, ]\n', '/* }, " */'])


@settings(max_examples=EXAMPLES)
@given(texts=st.lists(st.text('/*",]}\\\n é'), min_size=1, max_size=3), times=st.integers(1, 700), aside=ASIDES)
def test_comments_and_trailing_commas_never_change_what_a_file_says(tmp_path_factory, texts, times, aside):
    path = tmp_path_factory.getbasetemp() / "asides.json"
    items = "".join(f"{json.dumps(text)},{aside}" for text in texts * times)
    path.write_text(f'{aside}{{"a": [{items}],{aside}}}{aside}', encoding="utf-8")
    assert read_json(path, 10**6) == {"a": texts * times}


@cache
def saved(model):
    sim = Simulator()
    chat = Conversation(sim.route(model), TOOLS, system="Be kind.", effort="low")
    sim.queue(TURN, "Read.", Use("late"))
    chat.send(["Go.", Media("image/png", "aGk=")])
    chat.tools.add("late")
    chat.instruct("Be brief.")
    chat.send("More.")
    chat.switch(model)
    return json.loads(chat.to_json())


@pytest.mark.parametrize("model", WIRES)
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_saved_conversations(model, data):
    text = json.dumps(data.draw(damaged(saved(model))))
    with suppress(ToolshiftError):
        chat = Conversation.from_json(text, TOOLS)
        for call in chat.pending:
            chat.deny(call.id)
        assert Conversation.from_json(chat.to_json(), TOOLS).messages == chat.messages
        chat.preview("Go on.")
        chat.preview("Go on.", route=WIRES[WIRES.index(model) - 1])


@cache
def answer(model, streamed):
    """The simulator's own answer: a response, or the events of a stream."""
    sim, bodies = Simulator(), []

    def keep(request):
        bodies.append(sim.transport.handle_request(request).read().decode())
        return httpx2.Response(400)

    sim.queue(TURN)
    chat = Conversation(Route(model, transport=httpx2.MockTransport(keep), max_retries=0), TOOLS)
    with suppress(ToolshiftError):
        list(chat.stream("Go.")) if streamed else chat.send("Go.")
    if not streamed:
        return json.loads(bodies[0])
    return [json.loads(line[5:]) for line in bodies[0].splitlines() if line.startswith("data: {")]


@cache
def replaying(model):
    responses = []
    return Route(model, transport=httpx2.MockTransport(lambda _: responses.pop()), max_retries=0), responses


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("streamed", [False, True])
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_responses_and_streams(model, streamed, data):
    body = data.draw(damaged(answer(model, streamed)))
    name = "event: message_start\n" if "claude" in model else ""
    text = "".join(f"{name}data: {json.dumps(event)}\n\n" for event in body) if streamed else json.dumps(body)
    route, responses = replaying(model)
    kind = "text/event-stream" if streamed else "application/json"
    responses[:] = [httpx2.Response(200, text=text, headers={"content-type": kind})]
    chat = Conversation(route, TOOLS, max_steps=1)
    with suppress(ProviderError):
        [event.to_json() for event in chat.stream("Go.")] if streamed else chat.send("Go.")

    # Whatever came back, the conversation can be saved, opened and continued.
    restored = Conversation.from_json(chat.to_json(), TOOLS, route=route)
    assert restored.preview("Go on.").body == chat.preview("Go on.").body
