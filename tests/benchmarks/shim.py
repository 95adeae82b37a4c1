"""What the shim and `toolshift serve` cost, side by side with no shim and with LiteLLM's proxy.

    python -m tests.benchmarks.shim [overhead] [latency] [streams] [memory] [many_tools] [stored] [locked] [crowded]

The upstream is a canned reply in process for `overhead`, and the simulator on loopback for the others.
"""

import asyncio
import itertools
import json
import os
import platform
import re
import secrets
import socket
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import anthropic
import httpx2
import openai
import psutil
from google import genai

from tests.benchmarks.backend import described, stored_bytes
from tests.harness.gateway.serving import Served, running, serve
from tests.support.environments import OFFLINE, environment
from toolshift import Store, shim
from toolshift.testing import Simulator, Turn

LITELLM = "litellm[proxy]==1.108.22"
MESSAGES, TOOLS, STREAMS, CONVERSATIONS = 100, 100, 200, 10_000
MANY_TOOLS, CROWD = 403, 1_000
MODEL, CLAUDE = "gpt-5.2", "claude-opus-5"
KEY = f"sk-{secrets.token_hex(32)}"
WORDS = "The quick brown fox jumps over the lazy dog, and then looks round for more to do. " * 4


def function(number):
    properties = {name: {"type": "string", "description": f"The {name} to use."} for name in ("path", "mode", "note")}
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    return {"name": f"tool_{number}", "description": WORDS[:160], "parameters": parameters}


def chat_request(history, functions):
    return {"model": MODEL, "messages": history, "tools": [{"type": "function", "function": it} for it in functions]}


def large_functions():
    """About 1.2 kB each, which is the size of the tools of real MCP servers."""
    fields = (described(number) for number in range(MANY_TOOLS))
    return [{"name": f"tool_{n}", "description": text, "parameters": schema} for n, (text, schema) in enumerate(fields)]


def large_conversation(requests):
    history, opening, functions = [], uuid.uuid4().hex, large_functions()
    for turn in range(requests):
        history.append({"role": "user", "content": f"{opening} {turn}"})
        yield list(history), functions
        history.append({"role": "assistant", "content": WORDS})


def canned(request):
    """The same words in each API's form, so that nearly all of the time measured is the client's."""
    path, said = request.url.path, [{"type": "output_text", "text": WORDS}]
    tokens = len(request.content) // 4
    if path.endswith("/messages"):
        reply = {"content": [{"type": "text", "text": WORDS}], "usage": {"cache_read_input_tokens": tokens}}
    elif path.endswith("/responses"):
        reply = {"id": uuid.uuid4().hex, "output": [{"type": "message", "role": "assistant", "content": said}]}
    elif path.endswith("/completions"):
        reply = {"choices": [{"message": {"role": "assistant", "content": WORDS}, "finish_reason": "stop"}]}
    else:
        reply = {"candidates": [{"content": {"role": "model", "parts": [{"text": WORDS}]}, "finishReason": "STOP"}]}
    counts = {"input_tokens": tokens, "prompt_tokens": tokens, "cached_tokens": tokens}
    google = {"promptTokenCount": tokens, "cachedContentTokenCount": tokens}
    return httpx2.Response(
        200, json={**({"usageMetadata": google} if "candidates" in reply else {"usage": counts}), **reply}
    )


def messages_request(history, functions):
    tools = [
        {"name": it["name"], "description": it["description"], "input_schema": it["parameters"]} for it in functions
    ]
    return {"model": CLAUDE, "max_tokens": 999, "messages": history, "tools": tools}


def ask_messages(client, history, functions):
    return client.messages.with_raw_response.create(**messages_request(history, functions)).headers


def ask_responses(client, history, functions):
    tools = [{"type": "function", **it} for it in functions]
    return client.responses.with_raw_response.create(model="gpt-5.6-sol", input=history, tools=tools).headers


def ask_chat(client, history, functions):
    return client.chat.completions.with_raw_response.create(**chat_request(history, functions)).headers


