"""What Claude and Gemini say of a reply: how it ended, what it used and what the model thought."""

import json

import pytest

from tests.support.rig import STYLES, SYSTEM, extends, speak
from toolshift import ProviderUnavailable, ToolSet, Usage
from toolshift.testing import Fail, Search, Turn, Use
from toolshift_adapters.api import wire_for
from toolshift_adapters.wire import Pass, Request

CLAUDE, INTERACTIONS, GENERATE = MODELS = [
    "anthropic:claude-opus-5-6",
    "gemini:gemini-4-hydrogen",
    "gemini-generate:gemini-3.8-flash",
]
BROKEN_OFF = [
    *((CLAUDE, reason) for reason in ("server_timeout", "compaction", "something_new")),
    *((INTERACTIONS, reason) for reason in ("idle", "requires_continuation", "something_new")),
    *((GENERATE, reason) for reason in ("OTHER", "ESCALATION", "PUP_LIMITED_DISABLED", "MISSING_THOUGHT_SIGNATURE")),
    *((GENERATE, reason) for reason in ("FINISH_REASON_UNSPECIFIED", "CONTINUATION")),
]


@pytest.mark.parametrize("style", STYLES[:2])
@pytest.mark.parametrize(("model", "reason"), [*BROKEN_OFF, (GENERATE, "UNEXPECTED_TOOL_CALL")])
def test_a_reply_that_broke_off_is_not_finished_and_runs_no_call(sim, start, model, reason, style):
    paid = []

    def pay() -> None:
        """Pay."""
        paid.append(True)

    chat = start([pay], model)
    sim.queue(Turn("I will pa", Use("pay"), stop=reason))
    reply = speak(chat, style, "Pay.")
    expected = "malformed" if reason == "UNEXPECTED_TOOL_CALL" else "incomplete"
    assert (reply.stop, reply.text, paid) == (expected, "I will pa", [])
    assert chat.send().stop == "end"


def test_on_vertex_a_call_beside_an_undeclared_one_does_not_run(sim, start):
    def pay() -> str:
        """Pay."""
        return "Paid."

    sim.queue(Use("gone", force=True), [Use("pay"), Use("gone", force=True)], "I cannot.")
    reply = start([pay], "vertex:gemini-4-hydrogen").send("Pay.")
    assert [call.status for call in reply.calls] == ["refused", "invalid", "invalid"]


def test_a_stop_sequence_is_a_finished_reply(sim, start):
    sim.queue(Turn("Done", stop="stop_sequence"))
    assert start().send("Go.").stop == "end"


@pytest.mark.parametrize("style", STYLES[:2])
def test_a_failed_interaction_gives_its_cause(sim, start, style):
    sim.queue(Turn("Half", stop="failed"))
    with pytest.raises(ProviderUnavailable, match="The model could not finish its reply"):
        speak(start(model=INTERACTIONS), style, "Go.")


@pytest.mark.parametrize(("code", "stop"), [("safety", "refusal"), ("unexpected_tool_call", "malformed")])
def test_an_interaction_that_failed_by_the_models_doing_is_a_billed_reply(code, stop):
    response = {"status": "failed", "errors": [{"code": code}], "usage": {"total_input_tokens": 7}}
    answer = wire_for("interactions").read(response)
    assert (answer.stop, answer.usage) == (stop, Usage(7))


def test_geminis_tool_passes_are_billed_but_are_not_the_context(sim, start):
    def note() -> None:
        """Take a note."""

    sim.queue([Search("note"), Search("note"), "Found it."])
    step = start(ToolSet(searchable=[note]), INTERACTIONS, system=SYSTEM, hosted_search=True).send("Find.").steps[0]
    assert step.usage.prompt == 3 * step.context.prompt == sim.requests[0].usage.prompt_tokens

    usage = {"promptTokenCount": 50, "toolUsePromptTokenCount": 900, "candidatesTokenCount": 5}
    answer = wire_for("generate").read({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})
    assert answer.passes == (Pass(Usage(900), aside=True), Pass(Usage(50, output=5)))


