"""What a conversation sends when it starts from a part that others use too."""

import json
import random
import sqlite3
from unittest import mock

import anthropic
import httpx2
import pytest

from tests.support.fleets import system_prompt
from tests.support.rig import extends
from tests.support.routes import HOST_ROWS, ROWS
from tests.support.workloads import made_up_tools, text
from toolshift import Context, Conversation, Store, Tool, ToolSet, shim
from toolshift.planning import openings
from toolshift.planning.opening_table import MOST_ROWS
from toolshift.testing import Simulator, Use

OPUS = "anthropic:claude-opus-5"
COMMON, SYSTEM = made_up_tools(6, "common"), system_prompt(5_000)
EVERY_ROW = [row for row in (*ROWS, *HOST_ROWS) if not row.model.startswith("litellm:")]


def own_tool(user):
    schema = {"type": "object", "properties": {"box": {"type": "string", "enum": [f"box-of-{user}"]}}}
    return Tool(f"a_tool_of_{user}", f"Opens what belongs to {user}.", schema, lambda **_: "Open.")


def start(sim, route, user, *, tools=True, line=True, make=Conversation, **options):
    route = sim.route(route) if isinstance(route, str) else route
    system = f"{SYSTEM}\nThe user is {user}." if line else SYSTEM
    offered = ToolSet([*COMMON, *([own_tool(user)] if tools else [])], hidden=[own_tool("nobody")])
    return make(route, offered, system=system, clock=sim.clock, on_cache_break="raise", **options)


def warmed(route=OPUS, **kinds):
    sim = Simulator()
    for user in ("ann", "bob"):
        start(sim, route, user, **kinds).send("Hello.")
    return sim


@pytest.mark.parametrize("row", EVERY_ROW, ids=str)
def test_the_model_is_given_all_of_its_own_opening_and_nothing_of_another(row):
    sim = Simulator(deployments={"prod": "gpt-5.6-sol"}, lax="localhost" in row.options.get("base_url", ""))
    route = sim.route(row.model, **row.options)
    for user in ("ann", "bob"):
        start(sim, route, user).send("Hello.")
    chat = start(sim, route, "cyd")
    sim.queue(Use("a_tool_of_cyd", {"box": "box-of-cyd"}))
    reply = chat.send("Open my box.")
    assert [call.status for call in reply.calls] == ["ok"]
    assert reply.steps[0].changes == ()

    first, second = sim.requests[-2:]
    for tool in (*COMMON, own_tool("cyd")):
        assert first.view.find(tool.name).via not in ("dispatch", "delegate")
    told = "".join("".join((*first.view.instructions, *first.view.texts)).split())
    assert "".join(SYSTEM.split()) in told
    assert "Theuseriscyd." in told
    assert not any(f"of_{user}" in json.dumps(first.body) for user in ("ann", "bob", "nobody"))
    assert "The user is bob" not in json.dumps(first.body)
    assert extends(second, first)

    saved, expected = chat.to_json(), chat.preview("Go on.").body
    openings.forget_all()
    restored = Conversation.from_json(saved, [*COMMON, own_tool("cyd")], route=route, clock=sim.clock)
    assert restored.preview("Go on.").body == expected
    assert not sim.errors


@pytest.mark.parametrize(
    "model",
    [OPUS, "anthropic:claude-sonnet-5", "bedrock:us.anthropic.claude-opus-5-5", "openai:gpt-6.2-sol", "openai:gpt-5.4"],
)
def test_the_third_user_reads_the_shared_part_and_the_preview_says_so(model):
    sim = warmed(model)
    chat = start(sim, model, "cyd")
    preview = chat.preview("Hello.")
    [step] = chat.send("Hello.").steps
    assert (preview.baseline, step.baseline) == ("shared", "shared")
    assert "6 tools and" in step.why
    assert step.usage.cache_read > 0.85 * step.usage.prompt
    assert preview.cached_tokens == pytest.approx(step.usage.cache_read, rel=0.15)


