"""openai-agents: hosted tool search on OpenAI, and its LiteLLM extension elsewhere."""

import json

from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    ToolSearchTool,
    set_tracing_disabled,
)
from agents.extensions.models.litellm_model import LitellmModel
from openai import AsyncOpenAI

from ..scenario import INTERACTIONS, KEY, MAX_STEPS, MAX_TOKENS
from .base import Contestant
from .with_litellm import PREFIXES, async_handler, caching

set_tracing_disabled(True)


class OpenAIAgents(Contestant):
    label = "openai-agents"

    @classmethod
    def reaches(cls, model):
        return model != INTERACTIONS

    def set_up(self):
        if self.provider == "openai":
            model, extra = OpenAIResponsesModel(self.name, AsyncOpenAI(api_key=KEY, http_client=self.async_http())), {}
        else:
            model = LitellmModel(f"{PREFIXES[self.provider]}/{self.name}", api_key=KEY)
            extra = {"client": async_handler(self.handle), **caching(self.provider)}
        settings = ModelSettings(max_tokens=MAX_TOKENS, extra_args=extra)
        self.agent = Agent("Reviewer", instructions=self.plan.system, model=model, model_settings=settings)
        self.carry(None)

    def run(self, message):
        config = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")
        said = [*self.history, {"role": "user", "content": message}]
        self.history = Runner.run_sync(self.agent, said, max_turns=MAX_STEPS, run_config=config).to_input_list()

    def hand_over(self, system):
        self.agent.instructions = system

    def carry(self, change):
        """The agent reads its list before each request, as it does `is_enabled`."""
        deferred = self.plan.hidden if self.provider == "openai" else []
        listed = [_tool(spec) for spec in self.offered.values() if spec not in deferred]
        searched = [*(_tool(spec, defer_loading=True) for spec in deferred), ToolSearchTool()] if deferred else []
        self.agent.tools = [*listed, *searched]


def _tool(spec, **options):
    async def invoke(context, arguments):
        return spec.handler(**json.loads(arguments))

    return FunctionTool(spec.name, spec.description, spec.parameters, invoke, strict_json_schema=False, **options)


WAYS = [OpenAIAgents]
