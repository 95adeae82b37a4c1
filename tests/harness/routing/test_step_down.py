import pytest

from tests.support.rig import SYSTEM, extends
from toolshift import CacheBreakWarning, Conversation, RequestRejected, Tool
from toolshift.testing import Fail, Simulator, Use

OPUS = "anthropic:claude-opus-5"
FIRST = Tool("first", "", {}, lambda: "ran")
LATE = Tool("late", "", {}, lambda: "ran")


def after_adding(sim, model=OPUS, **options):
    chat = Conversation(sim.route(model), [FIRST], system=SYSTEM, **options)
    chat.send("Hello.")
    chat.tools.add(LATE)
    return chat


@pytest.mark.parametrize("model", [OPUS, "anthropic:claude-opus-5-6", "openai:gpt-5.4", "gemini:gemini-4-hydrogen"])
def test_a_host_that_rejects_changes_costs_one_request_once(model):
    sim = Simulator(proxy="rejects_changes")
    chat = after_adding(sim, model, on_cache_break="raise")
    sim.queue(Use("late"))
    with pytest.warns(CacheBreakWarning, match="Going on without inline_tools"):
        reply = chat.send("Go.")
    assert (reply.calls[0].status, reply.steps[0].reasons[0].cause) == ("ok", "step_down")

    sim.queue("Hi.", Use("late"))
    assert after_adding(sim, model).send("Go.").calls[0].status == "ok"
    assert [request.status for request in sim.requests].count(400) == 1
    assert extends(sim.requests[-2], sim.requests[-3])


def test_a_stripped_beta_header_is_named_as_the_likely_cause():
    chat = after_adding(Simulator(proxy="strips_betas"))
    with pytest.warns(CacheBreakWarning, match="proxy has probably stripped"):
        chat.send("Go.")


def test_a_host_without_the_inline_beta_falls_back_to_references(sim):
    sim.queue(Fail(400, "Unexpected value(s) `inline-tools-2026-09-15` for the `anthropic-beta` header."))
    with pytest.warns(CacheBreakWarning):
        chat = after_adding(sim)
    assert chat.send("Go.").steps[0].changes[0].strategy == "native"
    assert sim.requests[-1].headers["anthropic-beta"].split(",")[0] == "mid-conversation-tool-changes-2026-07-01"


def test_an_unexplained_400_on_first_use_gets_one_trial(sim):
    chat = after_adding(sim, on_cache_break="allow")
    sim.queue(Fail(400, "Bad request."))
    assert chat.send("Go.").steps[0].changes[0].strategy == "resend"


def test_a_trial_that_fails_too_is_forgotten_and_the_first_error_stands(sim):
    chat = after_adding(sim)
    sim.queue(Fail(400, "The first."), Fail(400, "The second."))
    with pytest.raises(RequestRejected, match="The first"):
        chat.send("Go.")
    assert chat.send("Go.").steps[0].changes[0].strategy == "native"
    sim.queue(Fail(400, "Proven mechanisms are not suspected."))
    with pytest.raises(RequestRejected):
        chat.send("Again.")


@pytest.mark.parametrize(
    ("model", "message", "opaque"),
    [
        ("anthropic:claude-opus-5-6", "The block is bound to a different conversation.", "signature"),
        ("openai:gpt-5.6-sol", "The encrypted content for item rs_1 could not be verified.", "encrypted_content"),
    ],
)
def test_thinking_that_is_no_longer_valid_is_left_out_and_the_request_retried(sim, model, message, opaque):
    chat = after_adding(sim, model)
    sim.queue(Fail(400, message))
    with pytest.warns(CacheBreakWarning, match="Earlier thinking"):
        chat.send("Go.")
    assert [opaque in str(request.body) for request in sim.requests[1:]] == [True, False]


def test_a_server_with_no_tool_support_can_still_chat(sim):
    sim.queue(Fail(400, "this model does not support tools"))
    assert Conversation(sim.route("openai-chat:gpt-5.2"), on_cache_break="allow").send("Hello.").text == "OK."
    assert "tools" not in sim.requests[-1].body


def test_a_mechanism_that_the_process_has_seen_work_is_not_suspected(sim):
    after_adding(sim).send("Go.")
    chat = after_adding(sim)
    sim.queue(Fail(400, "Something passing."))
    with pytest.raises(RequestRejected):
        chat.send("Go.")
    assert chat.send("Go.").steps[0].changes[0].strategy == "native"
