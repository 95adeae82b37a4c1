"""A response that holds several runs of a model bills each one, at its own model's price and its own tier."""

from decimal import Decimal

import pytest

from tests.harness.gateway.raw import Caller, tool
from tests.support.rig import STYLES, SYSTEM, speak
from toolshift import ProviderTool, Store, ToolSet, Usage
from toolshift.testing import Search, Use
from toolshift_adapters.api import wire_for
from toolshift_adapters.transcript.events import ModelTurn, Note
from toolshift_adapters.wire import Pass
from toolshift_capabilities import cost

ADVISOR = {"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}
ADVICE = Use("advisor", result="Measure first. " * 100)
HAIKU = "anthropic:claude-haiku-5-5"


def note() -> str:
    """Take a note."""
    return "Noted."


def price(iteration):
    names = {"input": "input", "cache_read": "cache_read_input", "cache_write": "cache_creation_input"}
    counts = {ours: iteration[f"{theirs}_tokens"] for ours, theirs in names.items()}
    return cost("anthropic", iteration["model"], output=iteration["output_tokens"], **counts)


@pytest.mark.parametrize("style", STYLES)
def test_an_advisor_is_billed_at_its_own_price(sim, start, style):
    chat = start([ProviderTool("anthropic", ADVISOR)], HAIKU, system=SYSTEM)
    sim.queue([ADVICE, "I will measure."])
    reply = speak(chat, style, "Plan it.")
    first, advice, last = sim.requests[0].response["usage"]["iterations"]
    assert reply.cost == price(first) + price(advice) + price(last) > 10 * price(first)
    assert reply.usage.prompt == 3 * reply.steps[0].context.prompt == 3 * advice["input_tokens"]


def test_an_advisor_counts_toward_max_cost(sim, start):
    chat = start([ProviderTool("anthropic", ADVISOR), note], HAIKU, system=SYSTEM, max_cost=0.02)
    sim.queue([ADVICE, Use("note")])
    assert (chat.send("Plan it.").stop, len(sim.requests)) == ("budget", 1)


def test_short_passes_do_not_add_up_to_the_long_context_price(sim, start):
    route = {"options": {"extra_headers": {"anthropic-beta": "compact-2026-01-12"}}}
    chat = start(ToolSet(searchable=[note]), HAIKU, route, system="word" * 60_000, hosted_search=True)
    sim.queue([Search("note"), "Found it."])
    reply = chat.send("Find it.")
    assert reply.usage.prompt > 100_000 > reply.steps[0].context.prompt
    assert reply.cost == sum(map(price, sim.requests[0].response["usage"]["iterations"])) < Decimal("0.01")


def advised(sim, **options):
    caller = Caller(sim, model="claude-haiku-5-5", **options)
    caller.headers |= {"anthropic-beta": "advisor-tool-2026-03-01", "toolshift-conversation": "42"}
    caller.body |= {"tools": [tool("read"), tool("write"), ADVISOR], "cache_control": {"type": "ephemeral"}}
    caller.say("Hello.")
    caller.body["tools"] = [tool("read"), ADVISOR]
    return caller


def test_the_shim_bills_each_pass_and_claims_only_the_first_as_saved(sim, tmp_path):
    with Store(tmp_path / "shim.db") as store:
        caller = advised(sim, store=store)
        sim.queue([ADVICE, "I will measure."])
        caller.say("Plan it.")
        events = [event for name in store.logs.ids() for event in store.logs.read(name)]
    runs = sim.requests[-1].response["usage"]["iterations"]
    assert [it.step.cost for it in events if isinstance(it, ModelTurn)][-1] == sum(map(price, runs))
    saved = [it.data for it in events if isinstance(it, Note) and it.kind == "shim"][-1]
    read = runs[0]["cache_read_input_tokens"]
    rewritten, reread = (cost(*HAIKU.split(":"), **{kind: read}) for kind in ("cache_write", "cache_read"))
    # The shim's own tools are among what was read, and the client would not have sent them.
    assert saved["saved_tokens"] == pytest.approx(read, rel=0.03)
    assert float(saved["saved"]) == pytest.approx(float(rewritten - reread), rel=0.03)


def test_the_shims_caller_is_told_of_the_passes_in_a_round_that_it_never_saw(sim):
    caller = advised(sim)
    sim.queue([ADVICE, Use("write", {"path": "a"}, force=True)], "I cannot write.")
    told = caller.say("Plan it.").json()["usage"]["iterations"]
    assert [run["type"] for run in told] == ["message", "advisor_message", "message", "message"]


def claude(*iterations, **counts):
    usage = {**counts, "iterations": list(iterations)}
    return wire_for("messages").read({"content": [], "stop_reason": "end_turn", "usage": usage})


def test_compaction_is_billed_but_is_not_the_context():
    compaction = {"type": "compaction", "input_tokens": 180_000, "output_tokens": 3_500}
    expected = (Pass(Usage(180_000, output=3_500), aside=True), Pass(Usage(23_000)))
    listed = claude(compaction, {"type": "message", "input_tokens": 23_000}, input_tokens=23_000)
    assert listed.passes == claude(compaction, input_tokens=23_000).passes == expected
    assert listed.usage == Usage(203_000, output=3_500)


def test_a_fallback_is_billed_as_the_model_that_served():
    runs = [("message", "claude-fable-5"), ("message", "claude-opus-5"), ("fallback_message", "claude-opus-5")]
    answer = claude(*({"type": kind, "model": model, "input_tokens": 10} for kind, model in runs))
    assert answer.passes == (Pass(Usage(10)), Pass(Usage(10), "claude-opus-5"), Pass(Usage(10), "claude-opus-5"))
