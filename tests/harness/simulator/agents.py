"""The smallest agent for each wire API, written on the real SDKs, that replays what it is given."""

import json

import anthropic
import httpx2
import openai
from google import genai

LONG = "The cache is worth keeping. " * 1200
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Where it is."}}}


def http(sim):
    return httpx2.Client(transport=sim.transport)


def claude_client(sim, max_retries=1):
    return anthropic.Anthropic(api_key="dummy", http_client=http(sim), timeout=5, max_retries=max_retries)


def openai_client(sim):
    return openai.OpenAI(api_key="dummy", http_client=http(sim))


def gemini_client(sim, api_version="v1beta", **options):
    clients = {"httpx_client": http(sim), "httpx_async_client": httpx2.AsyncClient(transport=sim.transport)}
    settings = {"api_version": api_version, "retry_options": {"attempts": 1}, **clients}
    return genai.Client(api_key="dummy", http_options=settings, **options)


class Agent:
    """`send` makes one request, and returns the reply's text and its calls as (id, name, arguments)."""

    model = ""

    def __init__(self, sim, tools=("read",), *, model=None, stream=False, client=None, **options):
        self.sim, self.stream, self.options = sim, stream, options
        self.model = model or self.model
        self.client = client or self.connect(sim)
        self.tools = [self.tool(tool) if isinstance(tool, str) else tool for tool in tools]
        self.history = []

    def say(self, text):
        self.user(text)
        return self.send()

    def user(self, text):
        self.history.append({"role": "user", "content": text})

    @property
    def last(self):
        return self.sim.requests[-1]


class Claude(Agent):
    model = "claude-opus-5"
    connect = staticmethod(claude_client)

    @staticmethod
    def tool(name, schema=SCHEMA, **extra):
        return {"name": name, "description": f"The {name} tool.", "input_schema": schema, **extra}

    def send(self):
        request = {"max_tokens": 2000, "cache_control": {"type": "ephemeral"}, "tools": self.tools, **self.options}
        request = {name: value for name, value in request.items() if value is not None}
        if self.stream:
            with self.client.beta.messages.stream(model=self.model, messages=self.history, **request) as events:
                message = events.get_final_message()
        else:
            message = self.client.beta.messages.create(model=self.model, messages=self.history, **request)
        self.history.append({"role": "assistant", "content": message.to_dict(warnings=False)["content"]})
        text = "".join(block.text for block in message.content if block.type == "text")
        return text, [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]

    def answer(self, calls, text="Fine."):
        self.user([{"type": "tool_result", "tool_use_id": id, "content": text} for id, _, _ in calls])

    def system(self, *blocks):
        self.history.append({"role": "system", "content": list(blocks)})


class Responses(Agent):
    model = "gpt-5.6-sol"
    connect = staticmethod(openai_client)

    @staticmethod
    def tool(name, schema=SCHEMA, **extra):
        return {"type": "function", "name": name, "description": f"The {name} tool.", "parameters": schema, **extra}

    def send(self):
        request = {"model": self.model, "input": self.history, "tools": self.tools, "store": False, **self.options}
        if self.stream:
            events = list(self.client.responses.create(**request, stream=True))
            output = [event.item for event in events if event.type == "response.output_item.done"]
            text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        else:
            response = self.client.responses.create(**request)
            output, text = response.output, response.output_text
        self.history += [item.to_dict(warnings=False) for item in output]
        return text, [(i.call_id, i.name, json.loads(i.arguments)) for i in output if i.type == "function_call"]

    def answer(self, calls, text="Fine."):
        self.history += [{"type": "function_call_output", "call_id": id, "output": text} for id, _, _ in calls]

    def add(self, *tools):
        self.history.append({"type": "additional_tools", "role": "developer", "tools": list(tools)})