@pytest.mark.parametrize("model", ["openrouter:anthropic/claude-opus-5.5", "openai-chat:gpt-5.2", "xai:grok-4.3"])
def test_a_route_that_cannot_take_late_tools_shares_a_system_prompt(model):
    sim = warmed(model, tools=False)
    [step] = start(sim, model, "cyd", tools=False).send("Hello.").steps
    assert step.usage.cache_read > 0.85 * step.usage.prompt


def test_a_server_of_ones_own_gets_the_common_tools_first():
    sim = warmed("llamacpp:granite", line=False)
    start(sim, "llamacpp:granite", "cyd", line=False).send("Hello.")
    printed = [tool["function"]["name"] for tool in sim.requests[-1].body["chat_template_kwargs"]["tools"]]
    assert printed == [*(tool.name for tool in COMMON), "a_tool_of_cyd"]


def test_naming_a_strategy_turns_sharing_off():
    sim = warmed()
    [step] = start(sim, OPUS, "cyd", strategy="native").send("Hello.").steps
    assert step.baseline == "new"
    assert "a_tool_of_cyd" in [tool["name"] for tool in sim.requests[-1].body["tools"]]


@pytest.mark.parametrize("model", ["openai:gpt-5.4", "gemini:gemini-4-hydrogen"])
@pytest.mark.parametrize("at_once", [True, False])
def test_a_users_own_tool_can_still_be_forced(model, at_once):
    sim = warmed(model)
    chat = start(sim, model, "cyd")
    if not at_once:
        assert chat.send("Hello.").steps[0].baseline == "shared"
    sim.queue(Use("a_tool_of_cyd", {"box": "box-of-cyd"}))
    assert chat.send("Open it.", tool_choice="a_tool_of_cyd").calls[0].status == "ok"


@pytest.mark.parametrize("model", [OPUS, "anthropic:claude-sonnet-5", "openai:gpt-6.2-sol", "gemini:gemini-4-hydrogen"])
@pytest.mark.parametrize("seed", range(2))
def test_tools_that_came_late_change_like_any_other(model, seed):
    sim, chance = warmed(model), random.Random(seed)
    chat, offered = start(sim, model, "cyd"), True
    for turn in range(8):
        if turn and chance.random() < 0.7:
            offered = not offered
            chat.tools.add(own_tool("cyd")) if offered else chat.tools.remove("a_tool_of_cyd")
        if turn == 5:
            chat.compact()
        sim.queue(Use("a_tool_of_cyd", {"box": "box-of-cyd"}, force=not offered))
        assert (chat.send(text(300, turn)).calls[0].status == "ok") == offered
    assert not sim.errors
    assert [it.error for it in sim.requests if it.error] == []


def test_a_compaction_after_a_change_of_tools_still_reads_the_opening():
    sim = Simulator()
    chat = start(sim, OPUS, "ann")
    chat.send(text(3_000))
    chat.tools.add(own_tool("later"))
    chat.send(text(3_000))
    chat.compact()
    preview = chat.preview("Go on.")
    [step] = chat.send("Go on.").steps
    assert step.usage.cache_read > 6_000
    assert preview.cached_tokens == pytest.approx(step.usage.cache_read, rel=0.15)
    assert (step.baseline, [reason.cause for reason in step.reasons]) == ("new", ["compaction"])


def test_a_compaction_after_a_removal_promises_no_hit():
    sim = Simulator()
    chat = start(sim, OPUS, "ann")
    chat.send(text(9_000))
    chat.tools.remove("a_tool_of_ann")
    chat.send(text(3_000))
    chat.compact()
    assert chat.preview("Go on.").cached_tokens == 0
    assert [reason.cause for reason in chat.send("Go on.").steps[0].reasons] == ["compaction"]


