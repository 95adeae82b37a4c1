"""The shim says what it has saved, and warns when it cannot help."""

import json
import re
import warnings

import httpx2
import pytest

from tests.harness.gateway.apps import SYSTEM, Chat, Messages
from tests.harness.gateway.raw import CHAT, HELLO, MESSAGES, RESPONSES, Caller, user
from tests.harness.gateway.serving import Server, serve
from tests.harness.gateway.test_framework_cases import cases
from tests.support.fleets import bill
from tests.support.shared import needs_shared
from toolshift import CacheBreakWarning, Savings, Store, Usage, shim_http, shim_savings
from toolshift.gateway import headers, memory, monitor
from toolshift.planning import openings
from toolshift.report import summarise
from toolshift.testing import Simulator, Use


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch):
    monkeypatch.setattr(monitor, "SHARED", monitor.Monitor())
    monkeypatch.setattr(memory, "SHARED", memory.Memory())


@pytest.fixture
def warned():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [str(it.message) for it in caught if it.category is CacheBreakWarning]


def add_tools(app):
    app.model = ROUTES[type(app)].partition(":")[2]
    app.extra = {"cache_control": {"type": "ephemeral"}} if isinstance(app, Messages) else {}
    for number in range(4):
        app.tools = {f"tool_{number}": "path", **app.tools}
        app.say(f"Turn {number}.")
    usages = (
        Usage(it.usage.input, it.usage.cache_read, it.usage.cache_write, it.usage.output) for it in app.sim.requests
    )
    return sum(map(app.sim.route(ROUTES[type(app)]).cost, usages))


ROUTES = {Messages: "anthropic:claude-opus-5", Chat: "openai-chat:gpt-5.2"}


@pytest.mark.parametrize("kind", ROUTES)
def test_the_running_saving_is_near_the_true_one_without_a_store(kind, warned):
    direct = kind()
    direct.client = direct.connect()
    without, paid = add_tools(direct), add_tools(kind())
    savings = shim_savings()
    assert (savings.requests, savings.cost, savings.prefixes_lost, warned()) == (4, paid, 0, [])
    assert float(savings.saved) == pytest.approx(float(without - paid), rel=0.1)


def test_it_agrees_with_the_report(tmp_path):
    with Store(tmp_path / "shim.db") as store:
        paid = add_tools(Chat(store=store))
        assert float(shim_savings().saved) == pytest.approx(summarise(store).shim.saved)
    assert shim_savings().cost == paid


def test_a_request_that_gets_no_help_is_counted_and_its_cause_is_logged(caplog):
    headers._log_once.cache_clear()
    shim_http(httpx2.Client(transport=Simulator().transport)).post(CHAT, json=HELLO[CHAT] | {"tools": 7})
    assert shim_savings() == Savings(passed_through=1)
    assert "go on untouched" in caplog.text and "wrong type" in caplog.text


def change_the_system_prompt(caller, number):
    caller.body["system"] = f"It is 9:{number:02}. {SYSTEM}"


def trim_the_history(caller, number):
    del caller.messages[:-4]


@pytest.mark.parametrize(
    ("change", "headers", "said"),
    [
        (change_the_system_prompt, {}, "Give it an id"),
        (change_the_system_prompt, {"x-session-id": "7"}, "Keep what changes out of the system prompt"),
        (trim_the_history, {}, "Only append to it"),
    ],
)
def test_a_conversation_that_keeps_losing_its_prefix_warns_once_with_the_remedy(warned, change, headers, said):
    caller = Caller(Simulator(lambda view: f"About {view.last_user_text[:9]}"), model="claude-sonnet-5", system="Hi.")
    caller.headers |= headers
    for number in range(8):
        change(caller, number)
        caller.say(f"Turn {number}. {SYSTEM[:6_000]}")
    [warning] = warned()
    assert said in warning and shim_savings().prefixes_lost >= 4