class Chat(Agent):
    model = "gpt-5.2"
    connect = staticmethod(openai_client)

    @staticmethod
    def tool(name, schema=SCHEMA, **extra):
        function = {"name": name, "description": f"The {name} tool.", "parameters": schema, **extra}
        return {"type": "function", "function": function}

    def send(self):
        request = {"model": self.model, "messages": self.history, "extra_body": {"tools": self.tools}, **self.options}
        if self.stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                events.until_done()
                message = events.current_completion_snapshot.choices[0].message
        else:
            message = self.client.chat.completions.create(**request).choices[0].message
        self.history.append(message.to_dict())
        calls = message.tool_calls or []
        return message.content or "", [(c.id, c.function.name, json.loads(c.function.arguments)) for c in calls]

    def answer(self, calls, text="Fine."):
        self.history += [{"role": "tool", "tool_call_id": id, "content": text} for id, _, _ in calls]


class Interactions(Agent):
    model = "gemini-4-hydrogen"
    connect = staticmethod(gemini_client)
    tool = staticmethod(Responses.tool)

    def user(self, text):
        self.history.append({"type": "user_input", "content": [{"type": "text", "text": text}]})

    def send(self):
        body = {"input": self.history, "tools": self.tools, "store": False, **self.options}
        reply = self.client.interactions.create(model=self.model, input=[], stream=self.stream, extra_body=body)
        steps = self.fold(reply) if self.stream else [step.model_dump(exclude_none=True) for step in reply.steps]
        self.history += steps
        text = "".join(step["content"][0]["text"] for step in steps if step["type"] == "model_output")
        return text, [(s["id"], s["name"], s["arguments"]) for s in steps if s["type"] == "function_call"]

    @staticmethod
    def fold(events):
        steps, text = [], ""
        for event in events:
            if event.event_type == "step.start":
                steps, text = [*steps, event.step.model_dump(exclude_none=True)], ""
            elif event.event_type == "step.delta" and event.delta.type == "thought_signature":
                steps[-1]["signature"] = event.delta.signature
            elif event.event_type == "step.delta":
                text += event.delta.text if event.delta.type == "text" else event.delta.arguments
            elif event.event_type == "step.stop" and text:
                is_call = steps[-1]["type"] == "function_call"
                steps[-1] |= (
                    {"arguments": json.loads(text)} if is_call else {"content": [{"type": "text", "text": text}]}
                )
        return steps

    def answer(self, calls, text="Fine."):
        self.history += [
            {"type": "function_result", "call_id": id, "name": name, "result": text} for id, name, _ in calls
        ]


class Generate(Agent):
    model = "gemini-3.8-flash"
    connect = staticmethod(gemini_client)

    @staticmethod
    def tool(name, schema=SCHEMA):
        return {"name": name, "description": f"The {name} tool.", "parameters_json_schema": schema}

    def user(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}]})

    def send(self):
        config = {"tools": [{"function_declarations": self.tools}], "automatic_function_calling": {"disable": True}}
        request = {"model": self.model, "contents": self.history, "config": config | self.options}
        models = self.client.models
        chunks = (
            list(models.generate_content_stream(**request)) if self.stream else [models.generate_content(**request)]
        )
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts or []]
        self.history.append({"role": "model", "parts": [part.model_dump(exclude_none=True) for part in parts]})
        calls = [part.function_call for part in parts if part.function_call]
        return "".join(part.text or "" for part in parts), [(call.id, call.name, call.args) for call in calls]

    def answer(self, calls, text="Fine."):
        parts = [{"function_response": {"id": id, "name": name, "response": {"output": text}}} for id, name, _ in calls]
        self.history.append({"role": "user", "parts": parts})


AGENTS = [Claude, Responses, Chat, Interactions, Generate]


def rejection(agent):
    """Send, expect the SDK to raise, and return the message that the simulator gave."""
    try:
        agent.send()
    except Exception as error:
        assert agent.last.status >= 400, repr(error)
        assert (getattr(error, "status_code", None) or error.code) == agent.last.status
        return agent.last.error
    raise AssertionError("The request was accepted.")


def extends(later, earlier):
    return later.prompt[: len(earlier.prompt)] == earlier.prompt
