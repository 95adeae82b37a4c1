"""Each SDK, with one line changed, keeps its cache on its own provider and runs on the others."""

import gc
import itertools
import subprocess
import sys

import anthropic
import httpx2
import openai
import pytest
from google import genai

from tests.harness.gateway.apps import STYLES, Chained, Chat, Generate, Interactions, Messages, Responses
from tests.harness.gateway.story import PATH, play
from tests.support.routes import WIRES
from toolshift import ConfigError, shim, shim_http
from toolshift.testing import Simulator, Use


@pytest.mark.parametrize(
    ("kind", "style"),
    [
        *itertools.product([Messages, Responses, Chat, Generate], STYLES),
        (Interactions, "plain"),
        (Interactions, "async stream"),
        (Chained, "async"),
        (Chained, "stream"),
    ],
)
def test_an_application_that_edits_its_tools_keeps_the_prefix(kind, style):
    play(kind(style=style))


@pytest.mark.parametrize("style", ["plain", "stream"])
@pytest.mark.parametrize(
    ("kind", "model"), [(Messages, "claude-sonnet-5"), (Responses, "gpt-5.4"), (Chained, "gpt-5.4")]
)
def test_so_does_one_on_a_model_with_fewer_mechanisms(kind, model, style):
    play(kind(style=style, model=model))


# Google's Interactions client is slow, so it is given one other API and its own.
CROSSINGS = [
    *itertools.product([Messages, Responses, Chat, Generate], WIRES),
    (Interactions, WIRES[2]),
    (Interactions, WIRES[3]),
    (Chained, WIRES[0]),
    (Chained, WIRES[1]),
]


@pytest.mark.parametrize(("kind", "model"), CROSSINGS)
@pytest.mark.slow
def test_the_same_code_runs_on_any_other_model(kind, model):
    sim = Simulator()
    # Along the table, each caller and each model meets every style.
    turn = CROSSINGS.index((kind, model))
    app = kind(sim, STYLES[turn % 4], to=sim.route(model))
    play(app)
    assert {exchange.model for exchange in sim.requests} == {model.partition(":")[2]}
    assert not any(app.key in str(exchange.headers) for exchange in sim.requests)


def platform_client(platform, sim):
    http = {"http_client": httpx2.Client(transport=sim.transport), "max_retries": 0}
    if platform == "bedrock":
        return anthropic.AnthropicBedrock(aws_access_key="a", aws_secret_key="b", aws_region="us-east-1", **http)
    if platform == "vertex":
        return anthropic.AnthropicVertex(access_token="token", project_id="project", region="global", **http)
    if platform == "foundry":
        return anthropic.AnthropicFoundry(api_key="key", resource="simulated", **http)
    endpoint = "https://simulated.openai.azure.com"
    return openai.AzureOpenAI(api_key="key", azure_endpoint=endpoint, api_version="2025-04-01-preview", **http)


@pytest.mark.parametrize(
    ("platform", "kind", "model", "style"),
    [
        ("bedrock", Messages, "us.anthropic.claude-opus-5-5", "plain"),
        ("bedrock", Messages, "us.anthropic.claude-opus-5-5", "stream"),
        ("vertex", Messages, "claude-opus-5", "stream"),
        ("foundry", Messages, "claude-sonnet-5-5", "plain"),
        ("azure", Responses, "prod", "plain"),
        ("azure", Chat, "chat", "stream"),
    ],
)
def test_cloud_clients_keep_their_class_and_their_signing(platform, kind, model, style):
    sim = Simulator(deployments={"prod": "gpt-5.6-sol", "chat": "gpt-5.2"})
    client = platform_client(platform, sim)
    app = kind(sim, style, model=model, client=client)
    app.system += style
    play(app)
    assert type(app.client) is type(client)
    assert {exchange.platform for exchange in sim.requests} == {platform}


@pytest.mark.parametrize("kind", [Messages, Responses, Generate])
def test_the_users_own_http_client_headers_and_key_still_apply(kind):
    sim, hooked = Simulator(), []
    http = httpx2.Client(transport=sim.transport, headers={"x-pool": "7"}, event_hooks={"request": [hooked.append]})
    if kind is Generate:
        options = {"httpx_client": http, "headers": {"x-team": "red"}, "api_version": "v1beta"}
        client = genai.Client(api_key="their-key", http_options=options)
    else:
        sdk = anthropic.Anthropic if kind is Messages else openai.OpenAI
        client = sdk(api_key="their-key", http_client=http, default_headers={"x-team": "red"})
    app = kind(sim, client=client)
    assert type(app.client) is type(client)
    del client
    gc.collect()
    app.say("Hello.")
    headers = sim.requests[0].headers
    assert (headers["x-team"], headers["x-pool"], len(hooked)) == ("red", "7", 1)
    assert "their-key" in str(headers)


def test_the_original_client_is_not_changed():
    app = Messages()
    plain = app.connect()
    shim(plain)
    plain.messages.create(model="claude-opus-5", max_tokens=9, messages=[{"role": "user", "content": "Hi."}])
    assert "cache_control" not in str(app.sim.requests[0].body)


@pytest.mark.parametrize("kind", [Messages, Generate])
def test_shimming_twice_changes_nothing(kind):
    first = kind()
    play(kind(first.sim, client=first.client))


def test_a_client_made_for_each_request_finds_its_conversation():
    app = Chat()
    app.say("Hello.")
    app.client = shim(app.connect())
    app.tools["lint"] = "path"
    app.sim.queue(Use("lint", PATH), "Clean.")
    assert app.say("Lint.") == "Clean."
    app.check()


def test_geminis_chat_and_its_automatic_calls_keep_the_prefix():
    def read(path: str) -> str:
        """Read a file."""
        return "print(1)"

    def delete(path: str) -> str:
        """Delete a file."""
        return "Deleted."

    app = Generate()
    chat = app.client.chats.create(model=app.model)
    app.sim.queue(Use("read", PATH), "Unused.", Use("delete", PATH), "Gone.", "Bye.")
    chat.send_message("Needed?", config={"system_instruction": app.system, "tools": [read]})
    config = {"system_instruction": app.system, "tools": [read, delete]}
    assert "".join(chunk.text or "" for chunk in chat.send_message_stream("Delete.", config=config)) == "Gone."
    chat.send_message("Thanks.", config=config)
    app.seen = chat.get_history()
    app.check()
    assert "Deleted." in str(app.sim.requests[-1].body)


def test_raw_responses_carry_our_headers_beside_the_providers():
    app = Messages()
    raw = app.client.messages.with_raw_response.create(model=app.model, max_tokens=9, messages=[app.user("Hi.")])
    assert (raw.headers["toolshift-prefix"], raw.headers["toolshift-route"]) == ("new", "anthropic:claude-opus-5-6")
    assert raw.parse().content[-1].text == "OK."


def test_what_is_not_a_client_is_refused_with_the_way_out():
    with pytest.raises(ConfigError, match="shim_http"):
        shim(object())
    with pytest.raises(ConfigError, match="httpx2 client"):
        shim_http("https://example.test")
    with pytest.raises(ConfigError, match="Store"):
        shim_http(store="chats.db")


def test_the_names_are_the_functions_whatever_is_imported_first_and_load_nothing_heavy():
    code = (
        "import sys, toolshift; assert not {'httpx2', 'anthropic', 'toolshift.gateway.core'} & set(sys.modules);"
        "import toolshift.gateway.core; from toolshift import shim, shim_http; assert callable(shim)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