def test_one_loss_in_each_of_many_conversations_and_shared_examples_warn_of_nothing(warned):
    sim = Simulator(lambda view: f"About {view.last_user_text}")
    callers = [Caller(sim, key="one", system=f"{number}. {SYSTEM}") for number in range(4)]
    for number, caller in enumerate(callers):
        caller.say(f"I am {number}.")
        caller.offer("read", "lint")
        caller.say("Go on.")
    memory.SHARED.__init__()
    openings.forget_all()
    for caller in callers:
        caller.say("More.")
    for number in range(5):
        Caller(sim, key="one").say("An example.", {"role": "assistant", "content": "Its answer."}, f"Now {number}.")
    assert (shim_savings().prefixes_lost >= 4, warned()) == (True, [])


def test_chains_that_go_on_with_the_same_words_are_not_taken_for_one(warned):
    sim = Simulator(lambda view: f"About {view.texts[-2]}")
    http = shim_http(httpx2.Client(transport=sim.transport, headers={"authorization": "Bearer one"}))
    terse = {"text": {"verbosity": "low"}}
    for number in range(4):
        body = {"model": "gpt-5.4", "instructions": f"{number}. {SYSTEM}", "input": f"I am {number}."}
        reply = http.post(RESPONSES, json=body).json()
        http.post(RESPONSES, json=body | {"previous_response_id": reply["id"], "input": "Yes.", **terse})
    assert (shim_savings().prefixes_lost, warned()) == (4, [])


def test_conversations_that_begin_with_one_greeting_are_not_taken_for_one(warned):
    sim = Simulator(lambda view: f"About {view.last_user_text}")
    for number in range(4):
        caller = Caller(sim, key="one", system=f"{number}. {SYSTEM}")
        caller.say({"role": "assistant", "content": "Welcome."}, f"I am {number}.")
    assert warned() == []


@needs_shared
@pytest.mark.filterwarnings("ignore:A conversation keeps losing")
def test_a_caller_whose_prompts_never_repeat_soon_pays_for_no_more_writes():
    case, sim = cases()[10], Simulator()
    http, text = shim_http(httpx2.Client(transport=sim.transport)), json.dumps(case["bodies"][0])
    for number in range(12):
        http.post(MESSAGES, content=text.replace("Version 1", f"Version {number}"), headers=case["headers"])
    writes = [bool(exchange.usage.cache_write) for exchange in sim.requests]
    assert writes == sorted(writes, reverse=True) and sum(writes) <= 3


