"""Conversations whose tools or system prompt change, played on the simulator for their cost."""

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from unittest import mock

import httpx2

from toolshift import Conversation, Tool, ToolSet, Usage
from toolshift.testing import Simulator, Turn, Use

# Each default model, with the strategy that makes it extend its prefix whatever that costs.
EXTENDING = {
    "anthropic:claude-opus-5": "native",
    "anthropic:claude-sonnet-5": "search",
    "openai:gpt-6.2-sol": "native",
    "gemini:gemini-4-hydrogen": "native",
    "gemini:gemini-3.8-flash": "dispatch",
}
KINDS = ("rotation", "flips", "outages", "removal", "growth", "system edits", "system flips")


def text(tokens, mark=""):
    return f"{mark} {'The quick brown fox. ' * (tokens // 5)}"


def made_up_tools(count, prefix="tool"):
    """About 250 tokens each, like the tools of GitHub's server."""
    fields = {f"field_{n}": {"type": "string", "description": text(25)} for n in range(5)}
    return [
        Tool(f"{prefix}_{n}", text(50, n), {"type": "object", "properties": fields}, lambda **_: text(150))
        for n in range(count)
    ]


def look_up() -> str:
    """Look something up."""
    return text(150)


@dataclass(frozen=True)
class Workload:
    tools: list = field(repr=False)
    offered: Callable[[int], list] = field(repr=False)
    """The tools of each turn."""
    history: int
    pause: float
    turns: int
    system: Callable[[int], str] = field(default=lambda turn: text(300), repr=False)
    calls: bool = True
    """Each turn makes a call, and so takes two requests."""
    thinks: bool = True

    def message(self, turn):
        return text(40 if turn else self.history, turn)

    def turn(self, *parts):
        return list(parts) if self.thinks else Turn(*parts, thinking=False)

    def play(self, model, **options):
        sim = Simulator(lambda view: self.turn(text(60)))
        route, tools = sim.route(model), ToolSet([look_up], hidden=self.tools)
        options |= {"clock": sim.clock, "on_cache_break": "allow"}
        chat = Conversation(route, tools, system=self.system(0), **options)
        for turn in range(self.turns):
            if turn and self.system(turn) != self.system(turn - 1):
                chat = Conversation.from_json(chat.to_json(), tools, route=route, system=self.system(turn), **options)
            chat.tools.only("look_up", *(tool.name for tool in self.offered(turn)))
            sim.queue(*[self.turn(Use("look_up"))] * self.calls)
            chat.send(self.message(turn))
            sim.requests.clear()
            sim.advance(self.pause)
        assert not sim.errors
        return chat


