"""Agents as people write them against each SDK: their own history, their own loop, and a `tools` array they edit."""

import inspect
import json
import uuid

import anthropic
import httpx2
import openai
from google import genai

from tests.support.rig import extends
from toolshift import shim
from toolshift.testing import Simulator
from toolshift_adapters import bridge

SYSTEM = "You look after a repository. Work with care, and say what you did. " * 300
STYLES = ["plain", "stream", "async", "async stream"]
MACHINERY = ("call_tool", "tool_changes", "_v2", "available_tools", "reserved_placeholder")


def schema(parameter="path"):
    return {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]}


def done(value):
    return bridge.wait_for(value) if inspect.isawaitable(value) else value


def drained(events):
    async def gather():
        return [event async for event in events]

    return done(gather()) if hasattr(events, "__aiter__") else list(events)


class App:
    """`tools` maps each name to its one parameter."""

    def __init__(self, sim=None, style="plain", *, model=None, key=None, client=None, **options):
        self.sim, self.model = sim or Simulator(), model or self.model
        self.streams, self.is_async = "stream" in style, "async" in style
        self.key = key or uuid.uuid4().hex
        self.client = shim(client or self.connect(), **options)
        self.system, self.tools, self.extra = SYSTEM, {"read": "path", "write": "path"}, {}
        self.history, self.ran, self.seen, self.pieces = [], [], [], []

    def http(self):
        return (httpx2.AsyncClient if self.is_async else httpx2.Client)(transport=self.sim.transport)

    def say(self, text, on_call=None):
        self.history.append(self.user(text))
        while True:
            text, calls = self.step()
            if not calls:
                return text
            for _, name, arguments in calls:
                assert list(arguments) == [self.tools[name]]
                self.ran.append(name)
            if on_call:
                on_call()
            self.history += self.results(calls)

    def streamed(self, manager, final):
        """Goes through an SDK's streaming helper."""

        async def asynchronously():
            async with manager as stream:
                return [event async for event in stream], await getattr(stream, final)()

        if self.is_async:
            events, reply = done(asynchronously())
        else:
            with manager as stream:
                events, reply = list(stream), getattr(stream, final)()
        self.seen += events
        return reply

    def check(self):
        """No request was illegal, each extends the one before, and the application saw none of our machinery."""
        assert not self.sim.errors
        assert [it.error for it in self.sim.requests if it.status != 200] == []
        for before, after in zip(self.sim.requests, self.sim.requests[1:], strict=False):
            assert extends(after, before)
        self.check_unseen()

    def check_unseen(self):
        assert [word for word in MACHINERY if word in repr(self.seen)] == []


class Messages(App):
    model = "claude-opus-5-6"

    def connect(self):
        kind = anthropic.AsyncAnthropic if self.is_async else anthropic.Anthropic
        return kind(api_key=self.key, http_client=self.http(), max_retries=0)

    def user(self, text):
        return {"role": "user", "content": text}

    def results(self, calls):
        return [self.user([{"type": "tool_result", "tool_use_id": id, "content": "Done."} for id, _, _ in calls])]

    def step(self):
        tools = [{"name": name, "description": name, "input_schema": schema(it)} for name, it in self.tools.items()]
        request = {"model": self.model, "max_tokens": 2_000, "system": self.system, "tools": tools}
        request |= {"messages": self.history, **self.extra}
        messages = self.client.beta.messages if "betas" in request else self.client.messages
        if self.streams:
            reply = self.streamed(messages.stream(**request), "get_final_message")
        else:
            reply = done(messages.create(**request))
        self.seen.append(reply)
        self.history.append({"role": "assistant", "content": reply.content})
        calls = [(block.id, block.name, block.input) for block in reply.content if block.type == "tool_use"]
        assert reply.stop_reason == ("tool_use" if calls else "end_turn")
        self.output_tokens = reply.usage.output_tokens
        return "".join(block.text for block in reply.content if block.type == "text"), calls


class OpenAIApp(App):
    def connect(self):
        kind = openai.AsyncOpenAI if self.is_async else openai.OpenAI
        return kind(api_key=self.key, http_client=self.http(), max_retries=0)

    def user(self, text):
        return {"role": "user", "content": text}

    def functions(self):
        return [{"name": name, "description": name, "parameters": schema(it)} for name, it in self.tools.items()]


class Responses(OpenAIApp):
    model = "gpt-5.6-sol"
    chained = False

    def results(self, calls):
        return [{"type": "function_call_output", "call_id": id, "output": "Done."} for id, _, _ in calls]

    def step(self):
        tools = [{"type": "function", **function} for function in self.functions()]
        request = {
            "model": self.model,
            "instructions": self.system,
            "tools": tools,
            "input": self.history,
            **self.extra,
        }
        if self.streams:
            reply = self.streamed(self.client.responses.stream(**request), "get_final_response")
        else:
            reply = done(self.client.responses.create(**request))
        self.seen.append(reply)
        if self.chained:
            self.history, self.extra["previous_response_id"] = [], reply.id
        else:
            self.history += [item.to_dict() for item in reply.output]
            for item in self.history:
                item.pop("parsed_arguments", None)
        calls = [(it.call_id, it.name, json.loads(it.arguments)) for it in reply.output if it.type == "function_call"]
        assert sorted(tool.name for tool in reply.tools if tool.type == "function") == sorted(self.tools)
        self.output_tokens = reply.usage.output_tokens
        return reply.output_text, calls


