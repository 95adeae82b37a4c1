"""By default a conversation costs little more than resending its tools, or than extending its prefix. All simulated."""

import warnings

import httpx2
import pytest

from tests.support.rig import SYSTEM, extends
from tests.support.workloads import EXTENDING, as_client, look_up, made_up_tools, of_kind, text
from toolshift import Conversation, ProviderTool, Route, Store, Tool, ToolSet, shim_http
from toolshift.report import summarise
from toolshift.testing import Simulator, Turn, Use

OPUS = "anthropic:claude-opus-5"
WORKLOADS = {
    "rotation with long pauses": of_kind("rotation", 8, 8_000, 600, 8, calls=False),
    "flips on a short history": of_kind("flips", 40, 1_000, 5, 8, calls=False),
    "outages": of_kind("outages", 30, 20_000, 30, 8, calls=False),
    "handoffs": of_kind("system flips", 12, 1_000, 5, 8, calls=False),
    "a small change on a long history": of_kind("rotation", 1, 20_000, 5, 6, calls=False),
}
TOOLS = made_up_tools(40)


@pytest.mark.parametrize("model", EXTENDING)
@pytest.mark.parametrize("name", WORKLOADS)
@pytest.mark.slow
def test_the_default_is_near_the_cheaper_of_resending_and_extending(model, name):
    default, resent, extended = (
        WORKLOADS[name].play(model, strategy=it).cost for it in ("auto", "resend", EXTENDING[model])
    )
    assert default / resent <= 1.10 and default / extended <= 1.25


