"""The package of docs/reference/extending.md, installed outside the tree, adds a wire API."""

import json
import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise

import pytest

from tests.support.shared import ROOT
from toolshift import Route
from toolshift_adapters.api import BUILT_IN

ACME = """
import asyncio, json, httpx2
from toolshift import Conversation, RateLimited, Route, tool

sent = []

def acme(request):
    sent.append(body := json.loads(request.content))
    assert (request.url.host, request.headers["authorization"]) == ("api.acme.example", "Bearer acme-dummy-key")
    last = body["turns"][-1]["text"]
    if last == "Overload.":
        return httpx2.Response(429, json={"error": {"message": "Slow down"}})
    calls = [{"id": f"c{len(body['turns'])}", "name": "refund", "arguments": {"order": 7}}] * last.endswith("Refund.")
    reply = {"text": "" if calls else f"Re: {last}", "calls": calls, "stop": "done"}
    reply["usage"] = {"fresh": 1000, "cached": 0, "output": 0}
    lines = [{"delta": reply["text"]}, reply] if request.url.query else [reply]
    return httpx2.Response(200, text="\\n".join(map(json.dumps, lines)))

@tool
def refund(order: int) -> str:
    "Refund an order."
    return f"Refunded {order}."

route = Route("acme:acme-1", transport=httpx2.MockTransport(acme))
"""


