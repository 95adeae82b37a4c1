"""Responses as Codex and the AI SDK use it: namespaces, custom tools, their own tool search, and item references."""

import itertools
import json
import random
import re
import uuid

import httpx2
import pytest

from tests.harness.gateway.apps import SYSTEM, schema
from tests.harness.gateway.raw import RESPONSES, events_of, prefix, user
from tests.harness.gateway.story import PATH
from tests.support.rig import extends
from toolshift import Store, shim_http
from toolshift.gateway import memory
from toolshift.testing import Simulator, Turn, Use

PATCH = {"input": '*** Begin "Patch"\n'}
SEARCH = {"type": "tool_search", "execution": "client", "description": "Find tools.", "parameters": schema()}
RESULT_TYPES = {"function_call": "function_call_output", "custom_tool_call": "custom_tool_call_output"}
# The client's model, the address that it calls, and the route that answers.
WAYS = {
    "redefines-in-place": ("gpt-5.6-sol", RESPONSES, None),
    "renames": ("gpt-5.5", RESPONSES, None),
    "dispatches": ("gpt-5.6-sol", "https://proxy.test/v1/responses", None),
    "has-only-functions": ("gpt-5.6-sol", RESPONSES, "openai:gpt-4.1"),
    "claude": ("gpt-5.6-sol", RESPONSES, "anthropic:claude-opus-5"),
    "gemini": ("gpt-5.6-sol", RESPONSES, "gemini-generate:gemini-3.8-flash"),
}


def function(name, description="Does it.", **fields):
    return {"type": "function", "name": name, "description": description, "parameters": schema(), **fields}


def custom(name, description="Patches."):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    return {"type": "custom", "name": name, "description": description, "format": grammar}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": f"All about {name}.", "tools": list(tools)}


def use(name, arguments):
    """Calls the newest tool with this flat name, in whichever form the model was shown it."""

    def script(view):
        flat = {key.replace(".", "__").removeprefix("functions__"): key for key in view.tools}
        versions = [it for it in flat if it == name or it.removeprefix(f"{name}_v").isdigit()]
        return Use(
            flat[max(versions, key=lambda it: (view.tools[flat[it]].via == "call_tool", len(it), it))], arguments
        )

    return script


class Client:
    """`style` says how it sends its history back: "whole", "stream", "references" or "chained"."""

    def __init__(self, way, style="whole", tools=(), **options):
        model, self.url, to = WAYS[way]
        self.sim, self.style = options.pop("sim", None) or Simulator(), style
        options.setdefault("to", to and self.sim.route(to))
        self.http = shim_http(httpx2.Client(transport=self.sim.transport), **options)
        self.headers = {"authorization": f"Bearer {uuid.uuid4().hex}"}
        self.body = {"model": model, "instructions": SYSTEM, "stream": style == "stream", "input": [user("Go.")]}
        self.has_only_functions = way == "has-only-functions"
        self.tools, self.found = list(tools), []

    def post(self):
        return self.http.post(self.url, headers=self.headers, json={**self.body, "tools": self.tools})

    def step(self, *turns):
        """Gets one reply, answers it, and returns its last item."""
        self.sim.queue(*turns)
        self.response = response = self.post()
        assert response.status_code == 200, response.text
        if self.style == "stream":
            events = events_of(response.text)
            reply = events[-1]["response"]
            assert [it["item"] for it in events if it["type"] == "response.output_item.done"] == reply["output"]
        else:
            reply = response.json()
        assert "toolshift_" not in response.text + json.dumps(self.sim.requests[-1].body)
        if self.has_only_functions:
            assert not re.search(r'"type": "(namespace|custom|tool_search)', json.dumps(self.sim.requests[-1].body))
        *_, last = items = reply["output"]
        if self.style == "references":
            items = [{"type": "item_reference", "id": item["id"]} for item in items]
        if self.style == "chained":
            self.body["previous_response_id"], self.body["input"], items = reply["id"], [], []
        self.body["input"] += [*items, self._answer(last)]
        return last

    def _answer(self, item):
        if item["type"] == "tool_search_call":
            return {
                "type": "tool_search_output",
                "execution": "client",
                "call_id": item["call_id"],
                "tools": self.found,
            }
        if item["type"] in RESULT_TYPES:
            return {"type": RESULT_TYPES[item["type"]], "call_id": item["call_id"], "output": "Done."}
        return user("Go on.")

    def check_prefix(self):
        assert all(extends(after, before) for before, after in itertools.pairwise(self.sim.requests))
        assert prefix(self.response) == "held"


def called(item):
    arguments = item.get("arguments") or {"input": item["input"]}
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return item["type"], item.get("namespace"), item.get("name"), parsed