def test_after_a_pause_a_conversation_moves_to_the_opening_that_others_kept_warm():
    sim = Simulator()
    early = start(sim, OPUS, "ann")
    early.send("Hello.")
    for user in ("bob", "cyd", "dee"):
        sim.advance(200)
        start(sim, OPUS, user).send("Hello.")
    [step] = early.send("I am back.").steps
    assert step.baseline == "shared"
    assert step.usage.cache_read > 0.85 * step.usage.prompt


def test_a_pause_that_lost_one_conversations_cache_is_expected_to_lose_anothers():
    sim, model, baselines = Simulator(), "gemini:gemini-4-hydrogen", []
    for user in ("ann", "bob"):
        chat = Conversation(sim.route(model), made_up_tools(20, user), clock=sim.clock)
        chat.send(text(9_000, user))
        sim.advance(3_600)
        chat.tools.only(f"{user}_0", f"{user}_1", f"{user}_2", *(f"{user}_1{n}" for n in range(10)))
        baselines.append(chat.send("I am back.").steps[0].baseline)
    assert baselines == ["extend", "new"]


def test_stale_knowledge_costs_a_miss_and_nothing_else():
    sim = warmed()
    chat = start(sim, OPUS, "cyd")
    # The provider has forgotten the entry, though by this conversation's clock it is fresh.
    chat = Conversation.from_json(chat.to_json(), [*COMMON, own_tool("cyd")], route=sim.route(OPUS), clock=lambda: 0)
    sim.advance(4_000)
    [step] = chat.send("Hello.").steps
    assert (step.baseline, step.usage.cache_read, step.reasons) == ("shared", 0, ())


def test_a_fresh_child_shares_with_other_children():
    sim = Simulator()
    parent = Conversation(sim.route(OPUS), clock=sim.clock)
    children = (parent.child(fresh=True, system=f"{SYSTEM}\nYou are helper {number}.") for number in range(3))
    steps = [child.send("Hello.").steps[0] for child in children]
    assert [step.usage.cache_read > 4_000 for step in steps] == [False, False, True]


def test_keys_and_callers_learn_nothing_of_each_other():
    sim = Simulator()

    def ask(key, user):
        client = shim(anthropic.Anthropic(api_key=key, http_client=httpx2.Client(transport=sim.transport)))
        words = [{"role": "user", "content": "Hello."}]
        client.messages.create(model="claude-opus-5", max_tokens=9, system=f"{SYSTEM}\n{user}", messages=words)
        return len(sim.requests[-1].body["system"])

    assert [ask("one", "ann"), ask("two", "bob"), ask("one", "cyd")] == [1, 1, 2]


def test_the_table_is_bounded_and_a_store_gets_no_text(tmp_path):
    sim = Simulator(record=False)
    route = sim.route(OPUS)
    with Store(tmp_path / "chats.db") as store:
        for user in ("ann", "bob"):
            start(sim, route, user, make=lambda *given, user=user, **more: store.create(user, *given, **more)).send(
                "Hi."
            )
    with sqlite3.connect(tmp_path / "chats.db") as database:
        [(table,)] = database.execute("select name from sqlite_master where type = 'table' and name like '%openings'")
        rows = database.execute(f"select * from {table}").fetchall()
    assert len(rows) == 4
    assert not any(word in str(rows) for word in ("simulated-key", "Rule 1", "common_", "The user", "tool_of"))

    for number in range(MOST_ROWS + 5):
        Conversation(route, system=f"Prompt {number}.", clock=sim.clock).send("Hi.")
    assert len(openings.Openings().table(route).rows()) == MOST_ROWS


def test_conversations_that_begin_together_read_the_stores_rows_once(tmp_path):
    sim = Simulator()
    with Store(tmp_path / "chats.db") as store:
        with mock.patch.object(store.logs.openings, "read", wraps=store.logs.openings.read) as read:
            for number, pause in enumerate([0, 0.1, 0.1, 5]):
                sim.advance(pause)
                store.create(str(number), sim.route(OPUS), system=SYSTEM, clock=sim.clock).send("Hi.")
        assert read.call_count == 2


