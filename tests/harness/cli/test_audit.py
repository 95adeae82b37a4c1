"""`toolshift audit` on simulated logs whose causes are known."""

import base64
import gzip
import json
import random
from datetime import datetime, timedelta, timezone
from functools import cache
from importlib.resources import files

import pytest

from tests.support import traffic
from tests.support.traffic import MODELS, Client, as_har, as_lines, play, steady, through_shim
from tests.support.workloads import text
from toolshift import shim_http
from toolshift.gateway import memory
from toolshift.routing import step_down

KEY = "sk-dummy-0123456789abcdef"
PLOTS = [traffic.changes_tools, traffic.reorders_tools, traffic.dates_system, traffic.pauses(3_000), traffic.trims]


@pytest.fixture
def audit(toolshift, tmp_path):
    def run(log, *flags, name="log.jsonl"):
        content = as_lines(log) if isinstance(log, list) else log
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return toolshift("audit", tmp_path / name, *flags)

    return run


def causes(result):
    return {miss["line"]: miss["cause"] for miss in result["misses"]}


def costs(result):
    return [total["cost"] for total in result["totals"].values()]


def without_responses(records):
    return [{name: record[name] for name in ("time", "url", "request")} for record in records]


def mixed(api, **options):
    return [(Client(api, f"Order {number}.", **options), plot) for number, plot in enumerate([*PLOTS, steady])]


@cache
def short():
    return play([(Client("messages", streams=True), traffic.changes_tools), (Client("chat"), steady)], turns=2)


def setting(cause, **fields):
    def plot(client, turn):
        client.extra |= fields if turn == 1 else {}
        return cause if turn == 1 else None

    return plot


@pytest.mark.parametrize("api", MODELS)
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
    assert {miss["what"] for miss in result["misses"]} == {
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
    [miss] = audit(play(plots, turns=4).records, "--json").json["misses"]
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
    assert (result["conversations"], result["misses"]) == (4, [])


@pytest.mark.parametrize("saved", [list, without_responses])
def test_a_damaged_line_is_named_and_makes_no_miss_of_another(audit, saved):
    clients = [(Client("messages", f"Order {number}.", calls=None), steady) for number in range(2)]
    lines = as_lines(saved(play(clients, turns=3, size=1_500).records)).splitlines(keepends=True)
    for number, line in enumerate(lines, 1):
        ran = audit("".join([*lines[: number - 1], f"{line[:500]}\n", *lines[number:]]), "--json")
        assert ran.err == f"Line {number} was skipped: it is not a JSON object.\n"
        assert (ran.json["requests"], ran.json["misses"], ran.json["skipped"][0]["line"]) == (5, [], number)


@pytest.mark.parametrize("count", [-5_000_000, 10**400, None])
def test_an_impossible_token_count_or_a_null_line_is_skipped(audit, count):
    first, second = play([(Client("messages", calls=None), steady)], turns=2, size=1_500).records
    second["response"]["usage"]["output_tokens"] = count
    ran = audit(as_lines([first, count and second]), "--json")
    assert (ran.json["requests"], [it["line"] for it in ran.json["skipped"]]) == (1, [2])


def _each(change):
    return lambda records: as_lines(record | change(record) for record in records)


def _text(value):
    return value if isinstance(value, str) else json.dumps(value)


def _in_base64(records):
    har = json.loads(as_har(records))
    for content in (entry["response"]["content"] for entry in har["log"]["entries"]):
        content |= {"encoding": "base64", "text": base64.b64encode(content["text"].encode()).decode()}
    return json.dumps(har)


SAVED_AS = {
    "ISO times": _each(
        lambda it: {"time": datetime.fromtimestamp(it["time"], timezone(timedelta(hours=2))).isoformat()}
    ),
    "milliseconds": _each(lambda it: {"time": str(int(it["time"] * 1_000))}),
    "JSON text": _each(lambda it: {"request": _text(it["request"]), "response": _text(it["response"])}),
    "wrapped": _each(
        lambda it: {"request": {"body": it["request"]}, "response": {"status": 200, "body": it["response"]}}
    ),
    "paths": _each(lambda it: {"url": f"/{it['url'].split('/', 3)[3]}"}),
    "keys in URLs": _each(lambda it: {"url": f"{it['url'].replace('://', f'://me:{KEY}@')}?key={KEY}"}),
    "Windows": lambda records: as_lines(records).replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda records: as_lines(records).encode("utf-16"),
    "an array": lambda records: json.dumps(records),
    "indented": lambda records: "\n".join(json.dumps(record, indent=2) for record in records),
    "HAR": lambda records: as_har(records, [("X-Api-Key", KEY), ("Cookie", KEY)]).encode("utf-8-sig"),
    "HAR in base64": _in_base64,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_log_as_people_save_it_gives_the_same_result(audit, form):
    clean, ran = audit(short().records, "--json", "--text"), audit(SAVED_AS[form](short().records), "--json", "--text")
    assert causes(clean.json) == short().planted != {}
    assert (ran.json, ran.err) == (clean.json, "")
    assert KEY not in ran.out


def test_lines_may_be_in_any_order_and_compressed_and_among_other_traffic(audit):
    records, first = short().records, short().records[0]
    order = random.Random(1).sample(range(len(records)), len(records))
    others = [
        first | {"url": f"{first['url']}/count_tokens"},
        first | {"url": "https://example.com/"},
        first | {"response": {"type": "error", "error": {"type": "overloaded_error"}}},
    ]
    log = gzip.compress(as_lines([*(records[index] for index in order), *others]).encode())
    result = audit(log, "--json", name="log.jsonl.gz").json
    assert {order[line - 1] + 1: cause for line, cause in causes(result).items()} == short().planted
    assert costs(result) == costs(audit(records, "--json").json)
    assert result["notes"][0].endswith("3 requests.")


def test_a_har_file_that_is_cut_off_gives_what_it_holds(audit):
    ran = audit(as_har(short().records, [("x-api-key", KEY)])[:-300], "--json")
    assert ran.json["requests"] == len(short().records) - 1
    assert ran.err.startswith(f"Line {len(short().records)} was skipped: the file is damaged or cut off here")


@pytest.mark.parametrize("log", ["", "time,url\n1,2\n", '{"time": 1}\n', b"\x89PNG\r\n\x00\xff"])
def test_a_file_that_is_no_log_is_refused_with_the_forms_that_are_read(audit, log):
    ran = audit(log)
    assert (ran.status, ran.out) == (1, "")
    assert "Give JSON Lines" in ran.err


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
    assert set(result["causes"]) == {"tools", "system", "expired", "history"}
    assert costs(result)[1] < 0.8 * costs(result)[0]


def test_the_shim_itself_counts_on_the_lifetime_that_the_client_asked_for():
    def plot(client, turn):
        client.tools = {"look_up": "Looks up."} | ({} if turn else {"large": text(1_000)})

    client = Client("messages", extra={"cache_control": {"type": "ephemeral", "ttl": "1h"}}, pause=900)
    records = play([(client, plot)], turns=2, wrap=shim_http).records
    assert all(record["response"]["usage"]["cache_read_input_tokens"] > 6_000 for record in records[1:])
