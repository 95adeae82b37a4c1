"""LangChain's `create_agent`: a tool filter, tool search in dispatch mode, and provider blocks on system messages."""

import json

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, ToolSearchMiddleware
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage, SystemMessage, messages_from_dict, messages_to_dict
from langchain_core.tools import StructuredTool
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from langchain_openai.middleware import OpenAIPromptCachingMiddleware

from ..scenario import KEY, MAX_STEPS, MAX_TOKENS, OPUS
from .base import Contestant
from .by_hand import INLINE_BETA, ByHand


class Changing(AgentMiddleware):
    """Tools registered at run time. None is on the agent, so LangChain itself refuses one that is gone."""

    def __init__(self, way):
        super().__init__()
        self.way = way

    def wrap_model_call(self, request, handler):
        if self.way.system != self.way.plan.system:
            request = request.override(system_message=SystemMessage(self.way.system))
        return handler(self.way.shaped(request))

    def wrap_tool_call(self, request, handler):
        spec = self.way.offered.get(request.tool_call["name"])
        return handler(request.override(tool=self.way.tool(spec)) if spec else request)


class Filter(Contestant):
    label = "LangChain, filter"

    def set_up(self):
        self._tools = {}
        middleware = [*self.middleware(), *self._caching()]
        registered = [self.tool(spec) for spec in self.plan.fixed]
        self.agent = create_agent(self._model(), registered, system_prompt=self.plan.system, middleware=middleware)

    def middleware(self):
        return [Changing(self)]

    def shaped(self, request):
        return request.override(tools=[self.tool(spec) for spec in self.offered.values()])

    def run(self, message):
        state = {"messages": [*self.history, HumanMessage(message)]}
        self.history = self.agent.invoke(state, {"recursion_limit": 5 * MAX_STEPS})["messages"]

    def save(self):
        # The graph merges messages that share an id, and gives one to each that has none.
        return messages_to_dict([message.model_copy(update={"id": None}) for message in self.history])

    def load(self, text):
        self.history = messages_from_dict(json.loads(text))

    def tool(self, spec):
        if id(spec) not in self._tools:
            fields = {"name": spec.name, "description": spec.description, "args_schema": spec.parameters}
            self._tools[id(spec)] = StructuredTool(func=spec.handler, **fields)
        return self._tools[id(spec)]

    def _model(self):
        common = {"model": self.name, "api_key": KEY, "max_tokens": MAX_TOKENS, "max_retries": 0}
        if self.provider == "anthropic":
            return ChatAnthropic(**common, http_client=self.http())
        if self.provider == "openai":
            return ChatOpenAI(**common, http_client=self.http(), use_responses_api=True)
        interactions = self.provider == "gemini"
        client = {"transport": self.transport}
        return ChatGoogleGenerativeAI(**common, client_args=client, use_interactions_api=interactions)

    def _caching(self):
        if self.provider == "openai":
            return [OpenAIPromptCachingMiddleware(prompt_cache_key=lambda _: "benchmark")]
        return [AnthropicPromptCachingMiddleware()] if self.provider == "anthropic" else []


class Dispatch(Filter):
    """Every tool that can change is in the search catalogue, and the tool list never changes."""

    label = "LangChain, dispatch"
    timed = False

    def middleware(self):
        fixed = {spec.name for spec in self.plan.fixed}

        def catalogue(state, runtime):
            return [self.tool(spec) for name, spec in self.offered.items() if name not in fixed]

        return [Changing(self), ToolSearchMiddleware(searchable_tools=catalogue, loading="dispatch")]

    def shaped(self, request):
        return request


class Announcing(Changing):
    def before_model(self, state, runtime):
        blocks = self.way.by_hand.take_blocks()
        return {"messages": [SystemMessage(blocks)]} if blocks else None

    def wrap_tool_call(self, request, handler):
        # Returned by the tool itself, a `tool_reference` block would be turned into text.
        message = super().wrap_tool_call(request, handler)
        references, self.way.references = self.way.references, None
        return message.model_copy(update={"content": references}) if references else message


class Blocks(Filter):
    label = "LangChain, blocks by hand"
    timed = False

    def middleware(self):
        self.by_hand, self.references = ByHand(self.model, self.plan), None
        return [Announcing(self)]

    def carry(self, change):
        self.references = self.by_hand.carry(change, self.in_loop)

    def shaped(self, request):
        if self.provider == "anthropic":
            # LangChain would add this header with the first block, and a new header can cost the cache.
            betas = {"betas": [INLINE_BETA]} if self.model == OPUS else {}
            return request.override(tools=self.by_hand.claude_tools(), model_settings=request.model_settings | betas)
        tools = [self.tool(spec) for spec in self.by_hand.declared.values()]
        return request.override(tools=tools, tool_choice=self.by_hand.tool_choice(self.offered))


WAYS = [Filter, Dispatch, Blocks]
