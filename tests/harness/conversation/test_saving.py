import json

import anthropic
import httpx2
import pytest

from tests.support.rig import SYSTEM, Rig, extends
from toolshift import (
    ConfigError,
    Conversation,
    DamagedConversation,
    Fallback,
    Media,
    NewerFormat,
    ProviderTool,
    Route,
    Split,
    Store,
    Tool,
    ToolSet,
    load_tools,
)
from toolshift.testing import Use

OPUS = "anthropic:claude-opus-5"


def named(name, description=""):
    return Tool(name, description, {}, lambda: name)


@pytest.fixture
def restore(sim):
    return lambda chat, tools, **options: Conversation.from_json(
        chat.to_json(), tools, route=sim.route(OPUS), clock=sim.clock, **options
    )


def test_the_log_says_what_is_offered(start, restore):
    chat = start(ToolSet([named("a"), named("b")], hidden=[named("c")]))
    chat.send("Hello.")
    chat.tools.remove("a")
    chat.tools.add("c")
    everything = [named(name) for name in "abcd"]
    assert restore(chat, everything).tools.offered == ["b", "c"]
    assert restore(chat, ToolSet(hidden=everything)).tools.offered == ["b", "c"]


def test_what_changed_since_saving_becomes_changes_and_the_prefix_holds(sim, start, restore):
    chat = start([named("a"), named("b")], system=SYSTEM)
    chat.send(SYSTEM)
    [step] = restore(chat, [named("a", "New words.")], system="Be terse.").send("Again.").steps
    assert [(change.tool, change.kind) for change in step.changes] == [("a", "redefine"), ("b", "remove")]
    assert "Be terse." in sim.requests[-1].view.instructions[-1]
    assert extends(*reversed(sim.requests))


def test_a_withheld_permission_and_a_suspension_do_not_outlast_their_cause(sim, start, restore):
    tools = [named("a"), named("b")]
    chat = start(tools, allow=lambda tool: tool.name != "a")
    chat.tools.suspend("b", seconds=60)
    chat.send("Hello.")
    later = restore(chat, tools, allow=None)
    assert later.tools.offered == ["a"]
    sim.advance(61)
    assert later.tools.offered == ["a", "b"]


def test_a_model_string_and_the_settings_come_back_by_themselves():
    chat = Conversation(Route(OPUS, cache_ttl="1h", options={"speed": "fast"}), system="Hi.", effort="low")
    later = Conversation.from_json(chat.to_json())
    assert later.preview("Go.").body == chat.preview("Go.").body
    assert (later.id, later.to_json()) == (chat.id, chat.to_json())


def test_a_newer_registry_does_not_move_the_prefix(tmp_path, monkeypatch):
    with Rig(OPUS) as rig:
        rig.send("Hello.")
        rig.chat.tools.add("delete")
        rig.send("More.")
        (tmp_path / "overrides.toml").write_text(f'["{OPUS}"]\ninline_tools = false\n')
        monkeypatch.setenv("TOOLSHIFT_HOME", str(tmp_path))
        newer = rig.sim.route(OPUS)
        assert not newer.capabilities.profile.inline_tools
        rig.save_and_restore(newer)
        rig.send("Still there?")
        rig.check()


def test_the_same_tools_in_another_order_give_the_same_bytes():
    definitions = [{"name": name, "inputSchema": {"properties": {"z": {}, "a": {}}}} for name in ("b", "a.x", "a_x")]
    bodies = [Conversation(OPUS, load_tools(order)).preview("Go.").body for order in (definitions, definitions[::-1])]
    assert json.dumps(bodies[0]) == json.dumps(bodies[1])
    assert list(bodies[0])[-1] == "messages"


@pytest.mark.parametrize(
    "route",
    [
        lambda: Route("openai-chat:x", base_url="http://localhost:1/v1", api_key="SECRET"),
        lambda: Route("openai-chat:x", base_url="http://me:SECRET@localhost:1/v1?key=SECRET"),
        lambda: Route(OPUS, options={"extra_headers": {"x-team": "SECRET"}}),
        lambda: Route(OPUS, options={"mcp_servers": [{"authorization_token": "SECRET"}]}),
        lambda: Route(OPUS, client=anthropic.Anthropic(api_key="SECRET", base_url="http://localhost:1")),
        lambda: Fallback([Route(OPUS, transport=httpx2.MockTransport(print))]),
        lambda: lambda turn: OPUS,
    ],
    ids=["key", "address", "headers", "options", "client", "transport", "function"],
)
def test_what_cannot_be_saved_is_asked_for_rather_than_replaced(route):
    text = Conversation(route()).to_json()
    assert "SECRET" not in text
    with pytest.raises(ConfigError, match="Pass route="):
        Conversation.from_json(text).send("Hello.")


def edited(text, edit):
    saved = json.loads(text)
    edit(saved)
    return json.dumps(saved)


def drop(kind):
    return lambda saved: saved.update(events=[event for event in saved["events"] if event["type"] != kind])


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda text: text[:-40], "not complete JSON"),
        (lambda text: "", "not complete JSON"),
        (lambda text: "[]", "not written by to_json"),
        (lambda text: edited(text, lambda saved: saved.update(version=99)), "Upgrade toolshift"),
        (lambda text: edited(text, lambda saved: saved["events"].append({"type": "dance"})), "dance"),
        (lambda text: edited(text, drop("baseline")), "baseline"),
        (lambda text: edited(text, drop("result")), "no result"),
        (lambda text: text.replace("anthropic:claude-opus-5", "nowhere:model"), "route"),
    ],
)
def test_a_damaged_or_newer_conversation_is_one_clear_error(sim, start, damage, says):
    chat = start([named("a")])
    sim.queue(Use("a"))
    chat.send("Go.")
    with pytest.raises(DamagedConversation, match=says):
        Conversation.from_json(damage(chat.to_json()), [named("a")])


