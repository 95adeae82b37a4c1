import json
import re
from types import SimpleNamespace

import pytest

from tests.support.shared import CATALOGS, needs_shared
from toolshift.cli.compare.run import DEFAULT_MODELS
from toolshift.testing import Fail, Simulator
from toolshift_adapters.lowering import notices

OPUS, SONNET = DEFAULT_MODELS[:2]


def tool_file(path, count, words=10):
    schema = {"type": "object", "properties": {}}
    tools = [{"name": f"t{number}", "description": "abc " * words, "inputSchema": schema} for number in range(count)]
    path.write_text(json.dumps({"tools": tools}))
    return path


def test_by_default_it_shows_every_route_as_simulated_in_80_columns(toolshift):
    ran = toolshift("compare", "--turns", 6)

    lines = ran.out.splitlines()
    assert (ran.status, ran.err) == (0, "")
    assert lines[0].startswith("Simulated") and "Input cost (simulated)" in lines
    assert max(map(len, lines)) <= 80
    rows = [[line.split()[1:] for line in lines if line.startswith(model)] for model in DEFAULT_MODELS]
    assert [float(many_users[-1]) < 0.5 for *_, many_users in rows] == [True, True, True, True, False]
    assert [" ".join(strategies) for strategies, *_ in rows] == [
        "native native native native native",
        "search search notice notice search",
        "native native mask mask native",
        "dispatch native native native native",
        "dispatch dispatch notice notice dispatch",
    ]
    for _, _, (_, *costs, ratio), _ in rows:
        ours, resent, _ = (float(cost.lstrip("$")) for cost in costs)
        assert 1 < float(ratio) <= 1.05 and resent > 1.5 * ours


@needs_shared
@pytest.mark.slow
def test_real_catalogues_cost_within_five_percent_of_the_limit(toolshift):
    found = toolshift(
        "compare", "--tools", CATALOGS / "github.json", "--tools", CATALOGS / "notion.json", "--turns", 6, "--json"
    ).json

    assert found["figures"] == {"tokens": "simulated", "limit": "simulated"}
    assert [route["model"] for route in found["routes"]] == list(DEFAULT_MODELS)
    for route in found["routes"]:
        assert route["toolshift"]["requests"][0]["uncached"] > 40_000
        assert 1 < route["toolshift"]["times_limit"] <= 1.05 < 2 < route["resend"]["times_limit"]


def test_a_change_after_55000_tokens_costs_34_cents_resent_and_3_native(toolshift, tmp_path):
    file = tool_file(tmp_path / "big.json", 53, words=1_000)
    [route] = toolshift("compare", "--model", OPUS, "--tools", file, "--turns", 6, "--json").json["routes"]

    ours, resent = (next(it for it in route[play]["requests"] if it["changes"]) for play in ("toolshift", "resend"))
    assert ours["cached"] == pytest.approx(55_000, rel=0.02)
    assert ours["input_cost"] == pytest.approx(0.03, abs=0.002)
    assert resent["input_cost"] == pytest.approx(0.345, abs=0.006)


def test_the_limit_leaves_our_overhead_out_so_the_ratio_can_fail(toolshift, monkeypatch):
    [lean] = toolshift("compare", "--model", SONNET, "--turns", 6, "--json").json["routes"]
    text = notices.Notice.text
    monkeypatch.setattr(
        notices.Notice, "text", lambda *it, **how: text(*it, **how) and "Note. " * 500 + text(*it, **how)
    )
    [wordy] = toolshift("compare", "--model", SONNET, "--turns", 6, "--json").json["routes"]

    assert wordy["limit"] == lean["limit"]
    assert lean["toolshift"]["times_limit"] < 1.05 < wordy["toolshift"]["times_limit"]
    sizes = [request["cached"] + request["uncached"] for request in lean["limit"]["requests"]]
    assert [request["cached"] for request in lean["limit"]["requests"]] == [0, *sizes[:-1]]
    assert len(sizes) == len(lean["toolshift"]["requests"])


def test_turns_and_strategy_are_obeyed_and_a_long_chart_hides_no_miss(toolshift, tmp_path):
    file = tool_file(tmp_path / "few.json", 2, words=1_000)
    ran = toolshift("compare", "--model", SONNET, "--tools", file, "--turns", 20, "--strategy", "dispatch")

    assert "20 turns, 6 tools" in ran.out and "dispatch  dispatch  notice  notice   dispatch" in ran.out
    ours, resent = next(line for line in ran.out.splitlines() if "uncached" in line).split()[-2:]
    assert [sum(bar > "▂" for bar in bars) for bars in (ours, resent)] == [1, 5]


