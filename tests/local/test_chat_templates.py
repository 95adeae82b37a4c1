"""Our requests under real chat templates. llama.cpp renders each prompt, and a script stands in for the model."""

import json
import re
from itertools import pairwise
from os.path import commonprefix

import httpx2
import pytest

from tests.local.llama import MODEL_ALIAS, fetch_templates, install, serve
from toolshift import Context, Conversation, Route, Tool, ToolSet

TEMPLATES = [
    "ByteDance-Seed-OSS",
    "deepseek-ai-DeepSeek-V3.2",
    "deepseek-ai-DeepSeek-V4",
    "GLM-4.7-Flash",
    "google-gemma-4-31B-it",
    "HuggingFaceTB-SmolLM3-3B",
    "ibm-granite-granite-4.1",
    "Kimi-K2-Thinking",
    "Kimi-K3",
    "LFM2.5-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct",
    "MiniMax-M3",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "Mistral-Small-3.2-24B-Instruct-2506",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "openai-gpt-oss-120b",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "Qwen3-Coder",
    "Qwen3.5-4B",
    "unsloth-mistral-Devstral-Small-2507",
]
# Its template reads the tools from another variable.
WITHOUT_THE_STRATEGY = {"HuggingFaceTB-SmolLM3-3B"}
# The user's words, the model's thinking and text, and each result hold one of these.
MARK = re.compile(r"mark\d+x")


class ScriptedServer(httpx2.HTTPTransport):
    """Has the real server render each request, and answers it with the next of `calls`, or with text for None."""

    def __init__(self, calls):
        super().__init__()
        self.calls, self.prompts = iter(calls), []

    def handle_request(self, request):
        if not request.url.path.endswith("/chat/completions"):
            return super().handle_request(request)
        url = request.url.copy_with(path="/apply-template")
        rendered = super().handle_request(httpx2.Request("POST", url, content=request.read()))
        body = json.loads(rendered.read())
        assert rendered.status_code == 200, body
        self.prompts.append(body["prompt"])
        turn = len(self.prompts)
        message = {"role": "assistant", "content": f"Said mark1{turn}x.", "reasoning_content": f"Thought mark2{turn}x."}
        if name := next(self.calls):
            function = {"name": name, "arguments": "{}"}
            if name not in [tool["function"]["name"] for tool in json.loads(request.content)["tools"]]:
                function = {"name": "call_tool", "arguments": json.dumps({"name": name, "arguments": {}})}
            call = {"id": f"call{turn:05}", "type": "function", "function": function}
            message |= {"content": "", "tool_calls": [call]}
        return httpx2.Response(200, json={"choices": [{"message": message, "finish_reason": "stop"}]})


def play(url, *, changes, **options):
    """The prompts of one conversation. Without `changes`, the same turns are taken with every tool declared."""
    results = (f"Result mark3{number}x." for number in range(99))

    def tool(name, description="Does its work."):
        schema = {"type": "object", "properties": {"text": {"type": "string", "description": "Any text."}}}
        return Tool(name, description, schema, lambda **_: next(results))

    def change(tools, add=(), remove=()):
        if changes:
            tools.remove(*remove)
            tools.add(*add)

    in_loop = iter([{"add": ["lint"]}, {"add": ["read"], "remove": ["edit"]}, {"add": ["test"]}])

    def unlock(context: Context) -> str:
        """Changes the tools."""
        change(context.tools, **next(in_loop))
        return next(results)

    first, late = [tool("read"), unlock], [tool(name, f"Runs the late{name}.") for name in ("lint", "edit", "test")]
    server = ScriptedServer(["read", "unlock", "lint", None, "edit", "unlock", "read", None, "lint", "unlock", None])
    route = Route(f"llamacpp:{MODEL_ALIAS}", base_url=f"{url}/v1", transport=server, **options)
    tools = ToolSet(first, hidden=late) if changes else ToolSet(first + late)
    chat = Conversation(route, tools, system="You review code.", on_cache_break="raise")

    chat.send("Asked mark41x.")
    change(chat.tools, add=["edit"], remove=["read"])
    chat.send("Asked mark42x.")
    change(chat.tools, add=[tool("read", "Runs the lateread.")])
    chat.send("Asked mark43x.", max_steps=1)
    if changes:
        chat.instruct("Follow the lateinstruction.")
    chat.send(max_steps=1)
    # The user speaks while results are still unanswered.
    chat.send("Asked mark44x.")
    return server.prompts, {made.strategy for step in chat.steps for made in step.changes}


def kept(prompts):
    """For each prompt: the marks that the next one keeps, the characters that it loses, and all of its marks."""
    prefixes = ((commonprefix(pair), pair[0]) for pair in pairwise(prompts))  # noqa: RUF071
    return [(MARK.findall(prefix), len(earlier) - len(prefix), MARK.findall(earlier)) for prefix, earlier in prefixes]


def served(name):
    return serve(install(), context=512, template=fetch_templates() / f"{name}.jinja")


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_change_makes_a_template_fail_or_keep_less_of_its_prefix(name):
    with served(name) as url:
        unchanged, _ = play(url, changes=False)
        templated = play(url, changes=True, overrides={"dispatch": True})
        dispatched = play(url, changes=True, overrides={"template_tools": False, "dispatch": True})

    assert templated[1] == {"dispatch" if name in WITHOUT_THE_STRATEGY else "template", "notice"}
    assert dispatched[1] == {"dispatch", "notice"}
    for prompts, _ in (templated, dispatched):
        assert all(f"late{it}" in prompts[-1] for it in ("lint", "edit", "test", "read", "instruction"))
        for (marks, lost, _), (usual_marks, usual_lost, every) in zip(kept(prompts), kept(unchanged), strict=True):
            assert marks == usual_marks
            # Where the template itself drops a part of the history, our notices in that part go with it.
            assert lost <= usual_lost or usual_marks != every


def test_a_notice_as_a_user_message_makes_qwen_drop_the_loops_reasoning():
    with served("Qwen-Qwen3-0.6B") as url:
        ours, _ = play(url, changes=True)
        as_user, _ = play(url, changes=True, overrides={"alternating_roles": False})
    assert "mark21x" in ours[2] and "mark21x" not in as_user[2]
