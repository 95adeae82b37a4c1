"""The converted model and its server are fit for the tests that lean on them."""

import json

import openai

from tests.local.llama import MODEL_ALIAS

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Get the current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def test_the_model_calls_a_tool_and_the_server_reuses_the_prompt(llama):
    request = {
        "model": MODEL_ALIAS,
        "messages": [{"role": "user", "content": "What is the weather in Lisbon?"}],
        "tools": [WEATHER],
        "temperature": 0,
    }
    with openai.OpenAI(base_url=f"{llama}/v1", api_key="dummy", max_retries=0) as client:
        first = client.chat.completions.create(**request, max_tokens=60)
        again = client.chat.completions.create(**request, max_tokens=1)

    [call] = first.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("get_weather", {"city": "Lisbon"})
    assert again.usage.prompt_tokens_details.cached_tokens >= again.usage.prompt_tokens - 1