@pytest.mark.parametrize("style", ["whole", "stream", "references", "chained"])
@pytest.mark.parametrize("way", WAYS)
def test_calls_come_back_in_their_own_form_while_the_tools_change(way, style):
    client = Client(way, style, [namespace("crm", function("read"))])
    assert called(client.step(use("crm__read", PATH))) == ("function_call", "crm", "read", PATH)

    client.tools = [namespace("crm", function("read"), custom("edit")), custom("patch")]
    assert called(client.step(use("crm__edit", PATCH))) == ("custom_tool_call", "crm", "edit", PATCH)
    assert called(client.step(use("patch", PATCH))) == ("custom_tool_call", None, "patch", PATCH)

    client.tools = [namespace("crm", function("read", "Reads more.")), custom("patch", "Patches more.")]
    refused = Use("crm.edit" if way in ("redefines-in-place", "renames") else "crm__edit", PATCH, force=True)
    assert called(client.step(refused, use("crm__read", PATH))) == ("function_call", "crm", "read", PATH)
    assert called(client.step(use("patch", PATCH))) == ("custom_tool_call", None, "patch", PATCH)
    client.step("Done.")
    client.check_prefix()


@pytest.mark.parametrize("style", ["whole", "stream", "chained"])
@pytest.mark.parametrize("way", WAYS)
def test_the_clients_search_loads_tools_and_may_itself_change(way, style):
    client = Client(way, style, [function("read"), SEARCH])
    for group in ("crm", "mail"):
        client.found = [namespace(group, function("send", defer_loading=True))]
        assert called(client.step(use("tool_search", PATH))) == ("tool_search_call", None, None, PATH)
        assert called(client.step(use(f"{group}__send", PATH))) == ("function_call", group, "send", PATH)
        client.tools = [function("read"), {**SEARCH, "description": "Find tools, also for mail."}]
    client.check_prefix()


@pytest.mark.parametrize("way", ["redefines-in-place", "claude"])
def test_a_deferred_tool_is_not_offered_until_the_clients_search_finds_it(way):
    deploy = function("deploy", defer_loading=True)
    client = Client(way, tools=[SEARCH, deploy])
    client.found = [deploy]
    client.step(use("tool_search", PATH))
    assert "deploy" not in client.sim.requests[0].view.tools
    assert client.step(use("deploy", PATH))["name"] == "deploy"
    client.check_prefix()


@pytest.mark.parametrize("way", ["redefines-in-place", "claude"])
def test_tools_may_stand_before_the_system_prompt(way):
    client = Client(way)
    tools = [namespace("functions", custom("exec")), namespace("clock", function("clock"))]
    opening = [
        {"type": "additional_tools", "role": "developer", "tools": tools},
        {"role": "developer", "content": "Hi"},
    ]
    client.body["input"][:0] = opening
    assert called(client.step(use("exec", PATCH))) == ("custom_tool_call", "functions", "exec", PATCH)
    assert called(client.step(Use("clock", PATH))) == ("function_call", "clock", "clock", PATH)
    first = client.sim.requests[0].body
    assert first["system"][0]["text"].endswith("\n\nHi") if way == "claude" else "tools" not in first
    client.check_prefix()


@pytest.mark.parametrize("style", ["whole", "chained"])
@pytest.mark.parametrize("way", ["has-only-functions", "claude", "gemini"])
def test_a_new_member_of_a_namespace_redefines_no_other(way, style):
    client = Client(way, style)
    for names in (["read"], ["edit", "read"], ["add", "edit", "read"], ["add", "read"]):
        client.tools = [namespace("crm", *map(function, names))]
        client.step(Use("crm__read", PATH))
        assert json.dumps(client.sim.requests[-1].view.tools["crm__read"].description).count("All about crm.") == 1
        assert json.dumps(client.sim.requests[-1].body).count("All about crm.") <= 1
    client.check_prefix()

    client.tools = [namespace("crm", function("add"))]
    client.step(use("crm__add", PATH))
    described = [name for name, it in client.sim.requests[-1].view.tools.items() if "All about" in it.description]
    assert any(name.startswith("crm__add") for name in described)


def test_another_api_is_told_of_the_grammar_and_the_namespace():
    client = Client("claude", tools=[namespace("crm", function("read"), custom("edit"))])
    assert client.step(use("crm__edit", {"patch": 7}))["input"] == '{"patch":7}'
    description = client.sim.requests[0].view.tools["crm__edit"].description
    assert "start: /.+/" in description and "All about crm." in description
    assert client.response.headers["toolshift-ignored"] == "format.grammar"


@pytest.mark.parametrize("way", WAYS)
def test_a_choice_may_name_a_custom_tool(way):
    client = Client(way, tools=[function("read"), custom("patch")])
    client.step(use("read", PATH))
    client.tools[1] = custom("patch", "Patches more.")
    client.body["tool_choice"] = {"type": "custom", "name": "patch"}
    client.step(use("patch", PATCH))
    assert client.sim.requests[-1].view.must_call

    client.body["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": [client.body["tool_choice"]]}
    assert client.step(Use("read", PATH, force=True), use("patch", PATCH))["name"] == "patch"


def test_an_allow_list_may_name_a_namespace():
    client, only = Client("claude", tools=[function("read"), namespace("crm", function("send"))]), {"name": "crm"}
    client.body["tool_choice"] = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "namespace", **only}]}
    client.step("Done.")
    assert list(client.sim.requests[0].view.tools) == ["crm__send"]


