"""One bad turn never poisons a conversation."""

import asyncio
import json
import threading
import traceback
from contextlib import suppress

import httpx2
import pytest

from tests.support.rig import STYLES, Rig
from tests.support.routes import WIRES
from toolshift import (
    AuthenticationFailed,
    ContextOverflow,
    Conversation,
    Media,
    ProviderError,
    ProviderUnavailable,
    RateLimited,
    RequestRejected,
    Route,
    Tool,
    ToolshiftError,
)
from toolshift.testing import Fail, Turn, Unknown, Use

READ = Use("read", {"v1": "a long argument that can be cut in the middle"})


def goes_on(rig):
    rig.sim.queue(READ, "Fine.")
    assert rig.send("And now?").text == "Fine."
    assert not rig.sim.errors


def user_texts(chat):
    return [message.text for message in chat.messages if message.role == "user"]


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize(
    ("fail", "error", "kept"),
    [
        (Fail(401), AuthenticationFailed, False),
        (Fail(400, "Could not process image"), RequestRejected, False),
        (Fail(400, "prompt is too long: 9 tokens > 8 maximum"), ContextOverflow, False),
        (Fail(429), RateLimited, True),
        (Fail(500), ProviderUnavailable, True),
        (Fail(), ProviderUnavailable, True),
    ],
    ids=["401", "400", "overflow", "429", "500", "dropped"],
)
def test_a_failed_request_is_a_typed_error_and_the_next_one_is_legal(model, fail, error, kept):
    with Rig(model, STYLES[(WIRES.index(model) + (fail.status or 0)) % 4], compact_at=None) as rig:
        rig.send("Hello.")
        rig.sim.queue(fail)
        with pytest.raises(error) as caught:
            rig.send("Doomed.")
        assert type(caught.value) is error
        assert not type(caught.value.__cause__).__module__.startswith(("toolshift", "builtins"))
        goes_on(rig)
        assert ("Doomed." in user_texts(rig.chat)) == kept


@pytest.mark.parametrize("retry", [(), ("Where is it?",)])
def test_a_retry_does_not_say_the_message_twice(retry):
    with Rig(WIRES[0]) as rig:
        rig.sim.queue(Fail(529))
        with pytest.raises(ProviderUnavailable):
            rig.send("Where is it?")
        rig.send(*retry)
        assert user_texts(rig.chat) == ["Where is it?"]


@pytest.mark.parametrize("model", [*WIRES, "bedrock:anthropic.claude-opus-5"])
@pytest.mark.parametrize("style", ["stream", "astream"])
@pytest.mark.parametrize("how", [{}, {"clean": True}, {"status": 503}], ids=["dies", "ends early", "error event"])
def test_a_broken_stream_raises_and_its_call_never_runs(model, style, how):
    with Rig(model, style) as rig:
        rig.sim.queue(Fail(after=1 if "generate" in model else 4, turn=["Let me look at that file.", READ], **how))
        with pytest.raises(ProviderUnavailable):
            rig.send("Read it.")
        assert rig.ran == []
        goes_on(rig)
        rig.check()


@pytest.mark.parametrize("model", WIRES)
def test_a_stalled_stream_times_out(sim, model):
    with sim.serve() as url:
        chat = Conversation(Route(model, base_url=url, transparent=True, timeout=0.3, max_retries=0))
        sim.queue(Fail(after=1, stall=3))
        with pytest.raises(ProviderUnavailable, match=r"(?i)time"):
            list(chat.stream("Hello."))


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("style", ["send", "astream"])
@pytest.mark.parametrize(
    ("turn", "stop"),
    [
        (Turn(READ, stop="max_tokens"), "max_tokens"),
        (Turn(), "empty"),
        (Turn(" \n"), "empty"),
        (Turn(stop="refusal"), "refusal"),
        (Turn("Here.", Unknown()), "end"),
    ],
    ids=["cut off", "empty", "blank", "refusal", "unknown block"],
)
def test_an_odd_reply_has_a_clear_stop_and_runs_nothing(model, style, turn, stop):
    with Rig(model, style, on_cache_break="allow") as rig:
        rig.send("Hello.")
        rig.chat.tools.add("delete")
        rig.sim.queue(turn)
        assert rig.send("Go.").stop == stop
        assert rig.ran == []
        goes_on(rig)
        assert rig.sim.requests[-1].view.find("delete")


@pytest.mark.parametrize("model", WIRES[1:3])
def test_malformed_arguments_are_an_error_result_and_are_not_sent_back(model):
    with Rig(model) as rig:
        rig.sim.queue(Use("read", raw='{"v1": "unclosed'), READ, "Done.")
        assert [call.status for call in rig.send("Go.").calls] == ["invalid", "ok"]
        assert "unclosed" not in str(rig.sim.requests[-1].body)
        rig.check()


