"""A client's request that works without the shim still works when other conversations have most of its opening."""

import random

import httpx2
import pytest

from tests.harness.gateway.raw import INTERACTIONS, MESSAGES, RESPONSES, user
from tests.support.fleets import system_prompt
from toolshift import Store, shim_http
from toolshift.gateway import memory, store_calls
from toolshift.planning import openings
from toolshift.testing import Simulator, Use

SYSTEM, USERS = system_prompt(5_000), ("ann", "bob", "cyd")
HEADERS = {
    MESSAGES: {"x-api-key": "key", "anthropic-version": "2023-06-01"},
    RESPONSES: {"authorization": "Bearer key"},
    INTERACTIONS: {"x-goog-api-key": "key"},
}
STORING = [(RESPONSES, "gpt-5.4"), (RESPONSES, "gpt-6.2-sol"), (INTERACTIONS, "gemini-4-hydrogen")]


class App:
    """Each user has one tool and one line of their own."""

    def __init__(self, url, model, **options):
        self.url, self.model, self.sim = url, model, Simulator()
        self.http = shim_http(httpx2.Client(transport=self.sim.transport, headers=HEADERS[url]), **options)
        self.common, self.most_prompts = ["look", "read"], 1

    def said(self, text):
        is_gemini = self.url == INTERACTIONS
        return [{"type": "user_input", "content": [{"type": "text", "text": text}]} if is_gemini else user(text)]

    def result(self, call):
        if self.url == RESPONSES:
            return {"type": "function_call_output", "call_id": call["call_id"], "output": "Done."}
        return {"type": "function_result", "call_id": call["id"], "name": call["name"], "result": "Done."}

    def ask(self, name, history=None, **fields):
        history, system = history or self.said(f"I am {name}."), f"{SYSTEM}\nThe user is {name}."
        names, schema = (*self.common, f"tool_of_{name}"), {"type": "object", "properties": {}}
        if self.url == MESSAGES:
            tools = [{"name": it, "input_schema": schema} for it in names]
            body = {"system": system, "messages": history, "max_tokens": 99}
        else:
            tools = [{"type": "function", "name": it, "parameters": schema} for it in names]
            body = {"instructions" if self.url == RESPONSES else "system_instruction": system, "input": history}
        response = self.http.post(self.url, json={"model": self.model, "tools": tools, **body, **fields})
        assert response.status_code == 200, response.text
        assert 1 <= "".join(self.last.view.texts).count("You work for the shop.") <= self.most_prompts
        return None if fields.get("stream") else response.json()

    def follow(self, name, reply, history=None, **fields):
        previous = "previous_response_id" if self.url == RESPONSES else "previous_interaction_id"
        return self.ask(name, history or self.said("Go on."), **{previous: reply["id"]}, **fields)

    def resend(self, name, reply):
        turn = reply["output" if self.url == RESPONSES else "steps"]
        return self.ask(name, [*self.said(f"I am {name}."), *turn, *self.said("Go on.")])

    @property
    def last(self):
        return self.sim.requests[-1]


@pytest.fixture(autouse=True)
def restart(monkeypatch):
    monkeypatch.setattr(store_calls, "PATIENCE_SECONDS", 60)
    monkeypatch.setattr(memory, "SHARED", memory.Memory())
    return lambda: (memory.SHARED.__init__(), openings.forget_all())


@pytest.mark.parametrize(("url", "model"), STORING)
def test_a_chain_goes_on_in_a_process_that_did_not_begin_it(url, model, restart):
    app = App(url, model)
    replies = [app.ask(name) for name in USERS]
    restart()
    app.follow("cyd", replies[-1])
    assert app.last.view.find("tool_of_cyd")


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(("url", "model"), STORING)
def test_a_first_chain_from_a_shared_start_goes_on_in_another_process(url, model, streams, restart):
    app = App(url, model)
    app.resend("ann", app.ask("ann"))
    reply = [app.ask(name) for name in USERS[1:]][-1]
    assert app.last.usage.cache_read > 3_000
    restart()
    # Where a shared system prompt is a message, the provider has stored it with the history.
    app.most_prompts = 2
    app.follow("cyd", reply, stream=streams)
    assert {"look", "read", "tool_of_cyd"} <= app.last.view.tools.keys()


