"""`toolshift audit` on simulated logs whose causes are known."""

import json
from importlib.resources import files

import pytest

from tests.harness.cli.audit.results import causes, costs, later_misses, short, without_responses
from tests.support import traffic
from tests.support.traffic import MODELS, Client, as_lines, play, steady, through_shim
from tests.support.workloads import text
from toolshift import shim_http
from toolshift.gateway import memory
from toolshift.routing import step_down

PLOTS = [traffic.changes_tools, traffic.reorders_tools, traffic.dates_system, traffic.pauses(3_000), traffic.trims]


def mixed(api, **options):
    return [(Client(api, f"Order {number}.", **options), plot) for number, plot in enumerate([*PLOTS, steady])]


def setting(cause, **fields):
    def plot(client, turn):
        client.extra |= fields if turn == 1 else {}
        return cause if turn == 1 else None

    return plot


@pytest.mark.parametrize("api", MODELS)
@pytest.mark.slow
def test_it_names_each_planted_cause_and_no_other_and_predicts_the_shim(audit, api):
    played, real = play(mixed(api), turns=5), through_shim(mixed(api), turns=5)
    result, blind = audit(played.records, "--json").json, audit(without_responses(played.records), "--json").json

    assert causes(result) == causes(blind) == played.planted
    assert result["conversations"] == blind["conversations"] == 6
    assert costs(result)[0] == pytest.approx(played.cost)
    assert costs(result)[1] == pytest.approx(real, rel=0.01)
    assert costs(blind)[:2] == pytest.approx([played.cost, real], rel=0.05)
    assert real < 0.95 * played.cost
    assert [total["basis"] for total in result["totals"].values()] == ["reported", "simulated", "simulated"]
    assert blind["totals"]["as_it_was"]["basis"] == "simulated"
    assert (result["notes"], len(blind["notes"])) == ([], 1)


@pytest.mark.parametrize("api", ["responses", "interactions"])
def test_it_follows_replies_that_the_provider_stores(audit, api):
    played, real = (run([(Client(api, chained=True), traffic.changes_tools)]) for run in (play, through_shim))
    result = audit(played.records, "--json").json
    assert causes(result) == played.planted
    assert costs(result)[1] == pytest.approx(real, rel=0.02)


@pytest.mark.parametrize("api", MODELS)
def test_a_saved_stream_is_read_as_its_response(audit, api):
    played = play([(Client(api, streams=True), traffic.changes_tools)], turns=2)
    result = audit(played.records, "--json").json
    assert (causes(result), result["totals"]["as_it_was"]["basis"]) == (played.planted, "reported")
    assert costs(result)[0] == pytest.approx(played.cost)


@pytest.mark.parametrize(
    ("api", "plot"),
    [
        ("messages", setting("effort", output_config={"effort": "low"})),
        ("messages", setting("tool_choice", tool_choice={"type": "none"})),
        ("responses", setting("cache_key", prompt_cache_key="another")),
        ("chat", setting("verbosity", verbosity="low")),
        ("chat", setting("model_switch", model="gpt-5.1")),
        ("chat", setting(None, max_completion_tokens=500, tool_choice="none")),
    ],
)
def test_a_changed_setting_is_named_where_it_loses_the_cache(audit, api, plot):
    played = play([(Client(api, calls=None), plot)], turns=3)
    assert causes(audit(played.records, "--json").json) == played.planted


def test_it_says_which_tool_changed_where_the_prompt_differs_and_how_long_the_pause_was(audit):
    result = audit(play(mixed("messages", calls=None), turns=5).records, "--json").json
    assert {miss["what"] for miss in later_misses(result)} == {
        "Tools changed: added cancel.",
        "Tools changed: removed refund.",
        "Tools changed: redefined look_up.",
        "The same tools were listed in another order.",
        "The system prompt first differs in its line 2, at character 15.",
        "A pause of 50 minutes, where the cache lasts 5 minutes.",
        "The history was trimmed: it first differs before reply 1.",
    }


def test_a_miss_is_priced_at_what_it_cost_beyond_a_hit(audit):
    missed, hit = (play([(Client("messages"), plot)], turns=4) for plot in (traffic.pauses(400), steady))
    [miss] = audit(missed.records, "--json").json["misses"]
    assert miss["cost"] == pytest.approx(missed.cost - hit.cost)


def test_caching_that_is_off_is_named_and_the_shim_turns_it_on(audit):
    played, real = (run([(Client("messages", caches=False), steady)], turns=2) for run in (play, through_shim))
    result = audit(played.records, "--json").json
    assert causes(result) == dict.fromkeys([2, 3, 4], "no_hits")
    assert "Caching is off" in result["misses"][0]["what"]
    assert costs(result)[1] == pytest.approx(real, rel=0.01)


def test_a_longer_lifetime_that_the_client_asked_for_counts(audit):
    extra = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    plots = [(Client("messages", f"{it}", extra=extra), traffic.pauses(it)) for it in (900, 4_000)]
    [miss] = later_misses(audit(play(plots, turns=4).records, "--json").json)
    assert miss["what"] == "A pause of 66.7 minutes, where the cache lasts 60 minutes."