def test_each_caller_of_the_server_reads_only_its_own_saving(monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_CALLERS", "ann=the-long-token-of-ann bob=the-long-token-of-bob")
    server = Server(monkeypatch, Simulator().transport)
    ann, bob = ({"toolshift-token": f"the-long-token-of-{it}", "authorization": "Bearer key"} for it in ("ann", "bob"))
    server.ask("POST", "/v1/chat/completions", ann, HELLO[CHAT])
    figures = [server.ask("GET", "/savings", headers).json() for headers in (ann, bob)]
    assert [(it["requests"], it["cost"] > 0) for it in figures] == [(1, True), (0, False)]
    assert server.ask("GET", "/savings", {}).status_code == 401


def test_a_client_that_adds_tools_in_its_history_is_reported_no_loss_for_what_is_never_cached():
    sim, history = Simulator(), [user("Go on. " * 900)]
    http = shim_http(httpx2.Client(transport=sim.transport, headers={"authorization": "Bearer key"}))
    for number in range(4):
        added = [{"type": "function", "name": f"tool_{number}", "description": "Does it. " * 50, "parameters": {}}]
        history.append({"type": "additional_tools", "role": "developer", "tools": added})
        sim.queue(Use("tool_0", {}))
        output = http.post(RESPONSES, json={"model": "gpt-6.2-sol", "store": False, "input": history}).json()["output"]
        history += [*output, {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": "Done."}]
    assert sim.requests[-1].usage.input > 100
    assert abs(shim_savings().saved_tokens) < 20


def test_without_tokens_each_key_reads_only_its_own_saving(monkeypatch):
    server = Server(monkeypatch, Simulator().transport)
    server.ask("POST", "/v1/chat/completions", {"authorization": "Bearer ann"}, HELLO[CHAT])
    asking = [{"x-api-key": "ann"}, {"authorization": "Bearer bob"}, {}]
    assert [server.ask("GET", "/savings", headers).json()["requests"] for headers in asking] == [1, 0, 0]


def test_the_server_prints_its_warnings_and_its_saving():
    with Simulator().serve() as url, serve(f"--upstream=anthropic={url}", "--transparent") as served:
        messages, headers = [], {"x-api-key": "a-secret-key", "anthropic-version": "2026-10-21"}
        for number in range(4):
            messages.append(user("Go on."))
            body = HELLO[MESSAGES] | {"system": f"It is 9:0{number}. {SYSTEM}", "messages": messages}
            reply = httpx2.post(f"{served.url}/v1/messages", headers=headers, json=body).json()
            messages.append({"role": "assistant", "content": reply["content"]})
        httpx2.post(f"{served.url}/v1/messages", headers=headers, json={})
    printed = "".join(served.printed)
    assert re.findall(r"(WARNING|INFO) (\w+)", printed) == [
        ("WARNING", "A"),
        ("WARNING", "Requests"),
        ("INFO", "Requests"),
    ]
    assert "keeps losing" in printed and "Requests: 4, costing $" in printed and "a-secret-key" not in printed


def claimed_and_true(bodies):
    """The saving on these Messages requests. Each is made from the content of the replies so far."""
    bills = []
    for wrap in (lambda client: client, shim_http):
        sim, replies = Simulator(), []
        client = wrap(
            httpx2.Client(transport=sim.transport, headers={"x-api-key": "k", "anthropic-version": "2023-06-01"})
        )
        for body in bodies:
            sent = {"model": "claude-opus-5", "max_tokens": 99, "cache_control": MARKER, **body(replies)}
            replies.append(client.post("https://api.anthropic.com/v1/messages", json=sent).json()["content"])
        bills.append(bill(sim, ROUTES[Messages]))
    return float(shim_savings().saved), bills[0] - bills[1]


MARKER = {"type": "ephemeral"}


def test_no_saving_is_claimed_for_a_client_that_only_adds_deferred_tools():
    tools = [{"name": name, "input_schema": {"type": "object"}, "defer_loading": name != "a"} for name in "abc"]
    asked = [{"role": "user", "content": SYSTEM}]

    def second(replies):
        answered = [*asked, {"role": "assistant", "content": replies[0]}, {"role": "user", "content": "Go on."}]
        return {"tools": tools, "messages": answered}

    claimed, true = claimed_and_true([lambda replies: {"tools": tools[:2], "messages": asked}, second])
    assert claimed == pytest.approx(true, abs=0.002)


@pytest.mark.parametrize(("marked", "line"), [(True, ""), (False, ""), (True, "\nUser {}.")])
def test_a_shared_opening_counts_as_saved_only_if_the_client_would_have_missed_it(marked, line):
    def opening(number):
        system = {
            "type": "text",
            "text": SYSTEM.strip() + line.format(number),
            **({"cache_control": MARKER} if marked else {}),
        }
        return lambda replies: {"system": [system], "messages": [{"role": "user", "content": f"Hello {number}."}]}

    claimed, true = claimed_and_true([opening(number) for number in range(5)])
    assert claimed == pytest.approx(true, rel=0.1, abs=0.002)


def test_tools_ahead_of_an_added_one_would_have_been_read_anyway():
    bills = []
    for is_shimmed in (False, True):
        app = Chat()
        app.client, app.model = app.client if is_shimmed else app.connect(), "gpt-5.2"
        for count in (100, 101, 102):
            app.tools = {f"tool_{number}": "path" for number in range(count)}
            app.say(f"Turn {count}.")
        bills.append(bill(app.sim, ROUTES[Chat]))
    assert float(shim_savings().saved) == pytest.approx(bills[0] - bills[1], rel=0.1)