@pytest.mark.parametrize("model", [OPUS, "openai:gpt-6.2-sol", "gemini:gemini-3.8-flash"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_shim_costs_no_more_than_the_bare_api_and_reports_its_true_saving(tmp_path, model, name):
    direct = as_client(WORKLOADS[name], model)
    with Store(tmp_path / "shim.db") as store:
        shimmed = as_client(WORKLOADS[name], model, lambda http: shim_http(http, store=store))
        claimed = summarise(store).shim.saved
    assert shimmed / direct <= 1.10
    assert claimed == pytest.approx(float(direct - shimmed), rel=0.10, abs=0.02 * float(direct))


@pytest.mark.parametrize(("pause", "baseline"), [(5, "extend"), (7_200, "new")])
def test_old_tools_stay_to_reach_the_cache_minimum_only_if_the_cache_is_likely_to_hold(pause, baseline):
    chat = of_kind("flips", 8, 1_000, pause, 2, calls=False).play("gemini:gemini-3.8-flash")
    assert chat.steps[1].baseline == baseline


def test_a_set_that_keeps_coming_back_gets_a_prefix_of_its_own_early():
    steps = of_kind("flips", 120, 40_000, 5, 6).play("gemini:gemini-3.8-flash").steps
    assert [step.baseline for step in steps[2::2]] == ["extend", "extend", "new", "return", "return"]


def test_a_prefix_of_unknown_lifetime_is_not_counted_on_after_a_longer_pause_than_it_has_outlasted():
    steps = of_kind("outages", 120, 1_000, 240, 6, calls=False).play("gemini:gemini-3.8-flash").steps
    assert all(step.usage.cache_read for step in steps[1:])


def test_a_short_outage_after_a_long_phase_does_not_move_the_prefix(start):
    chat = start(TOOLS)
    chat.send(text(20_000))
    for number in range(30):
        chat.tools.only("tool_?" if number == 28 else "tool_*")
        assert chat.send("Go on.").steps[0].baseline == "extend"


def test_a_preview_prices_each_candidate_and_the_step_says_which_was_taken(sim, start):
    chat = start(ToolSet(TOOLS[:20], hidden=TOOLS[20:]), on_cache_break="raise")
    chat.send(text(600))
    for names, baseline in (("tool_2?", "new"), ("tool_?", "return")):
        chat.tools.only(names, *["tool_1?"] * (baseline == "return"))
        preview = chat.preview("Go on.")
        prices = {it.baseline: it.cost for it in preview.candidates}
        assert (preview.baseline, "extend" in prices) == (baseline, True) and preview.why in str(preview)
        (step,) = chat.send("Go on.").steps
        assert (step.baseline, step.why) == (baseline, preview.why)
        assert float(prices[baseline]) == pytest.approx(float(step.cost), rel=0.25, abs=0.001)
    assert extends(sim.requests[-1], sim.requests[0])

    restored = Conversation.from_json(chat.to_json(), TOOLS, route=sim.route(OPUS), clock=sim.clock)
    assert restored.preview("More.").body == chat.preview("More.").body


def test_an_expired_cache_is_a_free_chance_to_declare_a_dispatched_tool(sim, start):
    chat = start([look_up], "openai-chat:gpt-5.2", system=SYSTEM, on_cache_break="raise")
    chat.send("Hello.")
    chat.tools.add(TOOLS[0])
    assert chat.send("Go on.").steps[0].changes[0].strategy == "dispatch"
    sim.advance(7_200)
    with warnings.catch_warnings(action="error"):
        (step,) = chat.send("I am back.").steps
    assert ([reason.cause for reason in step.reasons], step.baseline) == (["expired"], "new")
    assert sim.requests[-1].view.tools["tool_0"].via == "declared"


def test_an_unknown_lifetime_is_learnt_and_never_guessed(sim, start):
    chat = start(TOOLS, "gemini:gemini-3.8-flash")
    chat.send(text(60_000))
    taken = []
    for number, pause in enumerate((7_200, 5, 7_200)):
        chat.tools.remove(*(tool.name for tool in TOOLS[3 * number : 3 * number + 3]))
        sim.advance(pause)
        taken.append(chat.send("Go on.").steps[0].baseline)
    assert taken == ["extend", "extend", "new"]


@pytest.mark.parametrize(("model", "baseline"), [("anthropic:claude-opus-5-6", "extend"), (OPUS, "new")])
def test_bound_thinking_is_not_dropped_by_choice_inside_a_loop(sim, start, model, baseline):
    def narrow() -> None:
        chat.tools.only("narrow")

    chat = start([narrow, *TOOLS], model)
    sim.queue(Turn(Use("narrow"), thinking="Hmm."))
    assert chat.send("Go.").steps[1].baseline == baseline
    chat.send("Thanks.")
    assert "tool_0" not in str(sim.requests[-1].body)


def test_search_results_that_only_this_prefix_holds_are_not_dropped_by_choice(sim, start):
    chat = start([ProviderTool("anthropic", {"type": "web_search_20250305", "name": "web_search"}), *TOOLS])
    sim.queue([Use("web_search", {"query": "rates"}, result="Rates are at four."), "Found."])
    chat.send("Look.")
    chat.tools.only("web_search")
    assert chat.send("Go on.").steps[0].baseline == "extend"


def test_a_system_prompt_that_was_sent_before_is_not_appended_again(sim, start):
    prompts = [text(500, name) for name in ("Triage.", "Refunds.", "Triage.", "Refunds.")]
    chat = start(system=prompts[0])
    chat.send(text(50_000))
    for system in prompts[1:]:
        chat = Conversation.from_json(chat.to_json(), route=sim.route(OPUS), system=system, clock=sim.clock)
        chat.send("Go on.")
    first, replacement, back, again = sim.requests[-1].view.instructions
    assert (first, replacement.endswith(prompts[1])) == (prompts[0], True)
    assert ("original" in back, "Replacement 1" in again, len(back + again) < 600) == (True, True, True)


def test_a_cache_that_never_hits_is_not_called_kept():
    def forgetful(request):
        return Simulator().transport.handle_request(request)

    chat = Conversation(Route(OPUS, transport=httpx2.MockTransport(forgetful)), system=SYSTEM, on_cache_break="raise")
    steps = [chat.send("Hello.").steps[0] for _ in range(4)]
    assert [step.cache_kept for step in steps[1:]] == [False] * 3
    assert not chat.preview("Hello.").cache_kept and steps[-1].reasons[0].cause == "no_hits"


@pytest.mark.parametrize("jump", [-(10**9), 10**9])
def test_a_clock_that_jumps_and_a_model_with_no_price_leave_requests_legal(jump):
    sim, offsets = Simulator(lax=True), [0]
    route = sim.route("openai-chat:granite", base_url="http://localhost:1/v1", overrides={"dispatch": True})
    chat = Conversation(route, TOOLS, clock=lambda: sim.now + offsets[-1])
    for number in range(6):
        offsets.append(jump * (number % 2))
        chat.tools.only(f"tool_{number}", "tool_2?")
        sim.queue(Use(f"tool_{number}"))
        assert chat.send(text(3_000)).calls[0].status == "ok"
    assert chat.cost is None and {step.baseline for step in chat.steps[1:]} == {"extend"}


def test_old_definitions_do_not_pile_up_on_a_providers_model_that_has_no_price():
    sim = Simulator(lax=True)
    chat = Conversation(sim.route("anthropic:claude-unheard-9"), clock=sim.clock)
    for number in range(12):
        chat.tools.add(Tool("plan", text(2_000, number), {}))
        chat.send(text(40 if number else 1_000))
    assert chat.cost is None and max(step.usage.prompt for step in chat.steps) < 10_000


def _on_clocks(sim, chat, turns):
    """Each turn has a pause and a clock's error, and changes three tools. Gives the baselines that they take."""
    for number, (pause, error) in enumerate(turns):
        sim.advance(pause)
        chat = Conversation.from_json(chat.to_json(), TOOLS, route=sim.route(OPUS), clock=lambda at=error: sim.now + at)
        chat.tools.only(*(tool.name for tool in TOOLS[3 * number : 3 * number + 6]))
        yield chat.send("Go on.").steps[0].baseline


@pytest.mark.parametrize("skew", [400, -3_600])
def test_workers_whose_clocks_differ_lose_the_cache_at_most_once(sim, start, skew):
    chat = start(ToolSet(TOOLS[:6], hidden=TOOLS[6:]))
    chat.send(text(30_000))
    assert list(_on_clocks(sim, chat, [(20, skew), (20, 0)] * 3))[1:] == ["extend"] * 5


def test_a_clock_that_was_once_put_back_does_not_hide_expiry_for_good(sim, start):
    chat = start(ToolSet(TOOLS[:6], hidden=TOOLS[6:]))
    chat.send(text(30_000))
    assert list(_on_clocks(sim, chat, [(20, -3_600), (600, -3_600), (600, -3_600)])) == ["extend", "extend", "new"]
