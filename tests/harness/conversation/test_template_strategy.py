"""The `template` strategy, and the check of the server's own rendering that comes before it."""

from dataclasses import replace

import httpx2
import openai
import pytest

from tests.support.rig import STYLES, extends, speak
from toolshift import Conversation, Route, Store, Tool, shim
from toolshift.probe import Probe
from toolshift.testing import Fail, Simulator, Use

SERVER = "http://simulated.invalid/llamacpp/v1"


def tool(name, parameter="path"):
    return Tool(name, f"Does {name}.", {"type": "object", "properties": {parameter: {"type": "string"}}}, lambda: "Ok.")


def names(tools):
    return [it["function"]["name"] for it in tools]


class Server(httpx2.MockTransport):
    """The simulator, with a record of the checks. `answers` take the place of its answers to the first of them."""

    def __init__(self, *answers):
        super().__init__(self.answer)
        self.sim, self.answers, self.checks = Simulator(), list(answers), []

    def answer(self, request):
        if not request.url.path.endswith("/chat/completions"):
            self.checks.append(request)
            if self.answers:
                return self.answers.pop(0)
        response = self.sim.transport.handle_request(request)
        return httpx2.Response(response.status_code, headers=response.headers, content=response.read())

    def route(self, model="llamacpp:granite", **options):
        return Route(
            model, base_url=f"http://simulated.invalid/{model.partition(':')[0]}/v1", transport=self, **options
        )


def adding_strategy(route, style="send", **options):
    chat = Conversation(route, [tool("read")], **options)
    speak(chat, style, "Hello.")
    chat.tools.add(tool("lint"))
    return speak(chat, style, "Lint it.").steps[0].changes[0].strategy


def test_the_template_keeps_its_tools_while_the_grammar_gains_and_never_loses():
    server = Server()
    route = server.route(options={"chat_template_kwargs": {"enable_thinking": False}})
    chat = Conversation(route, [tool("edit"), tool("read")], on_cache_break="raise")
    chat.send("Hello.")
    chat.tools.add(tool("lint"), tool("test"), tool("read", "file"))
    server.sim.queue(Use("lint"), "Done.")
    assert chat.send("Lint it.").calls[0].status == "ok"
    chat.tools.remove("edit", "lint")
    server.sim.queue([Use("edit", force=True), Use("lint", force=True)], "Done.")
    assert [(call.name, call.status) for call in chat.send("Again.").calls] == [
        ("edit", "refused"),
        ("lint", "refused"),
    ]

    first, last = server.sim.requests[0].body, server.sim.requests[-1].body
    assert first["chat_template_kwargs"] == {"enable_thinking": False, "tools": first["tools"]}
    assert last["chat_template_kwargs"] == first["chat_template_kwargs"]
    assert names(last["tools"]) == ["edit", "read", "lint", "test"]
    assert list(last["tools"][1]["function"]["parameters"]["properties"]) == ["file"]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "string", "pattern": "^docs/"}, "docs/a.md", "a.md"),
        ({"type": "array", "items": {"anyOf": [True]}}, [1], 1),
        ({"type": "array", "prefixItems": [{"type": "integer"}], "items": False}, [1], [1, 2]),
        ({"type": "object", "properties": {"old": False}}, {}, {"old": 1}),
        ({"$ref": "#"}, {"it": {}}, {"it": 1}),
    ],
)
def test_a_schema_that_the_grammar_cannot_hold_is_sent_wider_and_still_enforced(schema, valid, invalid):
    server = Server()
    odd = Tool("odd", "Is odd.", {"type": "object", "properties": {"it": schema}}, lambda **_: "Ok.")
    chat = Conversation(server.route(), [odd], on_cache_break="raise")
    chat.send("Hello.")
    chat.tools.add(replace(odd, name="late"))
    server.sim.queue([Use(name, {"it": value}) for name in ("odd", "late") for value in (valid, invalid)], "Done.")

    assert [call.status for call in chat.send("Go.").calls] == ["ok", "invalid"] * 2
    [printed] = server.sim.requests[-1].body["chat_template_kwargs"]["tools"]
    assert printed["function"]["parameters"] == odd.parameters


def test_a_late_tool_can_be_forced_without_a_new_prefix():
    server = Server()
    chat = Conversation(server.route(), [tool("read")], on_cache_break="raise")
    chat.send("Hello.")
    chat.tools.add(tool("lint"))
    server.sim.queue(Use("lint"))
    chat.send("Go.", tool_choice="lint", max_steps=1)
    assert server.sim.requests[-1].body["tool_choice"]["function"] == {"name": "lint"}


def test_the_template_always_has_a_tool_to_print():
    body = Conversation(Server().route()).preview("Hello.").body
    assert names(body["chat_template_kwargs"]["tools"]) == ["available_tools"]