def ask_generate(client, history, functions):
    roles = {"user": "user", "assistant": "model"}
    contents = [{"role": roles[it["role"]], "parts": [{"text": it["content"]}]} for it in history]
    config = {"tools": [{"function_declarations": functions}], "automatic_function_calling": {"disable": True}}
    return client.models.generate_content(
        model="gemini-3.8-flash", contents=contents, config=config
    ).sdk_http_response.headers


def conversation(length):
    """The history and tools of each request. Every one swaps a tool."""
    history, opening = [], uuid.uuid4().hex
    for turn in range(length // 2):
        history.append({"role": "user", "content": f"{opening} {turn} {WORDS}"})
        yield list(history), [function(number) for number in (*range(TOOLS - 1), TOOLS + turn % 5)]
        history.append({"role": "assistant", "content": WORDS})


def named(opening):
    return {"toolshift-conversation": opening[:32], "content-type": "application/json"}


def overhead():
    print(f"In process: median ms a request, at about {MESSAGES} messages and {TOOLS} tools, swapping a tool each time")
    print(f"  {'':26}{'SDK alone':>10}{'with shim':>11}{'added':>8}")
    http = httpx2.Client(transport=httpx2.MockTransport(canned))
    # With no call in its history, a conversation that drops tools is recognised only by the header.
    given = {"api_key": "dummy", "http_client": http, "default_headers": named("one")}
    google = genai.Client(api_key="dummy", http_options={"httpx_client": http, "headers": named("one")})
    for name, client, ask in [
        ("Anthropic Messages", anthropic.Anthropic(**given), ask_messages),
        ("OpenAI Responses", openai.OpenAI(**given), ask_responses),
        ("OpenAI Chat", openai.OpenAI(**given), ask_chat),
        ("Gemini generateContent", google, ask_generate),
    ]:
        shimmed, pairs = shim(client), []
        for _ in range(4):
            for history, functions in itertools.islice(conversation(MESSAGES + 20), MESSAGES // 2 - 12, None):
                began = time.process_time()
                ask(client, history, functions)
                between = time.process_time()
                headers = ask(shimmed, history, functions)
                if len(history) > MESSAGES - 20:
                    assert headers["toolshift-prefix"] == "held"
                    pairs.append((between - began, time.process_time() - between))
        alone, with_shim = (1_000 * statistics.median(times) for times in zip(*pairs, strict=True))
        added = 1_000 * statistics.median(after - before for before, after in pairs)
        print(f"  {name:26}{alone:10.1f}{with_shim:11.1f}{added:8.1f}")


def litellm_proxy(stack, upstream):
    python = environment("litellm-proxy", LITELLM, with_checkout=False)
    routes = {
        MODEL: {"model": f"openai/{MODEL}", "api_base": f"{upstream}/v1", "api_key": "dummy"},
        CLAUDE: {"model": f"anthropic/{CLAUDE}", "api_base": upstream, "api_key": "dummy"},
    }
    config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "config.yaml"
    config.write_text(
        json.dumps({"model_list": [{"model_name": name, "litellm_params": it} for name, it in routes.items()]})
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python.with_name("litellm"), "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    environ = {**OFFLINE, "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": KEY}
    return stack.enter_context(running(command, lambda _: f"http://127.0.0.1:{port}/health/liveliness", environ))


def cpu_seconds(pid):
    return sum(psutil.Process(pid).cpu_times()[:2]) if pid else 0


def latency(upstream):
    print(f"Over HTTP: ms a request, median, 95th percentile, median added, and mean CPU. Against {LITELLM}")
    with ExitStack() as stack, httpx2.Client(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
        routed = ["--to", f"openai-chat:{MODEL}", "--base-url", f"{upstream}/v1", "--transparent"]
        routed += ["--route", f"{CLAUDE}=anthropic:{CLAUDE}"]
        keys = {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": upstream}
        servers = {
            "upstream alone": Served(upstream, None),
            "toolshift, forwarding": stack.enter_context(forwarding(upstream)),
            "toolshift, with a route": stack.enter_context(serve(*routed, env=keys)),
            "LiteLLM proxy": litellm_proxy(stack, upstream),
        }
        small = [([{"role": "user", "content": f"Hello {number}."}], [function(0)]) for number in range(120)]
        large = [it for _ in range(4) for it in list(conversation(MESSAGES + 20))[MESSAGES // 2 - 12 :]]
        for label, requests in [
            ("1 message, 1 tool", small),
            (f"{MESSAGES} messages, {TOOLS} tools", large),
            (f"{MANY_TOOLS} large tools, first requests", [it for _ in range(50) for it in large_conversation(1)]),
            (f"{MANY_TOOLS} large tools, later requests", list(large_conversation(60))),
        ]:
            times, cpu = {name: [] for name in servers}, {name: cpu_seconds(it.pid) for name, it in servers.items()}
            for history, functions in requests:
                # Chat Completions takes at most 128 tools, so the longest lists go to the Messages API.
                path, request, headers = "chat/completions", chat_request, named(history[0]["content"])
                if len(functions) == MANY_TOOLS:
                    path, request, headers = "messages", messages_request, headers | {"anthropic-version": "2026-10-21"}
                content = json.dumps(request(history, functions))
                for name, server in servers.items():
                    began = time.perf_counter()
                    response = http.post(f"{server.url}/v1/{path}", content=content, headers=headers)
                    times[name].append(1_000 * (time.perf_counter() - began))
                    assert WORDS in response.text, (name, response.text)
            print(f"  {label}")
            for name, taken in times.items():
                taken, alone = taken[10:], times["upstream alone"][10:]
                added = statistics.median(after - before for before, after in zip(alone, taken, strict=True))
                median, slow = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
                used = 1_000 * (cpu_seconds(servers[name].pid) - cpu[name]) / len(requests)
                print(f"    {name:26}{median:8.1f}{slow:8.1f}{added:8.1f}{used:8.1f}")


def forwarding(upstream, *flags):
    return serve("--upstream", f"openai={upstream}", "--upstream", f"anthropic={upstream}", "--transparent", *flags)


def many_connections():
    limits = httpx2.Limits(max_connections=None)
    return httpx2.AsyncClient(headers={"authorization": f"Bearer {KEY}"}, timeout=120, limits=limits)


def streams(upstream):
    open_now = most = 0

    async def one(http, url, number):
        nonlocal open_now, most
        request = chat_request([{"role": "user", "content": f"Slowly, {number}."}], [function(0)]) | {"stream": True}
        async with http.stream("POST", f"{url}/v1/chat/completions", json=request) as response:
            most = max(most, open_now := open_now + 1)
            lines = [line[6:] async for line in response.aiter_lines() if line.startswith("data: {")]
        open_now -= 1
        return "".join(json.loads(line)["choices"][0]["delta"].get("content") or "" for line in lines) == WORDS

    async def all_at_once(url):
        async with many_connections() as http:
            return sum(await asyncio.gather(*(one(http, url, number) for number in range(STREAMS))))

    print(f"{STREAMS} slow streams at once")
    with forwarding(upstream) as served:
        for name, url in [("upstream alone", upstream), ("toolshift", served.url)]:
            most, began = 0, time.perf_counter()
            whole = asyncio.run(all_at_once(url))
            print(f"  {name:16}{whole} arrived whole, {most} open together, in {time.perf_counter() - began:.1f} s")


def memory(upstream):
    print("Resident memory of `toolshift serve`, over conversations of two requests and 10 tools")
    with forwarding(upstream) as served, httpx2.Client(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
        for number in range(1, CONVERSATIONS + 1):
            for history, functions in conversation(4):
                request, headers = chat_request(history, functions[-10:]), named(history[0]["content"])
                response = http.post(f"{served.url}/v1/chat/completions", json=request, headers=headers)
            assert response.headers["toolshift-prefix"] == "held"
            if number == 1 or number % (CONVERSATIONS // 4) == 0:
                print(
                    f"  after {number:6,}: {psutil.Process(served.pid).memory_info().rss / 2**20:6.1f} MiB", flush=True
                )


def many_tools(upstream):
    print(f"Resident memory of `toolshift serve`, over conversations of one request and {MANY_TOOLS} large tools")
    with forwarding(upstream) as served, httpx2.Client(headers={"authorization": f"Bearer {KEY}"}, timeout=60) as http:
        functions = large_functions()
        for number in range(1, 601):
            request = chat_request([{"role": "user", "content": f"Hello {number}."}], functions)
            http.post(f"{served.url}/v1/chat/completions", json=request).raise_for_status()
            if number in (1, 300, 600):
                print(f"  after {number:6,}: {psutil.Process(served.pid).memory_info().rss / 2**20:6.1f} MiB")


def stored(upstream):
    print(f"Stored for 30 requests with {MANY_TOOLS} large tools, and the time in the system prompt")
    for label, headers in [("with an id", named("one")), ("with none", {})]:
        with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "shim.db")) as store:
            plain = openai.OpenAI(api_key="dummy", base_url=f"{upstream}/v1", default_headers=headers)
            with plain, shim(plain, store=store, transparent=True) as client:
                for minute, (history, functions) in enumerate(large_conversation(30)):
                    system = {"role": "system", "content": f"It is 9:{minute:02}. {WORDS * 12}"}
                    ask_chat(client, [system, *history], functions)
            print(f"  {label:12}{stored_bytes(store) / 1e6:.2f} MB")


def locked(upstream):
    async def one(http, url, number):
        began, request = time.perf_counter(), chat_request([{"role": "user", "content": f"{number}"}], [function(0)])
        (await http.post(f"{url}/v1/chat/completions", json=request)).raise_for_status()
        return f"{time.perf_counter() - began:.2f}"

    async def at_once(url):
        async with many_connections() as http:
            return ", ".join(sorted(await asyncio.gather(*(one(http, url, number) for number in range(8)))))

    print("Seconds for each of 8 requests at once, with a SQLite store")
    with tempfile.TemporaryDirectory() as folder, forwarding(upstream, "--store", f"{folder}/shim.db") as served:
        asyncio.run(at_once(served.url))
        print(f"  {'free':14}{asyncio.run(at_once(served.url))}")
        with closing(sqlite3.connect(f"{folder}/shim.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            for label in ("locked", "still locked"):
                print(f"  {label:14}{asyncio.run(at_once(served.url))}")


def crowded(upstream):
    async def status(url, key, text):
        """It uses a plain socket, because a client's pool of this many connections would be what was measured."""
        body = json.dumps(chat_request([{"role": "user", "content": text}], [function(0)]) | {"stream": True})
        reader, writer = await asyncio.open_connection(url.host, url.port)
        with closing(writer):
            head = f"Host: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
            writer.write(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}".encode())
            return int((await reader.readline()).split()[1])

    async def run(url):
        crowd = [asyncio.create_task(status(url, KEY, "Very slowly.")) for _ in range(CROWD)]
        answered, held = await asyncio.wait(crowd, timeout=30)
        print(f"  {len(held)} are open, and the rest got {dict(Counter(it.result() for it in answered))}")
        for label, key in [("the same key", KEY), ("another key", "sk-another")]:
            began = time.perf_counter()
            print(
                f"  {label} gets {await status(url, key, 'Hello.')} in {1_000 * (time.perf_counter() - began):.0f} ms"
            )

    print(f"One key tries to hold {CROWD:,} streams")
    with forwarding(upstream) as served:
        asyncio.run(run(httpx2.URL(served.url)))


def run_upstream():
    def script(view):
        return Turn(WORDS, delay={"Slowly,": 0.25, "Very": 60}.get(view.last_user_text.split()[0], 0))

    with Simulator(script, record=False).serve() as url:
        print(url, flush=True)
        threading.Event().wait()


OVER_HTTP = {it.__name__: it for it in (latency, streams, memory, many_tools, stored, locked, crowded)}


def main(parts):
    print(f"Python {platform.python_version()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    if "overhead" in parts:
        overhead()
    if over_http := [part for name, part in OVER_HTTP.items() if name in parts]:
        command = [sys.executable, "-m", __spec__.name, "upstream"]
        with running(command, lambda said: (url := re.search(r"http://\S+", said)) and url[0]) as upstream:
            for part in over_http:
                part(upstream.url)


if __name__ == "__main__":
    if sys.argv[1:] == ["upstream"]:
        run_upstream()
    else:
        main(sys.argv[1:] or ["overhead", *OVER_HTTP])