def test_a_removal_beside_a_namespace_leaves_its_members_callable():
    store = Store("sqlite://")
    client = Client("redefines-in-place", tools=[function("read"), namespace("crm", function("send"))], store=store)
    client.step(use("read", PATH))
    del client.tools[0]
    assert client.step(use("crm__send", PATH))["name"] == "send"
    assert client.response.headers["toolshift-strategy"] == "notice"
    turns = [turn for log in store.logs.scan(["turn"]) for turn in log.events()]
    assert [change.strategy for change in turns[-1].step.changes] == ["notice"]
    client.check_prefix()


@pytest.mark.parametrize("style", ["whole", "references"])
def test_a_detour_to_another_api_and_back_keeps_every_form(style):
    sim = Simulator()
    routes = itertools.cycle([sim.route("openai:gpt-5.6-sol"), sim.route("anthropic:claude-opus-5")])
    client = Client("claude", style, [SEARCH, custom("patch")], sim=sim, to=lambda turn: next(routes))
    client.found = [namespace("crm", function("send"))]
    for name, arguments in [("tool_search", PATH), ("patch", PATCH), ("crm__send", PATH)]:
        assert called(client.step(use(name, arguments))) == called(client.step(use(name, arguments)))
    client.step("Done.")
    kinds = [item.get("type") for item in sim.requests[-1].body["input"]]
    assert kinds.count("function_call") == kinds.count("function_call_output") == 6


@pytest.mark.parametrize("seed", range(12))
def test_any_sequence_of_changes_gives_the_client_only_calls_to_what_it_offers(seed):
    pick = random.Random(seed)
    client = Client(list(WAYS)[seed % len(WAYS)], pick.choice(["whole", "stream", "references", "chained"]))
    for _ in range(6):
        kinds = [(group, name, make) for group in (None, "crm") for name, make in (("a", function), ("b", custom))]
        offered = [(it[0], it[2](it[1], pick.choice("XY"))) for it in pick.sample(kinds, pick.randint(1, 4))]
        members = [entry for group, entry in offered if group]
        client.tools = [entry for group, entry in offered if not group] + [namespace("crm", *members)] * bool(members)
        group, entry = pick.choice(offered)
        kind, arguments = ("custom_tool_call", PATCH) if entry["type"] == "custom" else ("function_call", PATH)
        item = client.step(use("__".join(filter(None, [group, entry["name"]])), arguments))
        assert called(item) == (kind, group, entry["name"], arguments)
    assert {it.status for it in client.sim.requests} == {200}


def test_a_reference_is_resolved_for_its_caller_only_and_from_a_store(tmp_path, monkeypatch):
    store = Store(tmp_path / "shim.db")
    client = Client("claude", "references", store=store)
    client.step("It is a secret.")
    monkeypatch.setattr(memory, "SHARED", memory.Memory())
    other = Client("claude", "references", sim=client.sim, store=store)
    other.body = client.body
    refused = other.post()
    assert (refused.status_code, len(client.sim.requests)) == (400, 1)
    assert "no record of" in refused.text
    other.headers = client.headers
    other.step("Yes.")
    assert "It is a secret." in client.sim.requests[-1].view.texts
    other.check_prefix()


def test_references_outlast_the_log_that_issued_them(monkeypatch):
    monkeypatch.setattr(memory, "SHARED", memory.Memory(conversations=1))
    client = Client("claude", "references")
    client.step("One.")
    client.body["input"][0] = user("An edited start.")
    client.step("Two.")
    client.step("Three.")
    assert {"One.", "Two."} <= set(client.sim.requests[-1].view.texts)


def test_a_server_that_stores_nothing_is_sent_no_reference():
    sim = Simulator(lax=True)
    route = sim.route("openai:granite", base_url="http://127.0.0.1:1/v1")
    client = Client("claude", "references", sim=sim, to=route)
    client.step(Turn("One.", thinking="Hm."))
    client.step("Two.")
    assert "One." in sim.requests[-1].view.texts


@pytest.mark.parametrize(
    "tool", [namespace("crm"), namespace("crm", {"type": "function"}), {"type": "custom"}, custom("a") | {"format": 3}]
)
@pytest.mark.parametrize("way", ["renames", "claude"])
def test_a_malformed_tool_gets_an_answer_and_no_exception(way, tool):
    assert Client(way, tools=[tool]).post().status_code in (200, 400)


def test_references_that_are_not_on_record_go_to_the_clients_own_provider(monkeypatch):
    client = Client("redefines-in-place", "references", [function("read")])
    client.step(["Reading.", Use("read", PATH)])
    monkeypatch.setattr(memory, "SHARED", memory.Memory())
    restarted = Client("redefines-in-place", "references", client.tools, sim=client.sim)
    restarted.body, restarted.headers = client.body, client.headers
    restarted.step(Use("read", PATH))
    restarted.tools.append(function("lint"))
    assert restarted.step(Use("lint", PATH))["name"] == "lint"
    assert "Reading." in client.sim.requests[-1].view.texts
    assert extends(*client.sim.requests[:0:-1])