def test_steady_traffic_has_no_miss_and_it_says_that_nothing_is_saved(audit):
    said = audit(play([(Client(api), steady) for api in MODELS], turns=2).records).out
    assert "No request missed the cache." in said
    assert said.strip().endswith("toolshift would save nothing on this traffic.")


def test_a_host_that_never_hits_is_promised_no_saving(audit):
    records = play([(Client("chat"), traffic.changes_tools)], turns=2).records
    for record in records:
        record["response"]["usage"]["prompt_tokens_details"]["cached_tokens"] = 0
    result = audit(records, "--json").json
    assert causes(result) == {2: "no_hits", 3: "tools", 4: "no_hits"}
    assert "nothing" in result["verdict"]


def test_a_field_that_the_simulator_does_not_know_barely_moves_the_prediction(audit):
    records = play([(Client("messages"), traffic.changes_tools)], turns=3).records
    known = audit(records, "--json").json
    novel = audit([it | {"request": it["request"] | {"novel": 1}} for it in records], "--json").json
    assert causes(novel) == causes(known) and "plain prefix cache" in novel["notes"][0]
    assert costs(novel) == pytest.approx(costs(known), rel=0.05)


def test_replies_that_the_client_sends_back_in_a_short_form_stand_in_for_missing_responses(audit):
    records = play([(Client("responses", calls=None), traffic.changes_tools)], turns=2).records
    *history, reply, words = records[1]["request"]["input"]
    records[1]["request"]["input"] = [*history, {"role": "assistant", "content": reply["content"][0]["text"]}, words]
    [miss] = audit(without_responses(records), "--json").json["misses"]
    assert miss["avoided"]


def test_the_prediction_follows_the_provider_s_own_token_counts(audit):
    records = json.loads(json.dumps(play([(Client("messages"), traffic.changes_tools)], turns=3).records))
    plain = costs(audit(records, "--json").json)
    for usage in (record["response"]["usage"] for record in records):
        usage |= {name: 2 * count for name, count in usage.items() if name.endswith("_tokens")}
    assert costs(audit(records, "--json").json) == pytest.approx([2 * cost for cost in plain], rel=0.01)


@pytest.mark.parametrize(
    ("api", "pause", "pays"), [("messages", 400, True), ("messages", 9_000, False), ("responses", 2_000, True)]
)
def test_it_predicts_what_refreshes_cost_and_save(audit, api, pause, pays):
    played = play([(Client(api, pause=pause), traffic.changes_tools)], turns=4)
    real = through_shim([(Client(api, pause=pause), traffic.changes_tools)], "always", turns=4)
    result = audit(played.records, "--json").json
    assert costs(result)[2] == pytest.approx(real, rel=0.05)
    assert ("with refreshes" in result["verdict"]) == pays


@pytest.mark.parametrize("saved", [list, without_responses])
def test_conversations_that_open_alike_are_told_apart(audit, saved):
    clients = [Client("chat", system=text(2_000, f"For user {number}."), calls=None) for number in range(4)]
    result = audit(saved(play([(client, steady) for client in clients], turns=3).records), "--json").json
    assert (result["conversations"], causes(result)) == (4, {})


def test_text_is_shown_only_on_request_and_stays_text(audit, tmp_path):
    hostile = "<script>\x1b[2J[bold]"

    def plot(client, turn):
        client.system = text(2_000, f"Secret {turn} {hostile}")

    records, page = play([(Client("messages", calls=None), plot)], turns=2).records, tmp_path / "page.html"
    records[1]["request"]["tools"][0]["name"] = hostile
    quiet = [audit(records).out, audit(records, "--json", "--html", page).out, page.read_text()]
    screen = audit(records, "--text").out
    audit(records, "--text", "--html", page)

    assert not any("Secret" in shown or "\x1b" in shown for shown in quiet)
    assert "'Secret 0" in screen and "<script>\\x1b[2J[bold]" in screen and "\x1b" not in screen
    assert "Secret 1 &lt;script&gt;" in page.read_text() and "<script" not in page.read_text()


def test_the_page_never_overwrites_the_log(audit, tmp_path):
    assert "that is the log" in audit(short().records, "--html", tmp_path / "log.jsonl").err
    assert (tmp_path / "log.jsonl").read_text() == as_lines(short().records)


def test_it_leaves_nothing_in_the_process_s_own_gateway(audit, monkeypatch):
    records = short().records
    monkeypatch.setattr(memory, "SHARED", memory.Memory())
    monkeypatch.setattr(step_down, "_memories", {})
    assert audit(records).status == 0
    assert (len(memory.SHARED), step_down._memories) == (0, {})


def test_the_sample_is_labelled_simulated_and_shows_a_saving(toolshift):
    result = toolshift("audit", files("toolshift.audit") / "sample.jsonl.gz", "--json").json
    assert {total["basis"] for total in result["totals"].values()} == {"simulated"}
    assert set(result["causes"]) == {"tools", "system", "expired", "history", "opening"}
    assert costs(result)[1] < 0.8 * costs(result)[0]