@pytest.mark.parametrize("model", WIRES[3:])
def test_a_malformed_call_is_asked_for_again_a_few_times(model):
    with Rig(model) as rig:
        rig.sim.queue(Turn(stop="malformed_call"), "Second try.", *[Turn(stop="malformed_call")] * 3)
        assert rig.send("Go.").text == "Second try."
        assert rig.send("Again.").stop == "malformed"
        goes_on(rig)


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize(
    "content", [b"<html>Sign in</html>", b"{}", b"[]", b'{"content": 3, "output": 3, "choices": 3}']
)
def test_a_200_that_is_no_response_is_a_typed_error(model, content):
    kind = "text/html" if content.startswith(b"<") else "application/json"
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=content, headers={"content-type": kind}))
    with pytest.raises(ProviderUnavailable):
        Conversation(Route(model, transport=transport, max_retries=0)).send("Hello.")


@pytest.mark.parametrize(
    "given",
    [
        {"api_key": "sk-very-secret"},
        {"base_url": "http://localhost:1?code=sk-very-secret"},
        {"base_url": "http://me:sk-very-secret@localhost:1"},
        {"options": {"extra_headers": {"Gateway-Auth": "Bearer sk-very-secret"}}},
        {"options": {"metadata": {"accessToken": "sk-very-secret"}}},
    ],
)
def test_a_key_that_a_provider_echoes_stays_out_of_the_error(sim, start, given):
    sim.queue(Fail(401, "Incorrect API key provided: sk-very-secret"))
    with pytest.raises(AuthenticationFailed) as caught:
        start(route=given).send("Hello.")
    assert "very-secret" not in "".join(traceback.format_exception(caught.value)[-1:]) + repr(vars(caught.value))
    assert (caught.value.__cause__, caught.value.__suppress_context__) == (None, True)


def test_an_error_can_still_name_the_beta_that_the_caller_sent(start):
    with pytest.raises(RequestRejected, match="no-such-beta-2026"):
        start(route={"options": {"extra_headers": {"anthropic-beta": "no-such-beta-2026"}}}).send("Hello.")


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("at", ["text", "call", "result"])
def test_leaving_a_stream_early_leaves_the_conversation_legal(model, at):
    with Rig(model) as rig:
        rig.sim.queue(["Looking.", READ])
        for event in rig.chat.stream("Go."):
            if event.type == at:
                break
        assert len(rig.ran) == (at == "result")
        assert rig.chat.pending == []
        goes_on(rig)
        rig.check()


@pytest.mark.anyio
@pytest.mark.parametrize("model", WIRES)
async def test_after_breaking_out_of_an_async_stream_one_can_send_at_once(model):
    with Rig(model) as rig:
        async for _ in rig.chat.astream("Go."):
            break
        assert (await rig.chat.asend("Next.")).text == "OK."
        assert user_texts(rig.chat) == ["Go.", "Next."]


@pytest.mark.anyio
async def test_cancelling_keeps_finished_results_and_interrupts_the_rest(sim, start):
    started, cancelled = asyncio.Event(), asyncio.Event()

    async def quick():
        return "kept"

    async def slow():
        started.set()
        try:
            await asyncio.sleep(30)
        finally:
            cancelled.set()

    chat = start([quick, slow])
    sim.queue([Use("quick"), Use("slow")])
    task = asyncio.create_task(chat.asend("Go."))
    await started.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.wait_for(cancelled.wait(), 10)
    assert [call.status for call in chat.messages[-1].calls] == ["ok", "interrupted"]
    assert (await chat.asend("What happened?")).text == "OK."


def test_ctrl_c_in_a_handler_reaches_the_caller_and_the_call_is_not_run_again(sim, start):
    runs = []

    def stop():
        runs.append(threading.get_ident())
        raise KeyboardInterrupt

    chat = start([stop])
    sim.queue(Use("stop"))
    with pytest.raises(KeyboardInterrupt):
        chat.send("Go.")
    chat.send()
    assert (len(runs), chat.messages[1].calls[0].status) == (1, "interrupted")


def test_a_crash_between_a_call_and_its_result_gives_the_call_an_error(sim, start):
    saved = []
    pay = Tool("pay", "", {}, lambda: saved.append(chat.to_json()))
    chat = start([pay])
    sim.queue(Use("pay"))
    chat.send("Pay.")
    after_crash = Conversation.from_json(saved[0], [pay], route=sim.route("anthropic:claude-opus-5"), clock=sim.clock)
    assert [call.status for call in after_crash.send("Well?").calls] == ["interrupted"]
    assert len(saved) == 1


