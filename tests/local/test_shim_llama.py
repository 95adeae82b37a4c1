"""Code written for Claude's tool changes drives a real local model, and the server's own counts show the cache kept."""

import anthropic
import httpx2
import pytest

from toolshift import Route, shim


def tool(name, description, parameter, **fields):
    schema = {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}
    return {"name": name, "description": description, "input_schema": schema, **fields}


def change(kind, name):
    return {"role": "system", "content": [{"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}]}


@pytest.mark.parametrize("streams", [False, True])
def test_tool_addition_drives_the_local_model_and_keeps_its_cache(llama, streams):
    nowhere = httpx2.MockTransport(lambda request: pytest.fail("A request went to the client's own provider."))
    route = Route(
        "openai-chat:granite", base_url=f"{llama}/v1", options={"temperature": 0}, overrides={"dispatch": True}
    )
    client = shim(
        anthropic.Anthropic(api_key=f"unused-{streams}", http_client=httpx2.Client(transport=nowhere)), to=route
    )
    tools = [
        tool("read_file", "Read a text file.", "path"),
        tool("get_weather", "Get the current weather in a city.", "city", defer_loading=True),
    ]
    messages, usages = [], []

    def send(*new):
        messages.extend(new)
        request = {"model": "claude-opus-5", "max_tokens": 48, "tools": tools, "messages": messages}
        request["betas"] = ["mid-conversation-tool-changes-2026-07-01"]
        if streams:
            with client.beta.messages.stream(**request) as stream:
                reply = stream.get_final_message()
        else:
            reply = client.beta.messages.create(**request)
        messages.append({"role": "assistant", "content": reply.content})
        usages.append(reply.usage)
        return reply

    send({"role": "user", "content": "Say hello."})
    reply = send({"role": "user", "content": "What is the weather in Tokyo?"}, change("addition", "get_weather"))
    call = reply.content[-1]
    assert (call.type, call.name, call.input) == ("tool_use", "get_weather", {"city": "Tokyo"})
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Sunny, 21 degrees."}
    assert "21" in send({"role": "user", "content": [result]}).content[0].text
    send({"role": "user", "content": "Thank you."}, change("removal", "read_file"))

    prompts = [usage.input_tokens + usage.cache_read_input_tokens for usage in usages]
    print("Prompt tokens:", prompts, "cached:", [usage.cache_read_input_tokens for usage in usages])
    assert all(usage.cache_read_input_tokens >= before for before, usage in zip(prompts, usages[1:], strict=False))
