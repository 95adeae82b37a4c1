"""Each named host's own rules, through a conversation and the simulator's reading of that host."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.live.obedient import obedient
from tests.support.rig import SYSTEM, Rig
from toolshift import CacheBreakWarning, Context, Conversation, Fallback, Route, ToolSet
from toolshift.probe import Probe
from toolshift.testing import Fail, Simulator, Turn, Use
from toolshift_adapters.lowering.names import alphanumeric_id

CLAUDE, MISTRAL, DEEPSEEK = (
    "openrouter:anthropic/claude-opus-5.5",
    "mistral:mistral-medium-latest",
    "deepseek:deepseek-v4-pro",
)


def unlock(context: Context) -> str:
    """Adds a tool."""
    context.tools.add("lint")
    return "Unlocked."


def lint(path: str) -> str:
    """Checks a file."""
    return "Clean."


def tools():
    return ToolSet([unlock], hidden=[lint])


def unlock_and_lint(sim, chat):
    sim.queue(Use("unlock"), Use("lint", {"path": "a.py"}), "Done.")
    reply = chat.send("Go.")
    assert [call.result for call in reply.calls] == ["Unlocked.", "Clean."]
    return reply


def errors(sim):
    return [it.error for it in sim.requests if it.error]


@pytest.mark.parametrize("through", ["its name", "its address", "litellm"])
def test_claude_through_openrouter_is_cached_for_the_lifetime_that_was_asked_for(through):
    sim = Simulator()
    with sim.serve() as url:
        route = {
            "its name": lambda: sim.route(CLAUDE, cache_ttl="1h"),
            "its address": lambda: sim.route(
                CLAUDE.replace("openrouter", "openai-chat"), base_url="https://openrouter.ai/api/v1", cache_ttl="1h"
            ),
            "litellm": lambda: Route(
                f"litellm:{CLAUDE.replace(':', '/')}", base_url=f"{url}/openrouter/v1", api_key="dummy", cache_ttl="1h"
            ),
        }[through]()
        chat = Conversation(route, tools(), system=SYSTEM, clock=sim.clock, on_cache_break="raise")
        first, *later = unlock_and_lint(sim, chat).steps
        sim.advance(50 * 60)
        later += chat.send("Still there?").steps
    assert first.usage.cache_write > 5_000 and first.cost > 0
    assert all(step.usage.cache_read >= first.usage.cache_write and not step.usage.input for step in later)


def test_a_model_that_caches_by_itself_gets_no_marker_and_a_callers_own_marker_stands_alone():
    for model, options, markers in [
        ("openrouter:openai/gpt-5.2", {}, 0),
        (CLAUDE, {"cache_control": {"type": "ephemeral"}}, 1),
    ]:
        chat = Conversation(Simulator().route(model, options=options), system=SYSTEM)
        assert json.dumps(chat.preview("Hi.").body).count("cache_control") == markers


@pytest.mark.parametrize("model", [CLAUDE, MISTRAL, DEEPSEEK, "groq:openai/gpt-oss-120b", "xai:grok-4.3"])
@pytest.mark.parametrize("style", ["send", "stream"])
def test_thinking_is_shown_billed_and_taken_back(model, style):
    with Rig(model, style) as rig:
        rig.sim.queue(Turn("Looking.", Use("read", {"v1": "x"}), thinking="The file is the place to start."), "Done.")
        reply = rig.send("Go.")
        assert rig.chat.messages[2].thinking == "The file is the place to start."
        assert "The file is the place to start." in json.dumps(rig.sim.requests[1].body)
        billed = [(it.usage.prompt_tokens, it.usage.cache_read, it.usage.output) for it in rig.sim.requests]
        assert [(step.usage.prompt, step.usage.cache_read, step.usage.output) for step in reply.steps] == billed
        rig.check()


@pytest.mark.parametrize("model", [MISTRAL, DEEPSEEK, "moonshot:kimi-k2.6"])
def test_a_fallback_in_the_middle_of_claudes_tool_loop_is_legal_at_once(model):
    sim = Simulator()
    chat = Conversation(
        Fallback([sim.route("anthropic:claude-opus-5"), sim.route(model)]), tools(), on_cache_break="allow"
    )
    sim.queue(Use("unlock"), Fail(529), Use("lint", {"path": "a.py"}), "Done.")
    assert [step.route for step in chat.send("Go.").steps] == ["anthropic:claude-opus-5", model, model]
    assert [it.status for it in sim.requests] == [200, 529, 200, 200]


@pytest.mark.parametrize(
    ("host", "refusals"),
    [
        ("mistral", ["length of 9", "after role 'tool'"]),
        ("deepseek", ["must be passed back"]),
        ("moonshot", ["is missing"]),
    ],
)
def test_behind_a_proxy_a_hosts_error_switches_its_rule_on(host, refusals):
    sim = Simulator()
    chat = Conversation(sim.route("anthropic:claude-opus-5"), tools(), on_cache_break="allow")
    unlock_and_lint(sim, chat)
    chat.tools.remove("lint")
    # A model that OpenAI makes is taken to need none of these rules.
    chat.switch(sim.route("openai-chat:gpt-4o", base_url=f"https://proxy.example.com/{host}/v1"))
    assert any(reason.cause == "step_down" for reason in unlock_and_lint(sim, chat).steps[0].reasons)
    assert len(errors(sim)) == len(refusals) and all(map(str.__contains__, errors(sim), refusals))


@pytest.mark.parametrize(
    ("host", "model", "options", "strategy"),
    [
        ("moonshot", "moonshot:kimi-k2.6", {"overrides": {"inline_tools": True}}, "native"),
        ("vllm", "vllm:qwen3", {"overrides": {"search_results": True}}, "search"),
        (
            "deepseek",
            "anthropic:deepseek-v4-pro",
            {"base_url": "https://api.deepseek.com/anthropic", "overrides": {"tool_references": True}},
            "native",
        ),
    ],
)
def test_a_native_addition_that_is_refused_steps_down(host, model, options, strategy):
    sim = Simulator()
    chat = Conversation(sim.route(model, **options), tools(), strategy=strategy)
    with pytest.warns(CacheBreakWarning, match="Going on without"):
        unlock_and_lint(sim, chat)
    assert [(it.platform, it.status) for it in sim.requests] == [(host, status) for status in (200, 400, 200, 200)]


@pytest.mark.parametrize(
    ("model", "working"),
    [("moonshot:kimi-k3", {"inline_tools"}), ("moonshot:kimi-k2.6", set()), ("vllm:glm-5.1", {"search_results"})],
)
def test_a_probe_finds_a_native_addition_only_where_there_is_one(model, working):
    found = Probe(Simulator(obedient).route(model)).run().findings
    assert {it.fact for it in found if it.verdict == "works"} & {"inline_tools", "search_results", "mask"} == working


def test_groqs_refusal_of_a_malformed_call_is_retried():
    sim = Simulator()
    sim.queue(Use("lint", raw='{"path": '), Use("lint", {"path": "a.py"}), "Done.")
    reply = Conversation(sim.route("groq:openai/gpt-oss-120b"), [lint]).send("Go.")
    assert (reply.text, reply.calls[-1].result, sim.requests[0].status) == ("Done.", "Clean.", 400)


def test_deepseek_stops_thinking_for_a_forced_call_and_for_no_effort():
    sim = Simulator()
    sim.queue(Use("lint", {"path": "a.py"}), "Done.")
    Conversation(sim.route(DEEPSEEK), [lint]).send("Go.", tool_choice="lint")
    for effort in ("none", "high"):
        Conversation(sim.route(DEEPSEEK), effort=effort).send("Go.")
    sent = [(it.body.get("thinking"), it.body.get("reasoning_effort")) for it in sim.requests]
    assert sent == [({"type": "disabled"}, None), (None, None), ({"type": "disabled"}, None), (None, "high")]


@pytest.mark.parametrize(
    ("model", "options", "place"),
    [
        (CLAUDE, {}, "x-session-id"),
        ("xai:grok-4.3", {}, "x-grok-conv-id"),
        ("openai:grok-4.3", {"base_url": "https://api.x.ai/v1"}, "prompt_cache_key"),
        (MISTRAL, {}, "prompt_cache_key"),
    ],
)
def test_the_affinity_key_stays_the_same_through_a_change_and_a_restore(model, options, place):
    sim = Simulator()
    chat = Conversation(route := sim.route(model, **options), tools())
    unlock_and_lint(sim, chat)
    Conversation.from_json(chat.to_json(), tools(), route=route).send("Go on.")
    (key,) = {{**it.headers, **it.body}.get(place) for it in sim.requests}
    assert key


def test_a_server_that_reports_no_cache_reads_keeps_its_prefix():
    with Rig("ollama:qwen3", strategy="dispatch") as rig:
        for _ in range(4):
            rig.send("Go on.")
        rig.chat.tools.add(rig.tool("lint"))
        assert not rig.chat.preview("Go on.").reasons
        assert rig.send("Go on.").steps[0].cache_kept
        rig.check()


def test_ollama_declares_late_tools_and_removes_them_by_notice():
    with Rig("ollama:qwen3") as rig:
        rig.send("Go.")
        for version in (1, 2):
            rig.chat.tools.add(rig.tool("lint", version))
            rig.sim.queue(Use("lint", {f"v{version}": "a.py"}))
            with pytest.warns(CacheBreakWarning, match="sent again"):
                assert [change.strategy for change in rig.send("Lint.").steps[0].changes] == ["resend"]
            assert rig.sim.requests[-1].view.tools["lint"].via == "declared"
        rig.chat.tools.remove("lint")
        step = rig.send("Go on.").steps[0]
        assert (step.changes[0].strategy, step.cache_kept, rig.ran) == ("notice", True, [("lint", 1), ("lint", 2)])
        assert not any("call_tool" in json.dumps(it.body) for it in rig.sim.requests)


@given(st.lists(st.text(st.characters(codec="utf-8")), unique=True))
def test_call_ids_come_out_distinct_and_legal_and_legal_ones_stay(ids):
    made = [alphanumeric_id(it, 9) for it in ids]
    assert all(len(it) == 9 and it.isascii() and it.isalnum() for it in made) and len(set(made)) == len(ids)
    assert [alphanumeric_id(it, 9) for it in made] == made


def stored_by_the_first_release(host, sim):
    """0.1.0 wrote it under `openai-chat:` at the host's address, with a notice as a user message after a result."""
    saved = (Path(__file__).with_name("samples") / f"{host}.json").read_text()
    model, base_url = re.search(r'"(openai-chat:[^"@]+)@([^"]+)"', saved).groups()
    route = sim.route(model, base_url=base_url)
    soon_after = float(re.search(r'"at":([\d.]+)', saved)[1]) + 10
    return Conversation.from_json(saved, tools(), route=route, clock=lambda: soon_after)


@pytest.mark.filterwarnings("ignore::toolshift.CacheBreakWarning")
@pytest.mark.parametrize(("host", "baseline"), [("xai", "extend"), ("mistral", "new"), ("openrouter", "new")])
def test_a_conversation_from_the_first_release_goes_on_under_its_hosts_rules(host, baseline):
    sim = Simulator()
    chat = stored_by_the_first_release(host, sim)
    sim.queue(Use("lint", {"path": "a.py"}), "Done.")
    reply = chat.send("Go on.")
    assert (reply.calls[0].result, reply.steps[0].baseline) == ("Clean.", baseline)
    assert ("cache_control" in json.dumps(sim.requests[-1].body)) == (host == "openrouter")