def test_the_shim_itself_counts_on_the_lifetime_that_the_client_asked_for():
    def plot(client, turn):
        client.tools = {"look_up": "Looks up."} | ({} if turn else {"large": text(1_000)})

    client = Client("messages", extra={"cache_control": {"type": "ephemeral", "ttl": "1h"}}, pause=900)
    records = play([(client, plot)], turns=2, wrap=shim_http).records
    assert all(record["response"]["usage"]["cache_read_input_tokens"] > 6_000 for record in records[1:])


def test_a_miss_has_its_time_and_its_conversation(audit):
    first, second = (play([(Client(api), traffic.changes_tools)], turns=2).records for api in ("messages", "chat"))
    records = [*first, *(it | {"headers": {"x-session-id": "thread-7"}} for it in second)]
    misses = audit(records, "--json").json["misses"]
    assert [(it["time"], it["conversation"], it["conversation_id"]) for it in misses] == [
        (records[2]["time"], 1, None),
        (records[6]["time"], 5, "thread-7"),
    ]
    shown = " ".join(audit(records).out.split())
    assert "2026-09-21 14:13:42 UTC, conversation from line 1" in shown and "conversation thread-7" in shown


@pytest.mark.parametrize(
    ("api", "plot", "why"),
    [
        ("messages", traffic.changes_tools, None),
        ("messages", traffic.pauses(400), 'only with keep_warm="always", which would bridge this pause'),
        ("messages", traffic.pauses(9_000), "refreshes would cost more than they save"),
        ("messages", traffic.trims, "sends the history as the client edited it"),
        ("chat", setting("verbosity", verbosity="low"), "sends that setting as the client wrote it"),
        ("chat", setting("model_switch", model="gpt-5.1"), "each model has a cache of its own"),
    ],
)
def test_it_says_why_a_miss_is_not_avoided(audit, api, plot, why):
    records = play([(Client(api), plot)], turns=5, size=3_000).records
    miss = audit(records, "--json").json["misses"][0]
    assert miss["avoided"] == (why is None)
    assert miss["why_not_avoided"] is None if why is None else why in miss["why_not_avoided"]
    assert ("Not avoided:" in audit(records).out) == (why is not None)


def test_a_miss_that_the_provider_alone_caused_is_not_called_avoidable(audit):
    records = play([(Client("chat"), steady)], turns=2).records
    records[2]["response"]["usage"]["prompt_tokens_details"]["cached_tokens"] = 0
    [miss] = audit(records, "--json").json["misses"]
    assert miss["cause"] == "unexplained" and "the provider missed" in miss["why_not_avoided"]


def test_a_tool_that_a_framework_delivers_in_the_history_is_blamed_and_not_its_beta(audit):
    records = without_responses(play([(Client("messages", calls=None), steady)], turns=2).records)
    late = {"name": "cancel", "input_schema": traffic.SCHEMA, "defer_loading": True}
    addition = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "cancel"}}
    request = records[1]["request"]
    request["tools"] = [*request["tools"], late]
    request["messages"] = [*request["messages"], {"role": "system", "content": [addition]}]
    records[1]["headers"] = {"anthropic-beta": "mid-conversation-tool-changes-2026-07-01"}
    [miss] = audit(records, "--json").json["misses"]
    assert (miss["cause"], miss["also"]) == ("tools", ["betas"])
    assert miss["what"].startswith("Tools changed: added cancel.")


@pytest.mark.parametrize("saved", [list, without_responses])
def test_a_history_that_is_edited_and_gains_a_made_up_turn_is_still_one_conversation(audit, saved):
    def plot(client, turn):
        if turn:
            made_up = [client.user("Which tools are there?"), {"role": "assistant", "content": f"Set {turn}."}]
            client.history = [client.user(text(3_000, f"Version {turn}.")), *client.history[1:], *made_up]

    result = audit(saved(play([(Client("chat"), plot)], turns=3, size=3_000).records), "--json").json
    assert (result["conversations"], causes(result)) == (1, {3: "history", 5: "history"})


def test_conversations_that_begin_with_the_same_example_call_stay_apart(audit):
    example = play([(Client("chat"), steady)], turns=1, size=100).records[1]["request"]["messages"][1:]
    example.append({"role": "assistant", "content": "Done."})
    clients = [(Client("chat", f"Order {number}.", history=example, calls=None), steady) for number in range(3)]
    assert audit(play(clients, turns=2, size=100).records, "--json").json["conversations"] == 3


def test_the_fee_for_a_search_is_no_saving(audit):
    records = play([(Client("messages"), traffic.changes_tools)], turns=2).records
    plain = costs(audit(records, "--json").json)
    records[2]["response"]["usage"]["server_tool_use"] = {"web_search_requests": 10}
    assert costs(audit(records, "--json").json) == pytest.approx([cost + 0.1 for cost in plain])