@pytest.mark.parametrize("model", [CLAUDE, GENERATE])
def test_a_stream_that_is_left_has_reported_its_prompt(sim, start, model):
    route = sim.route(model)
    accumulator = route.wire.accumulator()
    assert accumulator.usage_so_far() == Usage()
    events = route.connection.stream(Request(route.name, start(model=model, system=SYSTEM).preview("Hi.").body, {}))
    accumulator.add(next(events))
    events.close()
    assert accumulator.usage_so_far().prompt == sim.requests[0].usage.prompt_tokens > 0


def test_counts_that_are_not_numbers_report_nothing():
    accumulator = wire_for("generate").accumulator()
    accumulator.add({"usageMetadata": {"promptTokenCount": "many"}})
    assert accumulator.usage_so_far() == Usage()


@pytest.mark.parametrize("field", ["metadata", "usage"])
def test_an_interaction_reports_its_usage_as_it_goes(field):
    usage = {"total_input_tokens": 90, "total_cached_tokens": 40, "total_thought_tokens": 7}
    accumulator = wire_for("interactions").accumulator()
    accumulator.add(
        {"event_type": "step.stop", "index": 0, field: {"total_usage": usage} if field == "metadata" else usage}
    )
    accumulator.add({"event_type": "step.start", "index": 1, "step": {"type": "model_output"}})
    assert accumulator.usage_so_far() == Usage(50, 40, output=7)


@pytest.mark.parametrize("effort", [None, "high"])
@pytest.mark.parametrize("model", [*MODELS, "bedrock:anthropic.claude-opus-5", "vertex:gemini-4-hydrogen"])
def test_thinking_text_is_asked_for_in_the_same_way_every_time(sim, start, model, effort):
    chat = start(model=model, effort=effort, system=SYSTEM, on_cache_break="raise")
    assert "".join(it.text for it in chat.stream("Hello.") if it.type == "thinking") == "Thinking it over."
    chat.send("Again.")
    assert chat.messages[-1].thinking == "Thinking it over."
    assert extends(sim.requests[1], sim.requests[0])


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("anthropic:claude-opus-4-8", {}),
        ("anthropic:claude-opus-5", {"effort": "none"}),
        ("anthropic:claude-opus-5", {"route": {"options": {"thinking": {"type": "disabled"}}}}),
        ("anthropic:claude-opus-5", {"route": {"overrides": {"thinking_text": False}}}),
        ("anthropic:claude-opus-5", {"route": {"base_url": "http://localhost:1"}}),
        (INTERACTIONS, {"route": {"options": {"generation_config": {"thinking_summaries": "none"}}}}),
        (GENERATE, {"route": {"options": {"generationConfig": {"thinkingConfig": {"thinkingBudget": 0}}}}}),
        (GENERATE, {"route": {"options": {"generation_config": {"seed": 1}}}}),
    ],
)
def test_thinking_text_is_not_asked_for_where_that_could_be_refused(sim, start, model, options):
    start(model=model, **options).send("Hello.")
    sent = json.dumps(sim.requests[0].body)
    assert not any(word in sent for word in ("display", "includeThoughts", '"auto"', "adaptive"))


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (CLAUDE, "thinking.adaptive.display: Extra inputs are not permitted"),
        (INTERACTIONS, "Unknown parameter 'thinking_summaries'."),
        (GENERATE, "Thinking_config.include_thoughts is only enabled when thinking is enabled."),
    ],
)
def test_a_host_that_refuses_thinking_text_goes_on_without_it(sim, start, model, said):
    chat = start(model=model, on_cache_break="allow")
    sim.queue(Fail(400, said))
    assert (chat.send("Hello.").text, chat.messages[-1].thinking) == ("OK.", "")
