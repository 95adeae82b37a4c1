"""Every row of the route table, with the strategies that it must use."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Row:
    model: str
    add: str
    remove: str
    redefine: str
    add_in_loop: str = ""
    remove_in_loop: str = ""
    options: dict = field(default_factory=dict)
    label: str = ""

    def __str__(self):
        return self.label or self.model

    def strategy(self, kind, in_loop):
        add, remove = self.add, self.remove
        if in_loop:
            add, remove = self.add_in_loop or add, self.remove_in_loop or remove
        return {"add": add, "remove": remove, "redefine": add if in_loop else self.redefine}[kind]


NO_INLINE = {"overrides": {"inline_tools": False, "redefine": "no"}}

# A model that nothing is known of keeps its prefix at an addition only if its user asks for that.
DISPATCHING = {"overrides": {"dispatch": True}}
UNKNOWN_SERVER = {"base_url": "http://localhost:1/v1", **DISPATCHING}

ROWS = [
    Row("anthropic:claude-opus-5", "native", "native", "native"),
    Row("anthropic:claude-opus-5-6", "native", "native", "native"),
    Row("anthropic:claude-opus-5-6", "native", "native", "native", options=NO_INLINE, label="claude-by-reference"),
    Row("bedrock:us.anthropic.claude-opus-5-5", "native", "native", "native"),
    Row("bedrock:global.anthropic.claude-haiku-4-5-20251001-v1:0", "search", "notice", "search"),
    Row("vertex-anthropic:claude-opus-5", "native", "native", "native"),
    Row("foundry:claude-sonnet-5-5", "native", "native", "native"),
    Row("anthropic:claude-sonnet-5", "search", "notice", "search"),
    Row("openai:gpt-5.6-sol", "native", "mask", "native"),
    Row("openai:gpt-6.2-sol", "native", "mask", "native"),
    Row("openai:gpt-5.4", "native", "mask", "native"),
    Row("azure:prod", "dispatch", "mask", "dispatch", options={"overrides": {"model": "gpt-5.6-sol"}}),
    Row("openai-chat:gpt-5.2", "dispatch", "mask", "dispatch"),
    Row("gemini:gemini-4-hydrogen", "native", "native", "native", "dispatch", "notice"),
    Row("gemini:gemini-3.8-flash", "dispatch", "notice", "dispatch"),
    Row("gemini-generate:gemini-3.8-flash", "dispatch", "notice", "dispatch"),
    Row("vertex:gemini-4-hydrogen", "dispatch", "notice", "dispatch"),
    Row("openai-chat:granite", "dispatch", "notice", "dispatch", options=UNKNOWN_SERVER),
    Row("litellm:anthropic/claude-opus-5", "dispatch", "notice", "dispatch"),
]

DEEPSEEK_MESSAGES = {"base_url": "https://api.deepseek.com/anthropic"}
PLAIN = ("dispatch", "notice", "dispatch")

# The other hosts, each under the simulator's rules for it.
HOST_ROWS = [
    Row("openrouter:anthropic/claude-opus-5.5", *PLAIN),
    Row("openrouter:qwen/qwen3-max", *PLAIN),
    Row("openrouter:openai/gpt-5.2", *PLAIN),
    Row("deepseek:deepseek-v4-pro", *PLAIN),
    Row("anthropic:deepseek-flash", "native", "notice", "native", options=DEEPSEEK_MESSAGES),
    Row("moonshot:kimi-k3", "native", "notice", "native"),
    Row("moonshot:kimi-k2.6", *PLAIN),
    Row("xai:grok-4.3", *PLAIN),
    Row("mistral:mistral-medium-latest", *PLAIN),
    Row("groq:openai/gpt-oss-120b", *PLAIN),
    Row("cerebras:gpt-oss-120b", *PLAIN),
    Row("zai:glm-5.2", *PLAIN),
    Row("alibaba:qwen3-max", *PLAIN),
    Row("fireworks:accounts/fireworks/models/qwen3p7-plus", *PLAIN),
    Row("together:zai-org/GLM-5.3", *PLAIN),
    Row("ollama:qwen3", *PLAIN, options=DISPATCHING),
    Row("vllm:qwen3", "template", "notice", "template"),
    Row("vllm:openai/gpt-oss-20b", *PLAIN, options=DISPATCHING),
    Row("vllm:zai-org/GLM-5.3", "search", "notice", "search"),
    Row("llamacpp:granite", "template", "notice", "template"),
    Row("llamacpp:smollm3", *PLAIN, options=DISPATCHING),
]

# One model for each wire API.
WIRES = [
    "anthropic:claude-opus-5-6",
    "openai:gpt-5.6-sol",
    "openai-chat:gpt-5.2",
    "gemini:gemini-4-hydrogen",
    "gemini-generate:gemini-3.8-flash",
]