@pytest.mark.parametrize(("url", "model"), STORING)
def test_a_chain_that_gained_tools_goes_on_in_another_process_and_is_rejected_no_more(url, model, restart):
    app = App(url, model)
    reply = app.ask("ann")
    app.common += ["look_up", "write"]
    reply = app.follow("ann", reply)
    restart()
    reply = app.follow("ann", reply)
    before = len(app.sim.requests)

    app.common.remove("read")
    app.sim.queue(Use("write", {}))
    reply = app.follow("ann", reply)
    assert reply["output" if url == RESPONSES else "steps"][-1]["name"] == "write"
    assert len(app.sim.requests) == before + 1


@pytest.mark.filterwarnings("ignore::toolshift.CacheBreakWarning")
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("url", "model"), [*STORING, (RESPONSES, "gpt-5.2"), (INTERACTIONS, "gemini-3.8-flash")])
def test_whenever_its_log_is_lost_a_chain_goes_on_with_all_of_its_tools(url, model, seed, restart, caplog):
    app, chance = App(url, model), random.Random(seed)
    reply = app.ask("ann")
    for _ in range(8):
        if chance.random() < 0.35:
            restart()
        app.common = [name for name in "abcd" if chance.random() < 0.6]
        calls = [it for it in reply["output" if url == RESPONSES else "steps"] if it["type"] == "function_call"]
        app.sim.queue(Use("tool_of_ann", {}) if chance.random() < 0.5 else "Done.")
        reply = app.follow("ann", reply, history=[*map(app.result, calls)])
        assert [name for name in app.common if not app.last.view.find(name)] == []
    assert "Stepped down" not in caplog.text


@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-6.2-sol"])
def test_a_chain_with_a_file_can_take_a_new_prefix(model):
    app = App(RESPONSES, model)
    for name in USERS:
        reply = app.ask(name, [user([{"type": "input_file", "file_id": "file-1"}])])
        app.follow(name, reply, tool_choice={"type": "function", "name": f"tool_of_{name}"})


@pytest.mark.parametrize(("url", "model"), STORING)
def test_a_caller_shares_while_it_sends_whole_histories_or_stores_nothing(url, model):
    app = App(url, model)
    app.resend("ann", app.ask("ann"))
    reply = [app.ask(name) for name in USERS[1:]][-1]
    assert app.last.usage.cache_read > 3_000

    app.follow("cyd", reply)
    app.resend("dee", app.ask("dee"))
    app.ask("eve")
    assert app.last.view.find("tool_of_eve").via == app.last.view.find("look").via
    for name in ("fay", "gus", "hal"):
        app.ask(name, store=False)
    assert app.last.usage.cache_read > 3_000


def test_a_store_tells_a_new_process_that_its_caller_goes_on_by_id(tmp_path, restart):
    with Store(tmp_path / "shim.db") as store:
        app = App(RESPONSES, "gpt-5.4", store=store)
        app.follow("ann", app.ask("ann"))
        app.resend("bob", app.ask("bob"))
        restart()
        app.resend("cyd", app.ask("cyd"))
        app.ask("dee")
    assert app.last.view.find("tool_of_dee").via == app.last.view.find("look").via


@pytest.mark.parametrize("model", ["claude-opus-5", "claude-sonnet-5"])
def test_a_history_may_begin_with_a_greeting(model):
    app = App(MESSAGES, model)
    for name in USERS:
        app.ask(name, [{"role": "assistant", "content": "Welcome."}, user(f"I am {name}.")])
        assert app.last.view.find(f"tool_of_{name}")


def test_a_clients_list_of_allowed_tools_is_sent():
    app = App(RESPONSES, "gpt-5.4")
    for name in USERS:
        choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": f"tool_of_{name}"}]}
        app.ask(name, store=False, tool_choice=choice)
        assert app.last.body["tool_choice"] == choice