class Chained(Responses):
    chained = True


class Chat(OpenAIApp):
    model = "gpt-5.2"

    def results(self, calls):
        return [{"role": "tool", "tool_call_id": id, "content": "Done."} for id, _, _ in calls]

    def step(self):
        tools = [{"type": "function", "function": function} for function in self.functions()]
        messages = [{"role": "system", "content": self.system}, *self.history]
        request = {"model": self.model, "tools": tools, "messages": messages, **self.extra}
        if self.streams:
            for tool in tools:
                tool["function"] |= {"strict": True}
                tool["function"]["parameters"] |= {"additionalProperties": False}
            stream = self.client.chat.completions.stream(**request, stream_options={"include_usage": True})
            reply = self.streamed(stream, "get_final_completion")
        else:
            reply = done(self.client.chat.completions.create(**request))
        self.seen.append(reply)
        message = reply.choices[0].message
        calls = [(it.id, it.function.name, json.loads(it.function.arguments)) for it in message.tool_calls or []]
        written = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments in calls
        ]
        self.history.append(
            {"role": "assistant", "content": message.content, **({"tool_calls": written} if calls else {})}
        )
        assert reply.choices[0].finish_reason == ("tool_calls" if calls else "stop")
        self.output_tokens = reply.usage.completion_tokens
        return message.content or "", calls


class GoogleApp(App):
    def connect(self):
        http = {
            "httpx_client": httpx2.Client(transport=self.sim.transport),
            "httpx_async_client": httpx2.AsyncClient(transport=self.sim.transport),
        }
        return genai.Client(
            api_key=self.key, http_options={**http, "api_version": "v1beta", "retry_options": {"attempts": 1}}
        )

    @property
    def api(self):
        return self.client.aio if self.is_async else self.client


class Interactions(GoogleApp):
    model = "gemini-4-hydrogen"

    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def results(self, calls):
        return [{"type": "function_result", "call_id": id, "name": name, "result": "Done."} for id, name, _ in calls]

    def step(self):
        tools = [
            {"type": "function", "name": name, "description": name, "parameters": schema(parameter)}
            for name, parameter in self.tools.items()
        ]
        request = {"model": self.model, "system_instruction": self.system, "tools": tools, "input": self.history}
        reply = done(self.api.interactions.create(**request, store=False, stream=self.streams, **self.extra))
        steps, usage = self.folded(drained(reply)) if self.streams else (reply.steps, reply.usage)
        steps = [step if isinstance(step, dict) else step.model_dump(exclude_none=True, mode="json") for step in steps]
        self.seen.append(steps)
        self.history += steps
        self.output_tokens = usage.total_output_tokens + (usage.total_thought_tokens or 0)
        text = "".join(part["text"] for step in steps if step["type"] == "model_output" for part in step["content"])
        return text, [(it["id"], it["name"], it["arguments"]) for it in steps if it["type"] == "function_call"]

    def folded(self, events):
        self.seen += events
        steps, written = [], {}
        for event in (event.model_dump(exclude_none=True, mode="json") for event in events):
            delta = event.get("delta", {})
            if event["event_type"] == "step.start":
                assert event["index"] == len(steps)
                steps.append(event["step"])
            elif delta.get("type") == "text":
                steps[-1].setdefault("content", []).append(delta)
            elif delta.get("type") == "arguments_delta":
                written[event["index"]] = written.get(event["index"], "") + delta["arguments"]
            elif "signature" in delta:
                steps[-1]["signature"] = delta["signature"]
        for index, text in written.items():
            steps[index]["arguments"] = json.loads(text)
        return steps, events[-1].interaction.usage


class Generate(GoogleApp):
    model = "gemini-3.8-flash"

    def user(self, text):
        return {"role": "user", "parts": [{"text": text}]}

    def results(self, calls):
        parts = [
            {"function_response": {"id": id, "name": name, "response": {"output": "Done."}}} for id, name, _ in calls
        ]
        return [{"role": "user", "parts": parts}]

    def step(self):
        functions = [{"name": name, "description": name, "parameters": schema(it)} for name, it in self.tools.items()]
        config = {"system_instruction": self.system, "tools": [{"function_declarations": functions}], **self.extra}
        create = self.api.models.generate_content_stream if self.streams else self.api.models.generate_content
        reply = done(create(model=self.model, contents=self.history, config=config))
        chunks = drained(reply) if self.streams else [reply]
        self.seen += [chunk.candidates for chunk in chunks]
        parts = [part for chunk in chunks for part in chunk.candidates[0].content.parts]
        self.history.append(genai.types.Content(role="model", parts=parts))
        assert chunks[-1].candidates[0].finish_reason == "STOP"
        usage = chunks[-1].usage_metadata
        self.output_tokens = usage.candidates_token_count + (usage.thoughts_token_count or 0)
        calls = [(call.id, call.name, call.args) for part in parts if (call := part.function_call)]
        return "".join(part.text or "" for part in parts), calls


APPS = [Messages, Responses, Chat, Interactions, Generate]