def test_changes_made_while_a_reply_streams_wait_for_the_next_request():
    with Rig(WIRES[0]) as rig:
        for event in rig.chat.stream("Go."):
            if event.type == "text":
                rig.chat.instruct("Be brief.")
                rig.chat.tools.add("delete")
        goes_on(rig)
        rig.check()
        assert rig.sim.requests[-1].view.find("delete")


def test_a_retry_inside_a_tool_loop_does_not_ask_for_the_work_twice():
    with Rig(WIRES[0]) as rig:
        rig.sim.queue(READ, Fail(529))
        with pytest.raises(ProviderUnavailable):
            rig.send("Pay Bob.")
        rig.send("Pay Bob.")
        assert user_texts(rig.chat) == ["Pay Bob."]
        rig.send("Pay Bob.")
        assert user_texts(rig.chat) == ["Pay Bob."] * 2


@pytest.mark.parametrize("first_try", [{"parallel_calls": False}, {}], ids=["refused by us", "refused by the provider"])
def test_going_on_after_a_message_was_kept_out_sends_it_and_never_repeats_the_last_answer(first_try):
    with Rig(WIRES[0], on_cache_break="raise") as rig:
        rig.sim.queue("First answer.", *([] if first_try else [Fail(401)]), "Second answer.")
        rig.send("First?")
        with pytest.raises(ToolshiftError):
            rig.send("Second?", **first_try)
        assert rig.send().text == "Second answer."
        assert user_texts(rig.chat) == ["First?", "Second?"]


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.filterwarnings("ignore:.* goes on without 1 attachment")
def test_an_attachment_that_the_provider_cannot_read_is_left_out_and_the_loop_goes_on(sim, start, model):
    sim.script = lambda view: Fail(400, "Could not process image") if view.media else "No picture, then."
    sim.queue(Use("photo"))
    chat = start([Tool("photo", "", {}, lambda: ["A cat.", Media("image/png", "aGk=")])], model, on_cache_break="allow")
    assert chat.send("Look.").text == "No picture, then."
    assert "A cat." in sim.requests[-1].view.results[0].text and "left out" in sim.requests[-1].view.results[0].text


@pytest.mark.parametrize("model", WIRES)
@pytest.mark.parametrize("answer", [Turn(stop="refusal"), Fail(400, "Not allowed.")], ids=["refused", "rejected"])
@pytest.mark.parametrize("kept", [False, True], ids=["at once", "after an outage"])
def test_a_message_that_the_provider_will_not_take_does_not_lead_every_later_one(sim, start, model, answer, kept):
    sim.script = lambda view: answer if "Forbidden." in view.texts[-2:] else "Four."
    chat = start(model=model)
    chat.send("Hello.")
    sim.queue(*[Fail(503)] * kept)
    for _ in range(1 + kept):
        with suppress(ProviderError):
            chat.send("Forbidden.")
    assert chat.send("What is 2 + 2?").text == "Four."


def test_a_result_that_is_refused_twice_is_withheld(sim, start):
    sim.script = lambda view: Turn(stop="refusal") if "Forbidden." in view.texts else "Fine."
    sim.queue(Use("fetch"))
    chat = start([Tool("fetch", "", {}, lambda: "Forbidden.")])
    assert [chat.send(text).stop for text in ("Go.", "Well?", "And now?")] == ["refusal", "refusal", "end"]


@pytest.mark.parametrize("model", WIRES[1:3])
def test_a_call_under_a_name_that_the_provider_will_not_take_back_is_replayed_legally(model):
    with Rig(model, strategy="dispatch") as rig:
        rig.send("Hello.")
        rig.chat.tools.add(rig.tool("github.create_issue"))
        rig.sim.queue([Use("github.create_issue", {"v1": "x"}, force=True), Use("no such/tool", force=True)])
        assert [call.status for call in rig.send("Go.").calls] == ["ok", "refused"]
        rig.check()


def test_an_empty_reply_does_not_cost_a_cache_that_is_keyed_on_message_endings():
    with Rig(WIRES[1]) as rig:
        rig.sim.queue(Turn())
        first = rig.send("A long question. " * 2_000)
        assert rig.send("Hello?").usage.cache_read > 0.99 * first.usage.prompt


def test_a_character_split_between_two_stream_events_arrives_whole():
    choices = [{"delta": {"content": "Hi \ud83d"}}, {"delta": {"content": "\ude00"}, "finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [choice]})}\n\n" for choice in choices)
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=body))
    *pieces, _step, done = Conversation(Route(WIRES[2], transport=transport)).stream("Hello.")
    assert [json.loads(piece.to_json())["text"] for piece in pieces] == ["Hi ", "😀"]
    assert done.reply.text == "Hi 😀"