def test_a_saved_file_opens_after_an_editor_has_been_at_it(start):
    chat = start()
    chat.send("Café?")
    text = "\ufeff" + json.dumps(json.loads(chat.to_json()), indent=2).replace("\n", "\r\n")
    assert Conversation.from_json(text.encode()).messages == chat.messages


@pytest.mark.parametrize("where", [{}, {"base_url": "http://localhost:1", "transparent": True}])
def test_the_key_in_the_environment_stands_in_only_for_itself(monkeypatch, where):
    text = Conversation(Route(OPUS, api_key="a-tenants-key", **where)).to_json()
    with pytest.raises(ConfigError, match="Pass route="):
        Conversation.from_json(text).send("Hello.")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "a-tenants-key")
    assert Route.from_spec(json.loads(text)["events"][0]["route"]["route"]).connection.endpoint.key == "a-tenants-key"


@pytest.mark.parametrize("field", ["api-key", "accessToken", "aws_access_key", "private_key", "Cookie", "password"])
def test_a_secret_field_is_saved_neither_of_a_route_nor_of_a_providers_tool(sim, field):
    search = ProviderTool("openai", {"type": "web_search", "settings": {field: "very-secret"}})
    chat = Conversation(sim.route("openai:gpt-5.6-sol", options={"metadata": {field: "very-secret"}}), search)
    chat.send("Hello.")
    assert json.dumps(sim.requests[0].body).count("very-secret") == 2
    assert "very-secret" not in chat.to_json()


def test_tools_that_are_forgotten_on_restoring_cost_no_approved_call(sim, start):
    pay = Tool("pay", "", {}, lambda: "Paid.", confirm=True)
    chat, route = start([pay]), sim.route(OPUS)
    sim.queue(Use("pay"))
    [call] = chat.send("Pay.").pending
    forgetful = Conversation.from_json(chat.to_json(), route=route)
    forgetful.approve(call)
    with pytest.raises(ConfigError, match=r"had tools.*pass \[\]"):
        forgetful.send()
    assert Conversation.from_json(forgetful.to_json(), [pay], route=route).send().calls[0].result == "Paid."
    assert Conversation.from_json(forgetful.to_json(), [], route=route).send().calls[0].status == "refused"


@pytest.mark.parametrize("guard", ["allow", "on_call"])
def test_a_guard_that_is_forgotten_on_restoring_stops_every_send(sim, start, restore, guard):
    forgetful = restore(restore(start([named("a")], **{guard: bool}), [named("a")]), [named("a")])
    with pytest.raises(ConfigError, match=f"{guard}=None"):
        forgetful.send("Hello.")
    assert not sim.requests
    assert restore(forgetful, [named("a")], **{guard: bool}).send("Hello.").text == "OK."


@pytest.mark.parametrize("restored", [False, True])
def test_a_fault_of_ours_is_not_blamed_on_the_saved_conversation(sim, start, monkeypatch, restored):
    chat, route = start(), sim.route("anthropic:claude-opus-5")
    chat.send("Hello.")
    chat = Conversation.from_json(chat.to_json(), route=route) if restored else chat
    monkeypatch.setattr(type(route.wire), "encode", lambda *_: {}["ours"])
    with pytest.raises(KeyError, match="ours"):
        chat.send("Go on.")


@pytest.mark.parametrize("newer", [{"version": 99}, {"events": [{"type": "hologram"}]}])
def test_a_log_from_a_newer_version_is_not_called_damaged(start, newer):
    with pytest.raises(NewerFormat, match="Upgrade toolshift") as caught:
        Conversation.from_json(json.dumps(json.loads(start().to_json()) | newer))
    assert "intact" not in str(caught.value)


def test_none_for_an_optional_field_is_saved_as_its_default(sim):
    tools = [Tool("look", "", {}, print, strict=None)]
    chat = Conversation(sim.route(OPUS), tools)
    chat.send([Media("image/png", "aGk=", None, None), Media("image/png", None, "https://example.com/a.png")])
    assert Conversation.from_json(chat.to_json(), tools).messages[0].media == (
        Media("image/png", "aGk="),
        Media("image/png", url="https://example.com/a.png"),
    )


@pytest.mark.parametrize("make", [lambda: Media("image/png", b"aGk="), lambda: Split(7, {"a": (OPUS, 1)})])
def test_a_value_that_could_not_be_read_back_is_refused(make):
    with pytest.raises(ConfigError, match="a string"):
        make()


def test_json_holds_what_other_workers_have_left_for_a_running_reply(sim, tmp_path):
    with Store(tmp_path / "chats.db") as store:
        tools = [named("read")]
        with store.create("a", sim.route(OPUS), tools).hold():
            store.open("a").tools.remove("read")
            store.open("a").steer("In French.")
            copy = Conversation.from_json(store.open("a").to_json(), tools, route=sim.route(OPUS))
    copy.send("Hello.")
    assert copy.tools.offered == [] and sim.requests[-1].view.texts == ("In French.", "Hello.")


def test_json_that_is_taken_during_a_request_holds_a_removal(sim, start):
    chat, saved = start([named("read")]), []
    sim.queue(lambda _: (chat.tools.remove("read"), saved.append(chat.to_json()), "OK.")[-1])
    chat.send("Hello.")
    assert Conversation.from_json(saved[0], [named("read")]).tools.offered == []
