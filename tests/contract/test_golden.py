"""A stored conversation must render to these very bytes. Changing one costs every stored conversation its cache.

`golden/conversation.json` is format version 1, and is never rewritten. For a deliberate change of rendering, run
with `REWRITE_GOLDEN=1` and put it in the changelog.
"""

import json
import os
import re
from pathlib import Path

import pytest

from toolshift import Conversation, Media, Route, Tool, ToolSet
from toolshift.testing import Simulator, Turn, Use

GOLDEN = Path(__file__).parent / "golden"
MODELS = [
    "anthropic:claude-opus-5-6",
    "bedrock:anthropic.claude-opus-5",
    "anthropic:claude-sonnet-5",
    "openai:gpt-5.6-sol",
    "openai:gpt-5.4",
    "openai-chat:gpt-5.2",
    "gemini:gemini-4-hydrogen",
    "gemini-generate:gemini-3.8-flash",
]


def tool(name, parameter):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}}
    return Tool(name, f"Does {name}.", schema, lambda **_: "Done.")


def write_conversation():
    """Every route answers once; then the tools change, and every route hears of it."""
    sim = Simulator()
    tools = ToolSet([tool("read", "path"), tool("web.search", "query"), tool("edit", "path")])
    chat = Conversation(MODELS[0], tools, system="You review code.", id="golden", on_cache_break="allow")
    for model in MODELS:
        chat.switch(sim.route(model))
        chat.send("Hello.")
    chat.tools.add(tool("lint", "path"), tool("read", "file"))
    chat.tools.remove("web.search", "edit")
    chat.instruct("Do not edit.")
    for model in MODELS:
        chat.switch(sim.route(model))
        sim.queue(Turn("Checking.", Use("lint", {"path": "a.py"}), thinking="Hmm."), "Clean.")
        chat.send("Lint it.")
    return json.dumps(json.loads(chat.to_json()), indent=1) + "\n"


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_conversation_renders_to_the_same_bytes(model):
    tools = [tool("read", "file"), tool("web.search", "query"), tool("edit", "path"), tool("lint", "path")]
    chat = Conversation.from_json((GOLDEN / "conversation.json").read_text(), tools, route=Route(model))
    chat.tools.add("web.search")
    preview = chat.preview(["Go on.", Media("image/png", "aGk=")])
    assert [(change.tool, change.kind) for change in preview.changes] == [("web.search", "restore")]
    assert preview.changes[0].strategy != "resend"

    lines = (f"{name}: {json.dumps(item)}" for name, value in preview.body.items() for item in listed(value))
    rendered = "\n".join([json.dumps(preview.headers), *lines, ""])
    path = GOLDEN / f"{re.sub('[:.]', '-', model)}.txt"
    if os.environ.get("REWRITE_GOLDEN"):
        path.write_text(rendered)
    assert rendered == path.read_text()


def listed(value):
    return value if isinstance(value, list) else [value]


def test_a_conversation_saved_today_holds_every_field_of_the_stored_one():
    stored, today = json.loads((GOLDEN / "conversation.json").read_text()), json.loads(write_conversation())
    assert [event["type"] for event in today["events"]] == [event["type"] for event in stored["events"]]
    assert all(old.keys() <= new.keys() for old, new in zip(stored["events"], today["events"], strict=True))