def run(script, *packages):
    """Runs in a new process, since packages are looked for only once in each. Gives what the script put in `out`."""
    folders = [*map(str, packages), *filter(None, [os.environ.get("PYTHONPATH")])]
    path = {"PYTHONPATH": os.pathsep.join(folders), "ACME_API_KEY": "acme-dummy-key"}
    command = [sys.executable, "-c", f"import json\nout = {{}}\n{script}\nprint(json.dumps(out))"]
    done = subprocess.run(command, env=os.environ | path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("toolshift-acme"), tmp_path_factory.mktemp("site")
    recipe = (ROOT / "docs/reference/extending.md").read_text()
    for name, text in re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```', recipe, re.MULTILINE | re.DOTALL):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    install = ["pip", "install", "--offline", "--no-deps", "--no-cache", "--python", sys.executable, "--target", target]
    done = subprocess.run([sys.executable, "-m", "uv", *install, source], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return target


@pytest.fixture(scope="module")
def story(installed):
    script = """
from toolshift_capabilities import known_models

chat = Conversation(route, system="Be brief.")
chat.send("Hello.")
chat.tools.add(refund)
reply = chat.send("Refund.")
out["first"] = [reply.text, [it.strategy for it in reply.steps[0].changes], str(reply.cost)]
out["saved"] = chat.to_json()

async def later(chat):
    await chat.asend("Async.")
    return [event.text async for event in chat.astream("Async stream.") if event.type == "text"]

restored = Conversation.from_json(out["saved"], tools=[refund], route=route)
out["again"] = restored.send("Refund.").text
out["streamed"] = [event.text for event in restored.stream("Stream.") if event.type == "text"]
out["streamed"] += asyncio.run(later(restored))
out["sent"] = list(sent)
try:
    list(restored.stream("Overload."))
except RateLimited as error:
    out["error"] = str(error)

out["exported"] = chat.to_messages("acme")
out["imported"] = Conversation.from_messages(out["exported"], route, api="acme").to_messages("acme")

plain = Conversation("acme:acme-1")
out["by_name"] = Conversation.from_json(plain.to_json()).preview("Hello.").body
out["unsent"], out["listed"] = plain.to_json(), ("acme", "acme-1") in known_models()

from toolshift import shim_http
body = {"model": "gpt-5.2", "temperature": 0.5, "messages": [{"role": "user", "content": "Shim."}]}
answer = shim_http(to=route).post("http://localhost/v1/chat/completions", json=body).json()
out["shim"] = [answer["choices"][0]["message"]["content"], sent[-1]["temperature"]]
"""
    return run(ACME + script, installed)


def test_a_conversation_adds_a_tool_is_saved_and_is_restored(story):
    assert story["first"] == ["Re: Refunded 7.", ["native"], "0.002"]
    assert story["again"] == "Re: Refunded 7."
    assert story["streamed"] == ["Re: Stream.", "Re: Async stream."]
    assert story["by_name"]["turns"] == [{"role": "user", "text": "Hello."}]
    sent = story["sent"]
    assert [tool["name"] for turn in sent[1]["turns"] for tool in turn.get("tools", ())] == ["refund"]
    assert len(sent) == 8
    for before, after in pairwise(sent):
        assert {**after, "turns": after["turns"][: len(before["turns"])]} == before


def test_a_history_is_exported_and_imported_in_its_form(story):
    assert [turn["role"] for turn in story["exported"]] == ["user", "model", "user", "model", "tool", "model"]
    assert story["imported"] == story["exported"]


def test_its_models_are_listed_its_errors_typed_and_the_shim_sends_to_it(story):
    assert story["listed"]
    assert story["error"].startswith("acme:acme-1 answered 429: Slow down")
    assert story["shim"] == ["Re: Shim.", 0.5]


def test_without_the_package_a_saved_conversation_says_what_to_install_and_can_move_on(story):
    script = f"""
from toolshift import Conversation, DamagedConversation
from toolshift.testing import Simulator
try:
    Conversation.from_json({story["saved"]!r})
except DamagedConversation as error:
    out["error"] = str(error)
chat = Conversation.from_json({story["saved"]!r}, tools=[], route=Simulator().route("openai-chat:gpt-5.2"))
out["reply"], out["history"] = chat.send("Thanks.").text, [it.text for it in chat.messages]
"""
    found = run(script)
    assert re.search(r"no provider named 'acme'.* install that package.* Pass route=", found["error"])
    assert "Re: Refunded 7." in found["history"] and found["history"][-1] == found["reply"] != ""


@pytest.mark.parametrize(
    ("file", "old", "new", "says"),
    [
        ("__init__.py", "from pathlib", "from acme_sdk", "the wire API 'acme' from toolshift_acme:API .*acme_sdk"),
        ("wire.py", "class AcmeWire", "class Other", "toolshift_acme.wire:AcmeWire"),
        ("data/hosts.toml", 'api = "acme"', 'api = "chat"', "hosts.toml .*must be 'acme'"),
        ("data/acme.toml", 'evidence = "docs"', "", "acme.toml .*evidence"),
    ],
)
@pytest.mark.slow
def test_a_broken_package_is_named_and_built_in_routes_never_look_for_it(installed, tmp_path, file, old, new, says):
    broken = shutil.copytree(installed, tmp_path / "site") / "toolshift_acme" / file
    broken.write_text(broken.read_text().replace(old, new))
    script = """
from toolshift import ConfigError, Conversation, Route
from toolshift.gateway.incoming import target_of
from toolshift_capabilities import plugins
Conversation("anthropic:claude-opus-5").preview("Hello.")
target_of("http://localhost/v1beta/models/gemini-helium:generateContent")
out["scans"] = plugins.installed.cache_info().misses
try:
    Route("acme:acme-1")
except ConfigError as error:
    out["error"] = str(error)
"""
    found = run(script, tmp_path / "site")
    assert found["scans"] == 0
    assert re.match(f"Cannot load .*{says}.* Repair or uninstall", found["error"])


def test_a_probe_of_a_host_whose_package_is_gone_stops_no_other_route(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_HOME", str(tmp_path))
    (tmp_path / "probes.toml").write_text('[["acme:acme-1"]]\ninline_tools = true\n')
    assert Route("anthropic:claude-opus-5").capabilities.known


def test_the_shim_can_be_called_in_an_added_api(installed, tmp_path):
    with (shutil.copytree(installed, tmp_path / "site") / "toolshift_acme" / "__init__.py").open("a") as package:
        package.write("""
from dataclasses import replace
from toolshift_adapters.api import InboundSpec
from toolshift_adapters.openai.chat.inbound import ChatCodec

class Codec(ChatCodec):
    api = "acme"

API = replace(API, inbound=InboundSpec("toolshift_acme:Codec", "/v1/reply", "acme"))
""")
    script = """
from toolshift import shim_http
from toolshift.testing import Simulator
import httpx2
sim = Simulator(["Hi."])
http = shim_http(httpx2.Client(transport=sim.transport), to=sim.route("openai-chat:gpt-5.2"))
body = {"model": "acme-1", "messages": [{"role": "user", "content": "Hello."}]}
out = http.post("http://localhost/v1/reply", json=body).json()
"""
    assert run(script, tmp_path / "site")["choices"][0]["message"]["content"] == "Hi."


def test_what_the_gateways_codecs_share_imports_no_apis_folder():
    sources = (ROOT / "adapters" / "toolshift_adapters" / "inbound").glob("*.py")
    imported = {name for it in sources for name in re.findall(r"from toolshift_adapters\.(\w+)", it.read_text())}
    assert "wire" in imported and imported.isdisjoint(home.split(":")[0].split(".")[1] for home in BUILT_IN.values())