def test_a_pause_expires_the_cache_of_all_three_plays_and_the_output_says_so(toolshift):
    arguments = ("compare", "--model", OPUS, "--turns", 6, "--pause", 600)
    [route], ran = toolshift(*arguments, "--json").json["routes"], toolshift(*arguments)

    misses = [sum(not it["cached"] for it in route[play]["requests"]) for play in ("toolshift", "resend", "limit")]
    assert misses == [6, 7, 6] and route["toolshift"]["input_cost"] < route["resend"]["input_cost"]
    assert "6 turns 600 s apart" in ran.out and f"The cache expired between turns on {OPUS}." in ran.out


@pytest.fixture
def provider():
    """The simulator on a port, as a server of the user's own, with a model that calls nothing."""
    simulator = Simulator(lax=True)
    with simulator.serve() as simulator.url:
        yield simulator


def test_a_live_run_states_its_cost_and_no_play_warms_the_next(toolshift, provider, tmp_path):
    file = tool_file(tmp_path / "few.json", 5, words=1_000)
    arguments = ("compare", "--model", OPUS, "--base-url", provider.url, "--turns", 6, "--tools", file)
    first, second = toolshift(*arguments, "--json"), toolshift(*arguments)

    assert first.err.startswith("Estimated cost") and f"{OPUS}, resend: turn 6 of 6" in first.err
    assert first.json["figures"] == {"tokens": "reported", "limit": "estimated"}
    assert None not in first.json["routes"][0]["strategies"].values()
    openings = [exchange.usage for exchange in provider.requests if exchange.view.turn == 0]
    # This cache is exact to the token, so it reads the provider's preamble and our dispatcher, which precede the mark.
    assert len(openings) == 4 and all(usage.cache_read < 500 < 5_000 < usage.input for usage in openings)
    assert "reported, but the limit is estimated" in second.out and "imulated" not in second.out


def test_a_live_limit_shows_a_miss_and_is_otherwise_what_was_billed(toolshift, provider):
    def ratio():
        found = toolshift("compare", "--model", OPUS, "--base-url", provider.url, "--turns", 6, "--json").json
        return found["routes"][0]["toolshift"]["times_limit"]

    assert ratio() == 1
    provider.script = lambda view: provider.advance(1e6)
    assert ratio() > 1.5


def test_a_live_run_waits_out_each_pause_and_states_the_time_and_the_cost_first(toolshift, provider, monkeypatch):
    monkeypatch.setattr(
        "toolshift.cli.compare.runner.time", SimpleNamespace(time=provider.clock, sleep=provider.advance)
    )
    arguments = ("compare", "--model", OPUS, "--base-url", provider.url, "--turns", 6, "--json", "--pause")
    quick, slow = toolshift(*arguments, 0), toolshift(*arguments, 600)

    assert provider.now == 2 * 5 * 600 and "1:40:00 in all" in slow.err and "pauses" not in quick.err
    assert float(re.search(r"\$([\d.]+)", slow.err)[1]) > float(re.search(r"\$([\d.]+)", quick.err)[1])
    assert slow.json["routes"][0]["toolshift"]["times_limit"] == 1


def test_nothing_is_sent_if_the_user_declines_the_cost(toolshift, provider):
    ran = toolshift("compare", "--model", OPUS, "--base-url", provider.url, typed="n\n")

    assert (ran.status, provider.requests) == (1, [])


def test_one_route_that_fails_leaves_the_others_results_and_its_words_stay_text(toolshift, provider):
    provider.queue(Fail(401, "[bold]\x1b[2Jno"))
    models = ("--model", "openai-chat:one", "--model", "openai-chat:[red]two")
    ran = toolshift("compare", *models, "--base-url", provider.url + "/v1", "--turns", 6)

    assert ran.status == 1 and r"[bold]\x1b[2Jno" in ran.err
    assert "openai-chat:[red]two" in ran.out and "in uncached tokens" in ran.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--model", "claude-opus-5"], "Did you mean 'anthropic:claude-opus-5'"),
        (["--model", "anthropic:claude-sonet-5"], "Did you mean 'anthropic:claude-sonnet-5'"),
        (["--model", SONNET, "--strategy", "native"], "one of: search"),
        (["--strategy", "nativ"], "Did you mean 'native'"),
        (["--turns", "2"], "from 6 to 200"),
        (["--pause", "-1"], "from 0 to 86400"),
        (["--tools", "absent.json"], "absent.json"),
        (["--base-url", "http://localhost:1"], "--model"),
        (["--live", "--model", OPUS], "ANTHROPIC_API_KEY"),
    ],
)
def test_a_mistake_gets_one_line_with_the_way_out(toolshift, monkeypatch, arguments, words):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    ran = toolshift("compare", *arguments)

    assert (ran.status, ran.out, ran.err.count("\n")) == (1, "", 1)
    assert words in ran.err
