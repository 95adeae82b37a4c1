"""Small requests in the shapes that real clients send, each of which once failed."""

import json
import re
import uuid
from functools import cache

import httpx2
import pytest

from tests.harness.gateway.apps import done
from tests.support.rig import extends
from tests.support.shared import SHARED, needs_shared
from toolshift import shim_http
from toolshift.gateway.serve.app import App
from toolshift.gateway.serve.config import Config
from toolshift.testing import Simulator, Use

pytestmark = needs_shared

HOSTS = {"/v1/responses": "api.openai.com", "/v1/messages": "api.anthropic.com"}


@cache
def cases():
    text = (SHARED / "gateway-cases.json").read_text()
    repeated = re.sub(r'\$repeat\((\d+)\):([^"]*)', lambda found: found[2] * int(found[1]), text)
    return {int(name[:2]): case for name, case in json.loads(repeated).items()}


def play(number, mode):
    """Sends the case's requests, and returns the responses and the requests that the simulator got."""
    case, sim = cases()[number], Simulator(lax=mode.startswith("compat"))
    http, (mode, _, overridden) = httpx2.Client(transport=sim.transport), mode.partition("+")
    options = {"overrides": {"sampling": "ignored"}} if overridden else {}
    if mode == "compat":
        http = shim_http(http, to=sim.route("openai-chat:granite", base_url="http://127.0.0.1:1/v1", **options))
    elif mode != "direct":
        http = shim_http(http, to=None if mode == "same" else sim.route(mode.removeprefix("to="), **options))
    url = f"https://{HOSTS.get(case['path'], 'generativelanguage.googleapis.com')}{case['path']}"
    key = uuid.uuid4().hex
    keys = {"authorization": f"Bearer {key}", "x-api-key": key, "x-goog-api-key": key}
    headers = {**keys, "anthropic-version": "2023-06-01", **case.get("headers", {})}
    if name := case.get("model_calls"):
        sim.script = lambda view: Use(name, {})
    body, responses = case["body"], []
    for later in [None, *case.get("then", [])]:
        if later is not None:
            history = [*body["input"], *following(responses[-1].json()["output"], case.get("reference", ()))]
            body = {**body, "input": history, **later.get("set", {})}
        responses.append(http.post(url, json=body, headers=headers))
    return responses, sim.requests


def following(output, referenced):
    items = [{"type": "item_reference", "id": it["id"]} if it["type"] in referenced else it for it in output]
    calls = [it for it in output if it["type"] == "function_call"]
    results = [{"type": "function_call_output", "call_id": it["call_id"], "output": "ok"} for it in calls]
    return [*items, *(results or [{"role": "user", "content": "Go on."}])]


def answered(number):
    """Each mode of the case with its responses and requests, all of which must have succeeded."""
    for mode in cases()[number]["modes"]:
        responses, requests = play(number, mode)
        assert [it.status_code for it in responses] == [200] * len(responses), (mode, responses[-1].text)
        assert len(requests) == len(responses)
        yield mode, responses, requests


@pytest.mark.parametrize("number", [2, 3, 9])
def test_a_change_of_tools_that_misses_without_the_gateway_holds_with_it(number):
    (_, _, direct), (_, responses, (first, second)) = answered(number)
    assert direct[1].usage.cache_read == 0
    assert responses[1].headers["toolshift-prefix"] == "held"
    assert extends(second, first)
    assert second.usage.cache_read >= first.usage.prompt_tokens - 3
    assert second.view.tools.keys() == direct[1].view.tools.keys()


@pytest.mark.parametrize("number", [4, 18])
def test_the_model_sees_the_message_behind_a_reference(number):
    for _, _, requests in answered(number):
        assert "OK." in requests[1].view.texts


@pytest.mark.parametrize(("number", "name"), [(6, "mcp__demo__a"), (7, "apply_patch"), (8, "tool_search")])
def test_the_clients_own_tools_reach_another_api(number, name):
    for _, _, requests in answered(number):
        assert name in requests[0].view.tools


@pytest.mark.parametrize(
    ("number", "hint"),
    [(5, "client_metadata"), (10, "text.verbosity"), (11, "generationConfig.topK"), (13, "context_management")],
)
def test_a_hint_is_either_sent_or_listed(number, hint):
    for _, responses, requests in answered(number):
        is_listed = hint in responses[0].headers.get("toolshift-ignored", "").split(", ")
        assert is_listed != (hint.rpartition(".")[2] in requests[0].body)


def test_upper_case_types_are_lowered_for_another_api():
    for mode, _, requests in answered(12):
        kind = "INTEGER" if mode in ("direct", "same") else "integer"
        assert f'"{kind}"' in json.dumps(requests[0].body)


def test_a_system_message_gives_its_text_and_its_effort():
    for _, _, requests in answered(14):
        assert "Be brief." in requests[0].view.instructions
        assert requests[0].body["reasoning_effort"] == "medium"


def test_safeguards_are_not_dropped():
    (response,), requests = play(15, "compat")
    assert (response.status_code, requests) == (400, [])
    assert "safeguards" in response.json()["error"]["message"]


@pytest.mark.parametrize("number", [17, 19])
def test_the_simulator_takes_what_the_clients_send(number):
    assert [mode for mode, _, _ in answered(number)] == cases()[number]["modes"]


@pytest.mark.parametrize("routes", [{}, {"*": "anthropic:claude-opus-5"}])
def test_a_websocket_upgrade_gets_a_426(routes):
    case = cases()[16]
    app = App(Config(routes=routes, upstreams={"openai": "http://127.0.0.1:1"}))
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1")
    assert done(http.request(case["method"], case["path"], headers=case["headers"])).status_code == 426