def test_damaged_rows_of_a_store_are_left_out(tmp_path):
    sim = Simulator()
    route = sim.route(OPUS)
    rows = {"a": "not JSON", "b": '[1, "AAA=", "", [], 0, null]', "c": '[1, "", "", [], 0, "soon"]', "traffic": "[]"}
    with Store(tmp_path / "chats.db") as store:
        store.logs.openings.write(route.account, rows, keep=9)
        assert store.create("one", route, COMMON, system=SYSTEM).send("Hello.").stop == "end"
    assert len(openings.Openings().table(route).rows()) == 1


def test_markers_come_back_when_conversations_begin_to_go_on():
    sim, written = Simulator(), []
    for number in range(12):
        chat = Conversation(sim.route(OPUS), clock=sim.clock, on_cache_break="raise")
        written.append(chat.send(text(3_000, number)).usage.cache_write > 0)
        if number >= 8:
            assert chat.send("Go on.").steps[0].reasons == ()
        sim.advance(200)
    assert written[:2] == [True, True]
    assert written[4:9] == [False] * 5
    assert written[-1]


def test_a_changing_line_of_the_system_prompt_is_sent_alone():
    sim = Simulator()
    route, prompts = sim.route(OPUS), [f"{SYSTEM}\nIt is 09:0{minute}.\n{SYSTEM[:900]}" for minute in range(6)]
    chat = Conversation(route, system=prompts[0], clock=sim.clock)
    for system in prompts:
        chat = Conversation.from_json(chat.to_json(), route=route, system=system, clock=sim.clock)
        chat.send(text(9_000) if system is prompts[0] else "Go on.")
    first, last = sim.requests[0], sim.requests[-1]
    assert extends(last, first)
    assert last.usage.prompt_tokens - first.usage.prompt_tokens < 600
    assert '"It is 09:04." is replaced by: "It is 09:05."' in last.view.instructions[-1]


@pytest.mark.parametrize(("model", "tools"), [("openai:gpt-6.2-sol", True), (OPUS, False)])
def test_an_opening_that_comes_again_reads_its_own_part_too(model, tools):
    sim = warmed(model, tools=tools)
    first, again = (start(sim, model, "cyd", tools=tools).send(words).usage for words in ("Hello.", "Hi."))
    assert again.cache_read > first.cache_read
    assert again.cache_write < 10


def test_a_much_smaller_prefix_is_priced_by_its_own_size():
    sim = Simulator()
    chat = Conversation(sim.route(OPUS), made_up_tools(40), clock=sim.clock)
    chat.send("Hello.")
    chat.tools.only("tool_0")
    preview = chat.preview("Go on.")
    [step] = chat.send("Go on.").steps
    assert (preview.baseline, preview.tokens) == ("new", preview.candidates[-1].tokens)
    assert sum(reason.tokens for reason in step.reasons) <= step.usage.prompt


def test_a_long_instruction_after_a_result_is_billed_once():
    def load_rules(context: Context):
        """Load the rules."""
        context.instruct(text(3_000))

    sim = Simulator()
    sim.queue(Use("load_rules"), Use("common_0"))
    chat = Conversation(sim.route("openai:gpt-6.2-sol"), [load_rules, *COMMON], clock=sim.clock)
    _, told, following = (step.usage for step in chat.send("Go.").steps)
    assert told.cache_write > 3_000
    assert following.cache_read >= told.prompt - 3


def test_an_opening_that_no_other_conversation_has_is_not_called_shared():
    sim = Simulator()
    Conversation(sim.route(OPUS), system=SYSTEM, clock=sim.clock).send("Hello.")
    chat = Conversation(sim.route(OPUS), made_up_tools(40), clock=sim.clock)
    chat.send("Hello.")
    chat.tools.only("tool_0", "tool_1", "tool_2", "tool_3")
    assert chat.send("Go on.").steps[0].baseline == "new"