@pytest.mark.parametrize(("model", "path"), [("llamacpp:granite", "/apply-template"), ("vllm:qwen3", "/tokenize")])
@pytest.mark.parametrize("style", STYLES)
def test_the_server_is_asked_once_and_never_by_a_preview(model, path, style):
    server = Server()
    route = server.route(model, api_key="server-key", options={"extra_headers": {"x-team": "red"}})
    Conversation(route, [tool("read")]).preview("Hello.")
    assert not server.checks
    assert [adding_strategy(route, style), adding_strategy(server.route(model))] == ["template"] * 2
    [check] = server.checks
    assert check.url.path == f"/{route.provider}{path}"
    assert (check.headers["authorization"], check.headers["x-team"]) == ("Bearer server-key", "red")


def test_the_server_is_not_asked_where_another_strategy_is_chosen():
    server = Server()
    assert adding_strategy(server.route(), strategy="dispatch") == "dispatch"
    assert not server.checks and "chat_template_kwargs" not in server.sim.requests[-1].body


@pytest.mark.parametrize(
    "answer",
    [
        {"json": {"prompt": "printedtool callableonlytool"}},
        {"json": {"prompt": "Hello."}},
        {"json": ["printedtool"]},
        {"status_code": 404, "text": "Not found"},
        {"status_code": 500, "json": {"error": {"message": "The template failed."}}},
    ],
)
def test_a_failed_check_turns_it_off_for_the_whole_process(answer):
    server = Server(httpx2.Response(**{"status_code": 200, **answer}))
    assert [adding_strategy(server.route(), strategy=it, on_cache_break="allow") for it in ("auto", "template")] == [
        "resend"
    ] * 2
    assert len(server.checks) == 1
    assert not any("chat_template_kwargs" in exchange.body for exchange in server.sim.requests)


def test_a_server_that_was_still_loading_is_asked_again_by_the_next_conversation():
    server = Server(httpx2.Response(503, json={"error": {"message": "Loading model"}}))
    assert [adding_strategy(server.route(), on_cache_break="allow") for _ in range(3)] == [
        "resend",
        "template",
        "template",
    ]
    assert len(server.checks) == 2


def test_a_server_that_refuses_the_field_gets_a_new_tool_list():
    server = Server()
    server.sim.queue(Fail(400, "chat_template is not supported for Mistral tokenizers."))
    assert adding_strategy(server.route("vllm:mistral-small"), on_cache_break="allow") == "resend"


def test_a_stored_conversation_keeps_its_prefix_whatever_a_later_check_says(tmp_path):
    first, second = Server(), Server(httpx2.Response(404))
    with Store(f"sqlite:///{tmp_path}/chats.db") as store:
        store.create("chat", first.route(), [tool("read")]).send("Hello.")
        chat = store.open("chat", [tool("read")], route=second.route())
        chat.tools.add(tool("lint"))
        assert chat.send("Lint it.").steps[0].changes[0].strategy == "template"
    assert extends(second.sim.requests[0], first.sim.requests[0])


@pytest.mark.parametrize("confirms", [True, False])
def test_the_shim_checks_too_and_keeps_the_clients_own_template_arguments(confirms):
    server = Server(*[httpx2.Response(404)] * (not confirms))
    client = shim(openai.OpenAI(api_key=f"unused-{confirms}", base_url=SERVER), to=server.route())
    messages = []

    def send(*offered):
        messages.append({"role": "user", "content": "Go."})
        tools = [{"type": "function", "function": {"name": it, "parameters": {"type": "object"}}} for it in offered]
        extra = {"chat_template_kwargs": {"enable_thinking": False}}
        reply = client.chat.completions.create(model="any", messages=messages, tools=tools, extra_body=extra)
        messages.append(reply.choices[0].message.model_dump(exclude_none=True))
        return reply.choices[0].message

    send("read")
    server.sim.queue(Use("lint"))
    assert send("read", "lint").tool_calls[0].function.name == "lint"

    before, after = server.sim.requests
    assert extends(after, before) is confirms and len(server.checks) == 1
    assert names(after.body["tools"]) == (["read", "lint"] if confirms else ["lint", "read"])
    assert after.body["chat_template_kwargs"] == {"enable_thinking": False} | (
        {"tools": before.body["tools"]} if confirms else {}
    )


def test_the_shim_leaves_template_arguments_that_are_no_object_for_the_server_to_refuse():
    server = Server()
    client = shim(openai.OpenAI(api_key="unused", base_url=SERVER, max_retries=0), to=server.route())
    request = {"messages": [{"role": "user", "content": "Go."}], "tools": []}
    with pytest.raises(openai.BadRequestError):
        client.chat.completions.create(model="any", **request, extra_body={"chat_template_kwargs": "{}"})


@pytest.mark.parametrize(("model", "verdict"), [("granite", "works"), ("smollm3", "loses cache")])
def test_the_probe_finds_it_on_an_unknown_server(model, verdict):
    def obedient(view):
        weather = view.find("get_weather")
        if weather and "weather" in view.last_user_text and not view.results:
            return Use("get_weather", dict.fromkeys(weather.parameters["properties"], "Lisbon"))
        return "Fine."

    route = Simulator(obedient).route(f"openai-chat:{model}", base_url=SERVER)
    probe = Probe(route, padding=300)
    probe.mechanisms = ("template_tools",)
    [finding] = probe.run().findings
    assert (finding.verdict, finding.value, finding.registry) == (verdict, verdict == "works", False)
