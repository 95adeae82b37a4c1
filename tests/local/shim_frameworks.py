"""Agents built on LangChain and pydantic-ai. It runs in an environment that has them, and prints what happened."""

import asyncio
import json
import sys
import uuid

import anthropic
import httpx2
import openai
from google import genai

from toolshift import shim, shim_http
from toolshift.testing import Simulator, Use

SYSTEM = "You look after a repository. Work with care, and say what you did. " * 420
PATH = {"path": "a.py"}
# Each turn: the tools on offer, and what the model does.
TURNS = [
    (["read", "write"], [Use("read", PATH), "It is unused."]),
    (["delete", "read", "write"], [["Deleting.", Use("delete", PATH)], "It is gone."]),
    (["read", "delete"], [Use("write", PATH, force=True), Use("read", PATH), "I cannot write."]),
]
ran = []


def function(name):
    def run(path: str) -> str:
        ran.append(name)
        return "Done."

    run.__name__, run.__doc__ = name, f"Does {name}."
    return run


def langchain(sim, api, streams, to):
    from langchain_anthropic import ChatAnthropic
    from langchain_core.messages import HumanMessage, SystemMessage
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    options = {"api_key": uuid.uuid4().hex, "http_client": shim_http(httpx2.Client(transport=sim.transport), to=to)}
    if api == "messages":
        model = ChatAnthropic(model="claude-opus-5-6", max_tokens=2_000, **options)
    else:
        responses = api == "responses"
        model = ChatOpenAI(model="gpt-5.6-sol" if responses else "gpt-5.2", use_responses_api=responses, **options)
    history = [SystemMessage(SYSTEM)]
    for names, moves in TURNS:
        sim.queue(*moves)
        tools = {name: tool(function(name)) for name in names}
        bound = model.bind_tools(list(tools.values()))
        history.append(HumanMessage("Go on."))
        while True:
            reply, *chunks = bound.stream(history) if streams else [bound.invoke(history)]
            history.append(reply := sum(chunks, reply))
            history += [tools[call["name"]].invoke(call) for call in reply.tool_calls]
            if not reply.tool_calls:
                yield str(reply.text)
                break


def pydantic_ai(sim, api, streams, to):
    from pydantic_ai import Agent, FunctionToolset
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.google import GoogleProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    key, http = uuid.uuid4().hex, httpx2.AsyncClient(transport=sim.transport)
    if api == "messages":
        client = shim(anthropic.AsyncAnthropic(api_key=key, http_client=http), to=to)
        model = AnthropicModel("claude-opus-5-6", provider=AnthropicProvider(anthropic_client=client))
    elif api == "generate":
        options = {"httpx_async_client": http, "httpx_client": httpx2.Client(transport=sim.transport)}
        client = shim(genai.Client(api_key=key, http_options=options), to=to)
        model = GoogleModel("gemini-3.8-flash", provider=GoogleProvider(client=client))
    else:
        provider = OpenAIProvider(openai_client=shim(openai.AsyncOpenAI(api_key=key, http_client=http), to=to))
        model = OpenAIChatModel("gpt-5.2", provider=provider)
        model = OpenAIResponsesModel("gpt-5.6-sol", provider=provider) if api == "responses" else model

    async def ignore(context, events):
        async for _ in events:
            pass

    async def converse():
        agent, history, texts = Agent(model, instructions=SYSTEM), [], []
        for names, moves in TURNS:
            sim.queue(*moves)
            tools = FunctionToolset([function(name) for name in names])
            handler = ignore if streams else None
            result = await agent.run("Go on.", message_history=history, toolsets=[tools], event_stream_handler=handler)
            history = result.all_messages()
            texts.append(result.output)
        return texts

    return asyncio.run(converse())


def outcome(framework, api, streams, to):
    sim = Simulator()
    ran.clear()
    texts = list(
        {"langchain": langchain, "pydantic-ai": pydantic_ai}[framework](sim, api, streams, to and sim.route(to))
    )
    pairs = zip(sim.requests, sim.requests[1:], strict=False)
    return {
        "texts": texts,
        "ran": list(ran),
        "errors": [it.error for it in sim.requests if it.status != 200],
        "extends": [after.prompt[: len(before.prompt)] == before.prompt for before, after in pairs],
        "cached": sim.requests[-1].usage.cache_read > 0,
    }


if __name__ == "__main__":
    print(json.dumps([outcome(*case) for case in json.loads(sys.argv[1])]))