def of_kind(kind, size, history, pause, turns, period=1, calls=True, seed=0):
    """`size` tools change every `period` turns. A system prompt is as long as that many tools."""
    tools, shape = made_up_tools(max(4 * size, size + 20)), {"history": history, "pause": pause, "turns": turns}
    steady, changing = tools[-8:], tools[:size]

    def prompt(version):
        return text(250 * min(size, 40), f"Version {version}.")

    offered = {
        "rotation": lambda turn: random.Random(f"{seed} {turn // period}").sample(tools, size),
        "flips": lambda turn: steady if turn // period % 2 else changing,
        "outages": lambda turn: steady + changing * (turn % (period + 2) != 1),
        "removal": lambda turn: steady + changing * (turn < 2),
        "growth": lambda turn: steady + tools[: size * min(turn // period, 3)],
    }.get(kind, lambda turn: steady)
    system = {
        "system edits": lambda turn: prompt(turn // period),
        "system flips": lambda turn: prompt(turn // period % 2),
    }.get(kind, lambda turn: text(300))
    return Workload(tools, offered, **shape, system=system, calls=calls)


def grid(seed, cells):
    """The arguments of `of_kind`, drawn at random, each with a model."""
    draw = random.Random(seed)
    for number in range(cells):
        yield (
            list(EXTENDING)[number % len(EXTENDING)],
            {
                "kind": KINDS[number % len(KINDS)],
                "size": draw.choice([1, 3, 8, 30, 120]),
                "history": draw.choice([1_000, 5_000, 20_000, 55_000, 200_000]),
                "pause": draw.choice([5, 5, 60, 240, 600, 2_400, 7_200]),
                "turns": draw.choice([6, 12, 24]),
                "period": draw.choice([1, 1, 3]),
                "calls": draw.random() < 0.5,
                "seed": number,
            },
        )


def _messages(model, system, tools, history):
    declared = [{"name": it.name, "description": it.description, "input_schema": it.parameters} for it in tools]
    settings = {"model": model, "max_tokens": 2_000, "cache_control": {"type": "ephemeral"}}
    return "https://api.anthropic.com/v1/messages", {
        **settings,
        "system": system,
        "tools": declared,
        "messages": history,
    }


def _responses(model, system, tools, history):
    declared = [{"type": "function", **_function(it, "parameters"), "strict": False} for it in tools]
    opening = [{"role": "developer", "content": system}]
    return "https://api.openai.com/v1/responses", {"model": model, "tools": declared, "input": opening + history}


def _generate(model, system, tools, history):
    declared = [{"functionDeclarations": [_function(it, "parametersJsonSchema") for it in tools]}]
    contents = [
        it if "parts" in it else {"role": it["role"].replace("assistant", "model"), "parts": [{"text": it["content"]}]}
        for it in history
    ]
    url = f"https://generativelanguage.googleapis.com/v1beta/models/{model}:generateContent"
    return url, {"systemInstruction": {"parts": [{"text": system}]}, "tools": declared, "contents": contents}


def _function(tool, schema_field):
    return {"name": tool.name, "description": tool.description, schema_field: tool.parameters}


def _call_answered(provider, reply):
    """The model's turn as the provider gave it, and the result of the call that ends it."""
    if provider == "anthropic":
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "ok"}
        return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
    if provider == "openai":
        result = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"], "output": "ok"}
        return [*reply["output"], result]
    said = reply["candidates"][0]["content"]
    call = {key: value for key, value in said["parts"][-1]["functionCall"].items() if key != "args"}
    return [said, {"role": "user", "parts": [{"functionResponse": {**call, "response": {"output": "ok"}}}]}]


def billed(route, exchange):
    usage = exchange.usage
    return route.cost(Usage(usage.input, usage.cache_read, usage.cache_write, usage.output))


def as_client(workload, model, wrap=lambda http: http, *, in_loop=False):
    """What the workload costs a program that calls the provider's API itself, through `wrap(its HTTP client)`.

    With `in_loop` the turns are the requests of one tool loop.
    """
    sim, history, (provider, name) = Simulator(lambda view: Turn(text(60), thinking=False)), [], model.split(":")
    request = {"anthropic": _messages, "openai": _responses, "gemini": _generate}[provider]
    headers = {"x-api-key": uuid.uuid4().hex, "anthropic-version": "2026-10-21", "toolshift-conversation": "one"}
    http, route, cost = wrap(httpx2.Client(transport=sim.transport)), sim.route(model), 0
    sim.queue(*(Use(workload.offered(turn)[0].name) for turn in range(workload.turns - 1) if in_loop))
    with mock.patch("time.time", sim.clock):
        for turn in range(workload.turns):
            if not (in_loop and turn):
                history.append({"role": "user", "content": workload.message(turn)})
            url, body = request(name, workload.system(turn), workload.offered(turn), history)
            reply = http.post(url, headers=headers, json=body).raise_for_status().json()
            is_call = in_loop and turn + 1 < workload.turns
            history += _call_answered(provider, reply) if is_call else [{"role": "assistant", "content": text(60)}]
            cost += sum(billed(route, exchange) for exchange in sim.requests)
            sim.requests.clear()
            sim.advance(workload.pause)
    return cost
