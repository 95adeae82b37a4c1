import csv
import json
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness.report.logs import arm, result, score, turn
from toolshift import Change, Reason, Store
from toolshift.cli import main
from toolshift.store import logs
from toolshift_adapters.transcript.events import Note
from toolshift_adapters.transcript.values import ToolCall

MARKUP = "\"'><script>x</script>[/bold]&amp;"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "300")
    with Store("chats.db") as made:
        assert not list(made.ids())
        yield made


@pytest.fixture
def run(store, capsys):
    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as ended:
            main(["report", *arguments])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return command


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_every_form_gives_the_same_figures(store, run):
    for key in range(40):
        store.logs.append(str(key), [arm("ab"[key % 2], key), turn(1 + key % 2 + key // 20)])
    store.logs.append("other", [turn(7), Note("shim", {"saved": "0.25", "saved_tokens": 5000})])
    data = json.loads(run("chats.db", "--json", "--html", "page.html"))
    assert [[it["cost"] for it in group["arms"]] for group in data["groups"]] == [[30, 50], [7]]
    assert data["groups"][0]["metrics"][0]["basis"] == "reported"
    for text in (run("chats.db"), Page("page.html").text):
        for expected in ("$1.50", "$2.50", "+$1.00", "+$0.672 to +$1.33", "higher", "$7.00", "estimated $0.250"):
            assert expected in text
    assert "$7.00" not in run("chats.db", "--split", "trial")


def three_arms(store):
    shares = dict.fromkeys("abc", 1 / 3)
    for key in range(120):
        name = "abc"[key % 3]
        call = ToolCall("call", "refund", {}, wire_name="call_tool" if name == "c" else "refund")
        cost = {"a": 2, "b": 1, "c": 2}[name] + key % 2
        events = [arm(name, key, shares), turn(cost, route=f"x:{name}", parts=(call,))]
        events += [result("error" if name == "c" and key % 2 else "ok"), score("done", key % 5 > 2 * (name == "b"))]
        store.logs.append(str(key), events)


def test_a_report_opens_with_what_differs_and_folds_away_what_is_zero(store, run):
    three_arms(store)
    run("chats.db", "--html", "page.html")
    for text in (run("chats.db"), Page("page.html").text):
        assert "The score 'done' is lower on 'b' (0.400) than on 'a' (0.800)." in text
        assert "Cost per conversation is lower on 'b' ($1.50) than on 'a' ($2.50)." in text
        assert "all 20 errors on 'c' came from the tool 'refund', which reached the model by dispatch." in text
        assert "x:b" in text and "Cost per success: done" in text and "$3.75" in text
        assert "Fallbacks" not in text and "unfinished replies, fallbacks, failed requests" in text


def test_any_arm_can_be_the_baseline(store, run):
    three_arms(store)
    arms = json.loads(run("chats.db", "--json", "--baseline", "b"))["groups"][0]["arms"]
    assert [(it["name"], it["differences"].get("cost_per_conversation", {}).get("value")) for it in arms] == [
        ("b", None),
        ("a", 1),
        ("c", 1),
    ]


def rows_of(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_sheet_has_a_row_for_each_conversation_that_the_report_counts(store, run):
    store.logs.create("größe", [arm("b", "key"), turn(0.25), turn(0.5), score("done", -1)], {"plan": "pro", "seats": 3})
    store.logs.create("unpriced", [turn(None)])
    run("chats.db", "--csv", "rows.csv")
    first, second = rows_of("rows.csv")
    expected = {"id": "größe", "models": "x:y", "arm:trial": "b", "score:done": "-1.0", "cost_usd": "0.75"}
    expected |= {"requests": "2", "cached_tokens": "1800", "metadata:plan": "pro", "metadata:seats": "3"}
    assert {name: first[name] for name in expected} == expected
    assert [second[name] for name in ("id", "arm:trial", "score:done", "cost_usd")] == ["unpriced", "", "", ""]
    run("chats.db", "--csv", "rows.csv", "--split", "trial")
    assert rows_of("rows.csv") == [first]


def test_a_spreadsheet_reads_users_text_as_text(store, run):
    risky = ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "'a", "007", "1e5", "3/4", "2026-03-01", "Mar 1", "true", "#N/A"]
    written = {text: f"'{text}" for text in risky} | {"a;=1": "a;'=1"}
    written |= {text: text for text in ["ticket-7", "3f2a9c", 'a,"b"', "may", "sept" * 60 + "1x"]}
    for text in written:
        store.logs.create(text, [arm(text, text, {text: 1}), turn(route=text)], {"title": text, "=": "a\n=1"})
    run("chats.db", "--csv", "rows.csv")
    for row, cell in zip(rows_of("rows.csv"), written.values(), strict=True):
        assert {row[name] for name in ("id", "models", "arm:trial", "metadata:title")} == {cell}
        assert row["metadata:="] == r"a\n=1"


def test_filters_choose_conversations_by_metadata_and_by_the_day_they_began(store, run, monkeypatch):
    first_of_march = 1_772_323_200
    for day, tenant in enumerate([7, "b", 7, 7]):
        monkeypatch.setattr(logs, "time", SimpleNamespace(time=lambda day=day: first_of_march + day * 86_400))
        store.logs.create(str(day), [turn(2**day)], {"tenant": tenant})

    def cost(*filters):
        return json.loads(run("chats.db", "--json", *filters))["groups"][0]["arms"][0]["cost"]

    assert (cost(), cost("--where", "tenant = 7"), cost("--since", "2026-03-02")) == (15, 13, 14)
    assert cost("--where", "tenant=7", "--since", "2026-03-01T00:30+01:00", "--before", "2026-03-04") == 5
    assert "fits the filters" in run("chats.db", "--where", "tenant=c")
    assert "Write 2026-03-01" in run("chats.db", "--since", "1/3/26", status=1)
    assert "tenant=acme" in run("chats.db", "--where", "tenant", status=1)


@pytest.mark.parametrize("view", [[], ["--conversation", MARKUP]], ids=["arms", "timeline"])
def test_text_stays_text(store, run, view):
    odd = MARKUP + "\x1b[2J"
    step = {"route": odd, "changes": (Change(odd, "add", "native"),), "reasons": (Reason(odd, odd, odd, tokens=5),)}
    for id, name in ((MARKUP, odd), ("second", "b")):
        events = [
            arm(name, id, {odd: 0.5, "b": 0.5}, odd),
            score(odd, 1),
            turn(parts=(ToolCall("1", odd, {}),), **step),
            result("error", "1"),
        ]
        store.logs.append(id, events)
    printed = run("chats.db", *view)
    assert MARKUP in printed and "\x1b[2J" not in printed
    run("chats.db", *view, "--html", "page.html")
    page = Page("page.html")
    assert MARKUP in page.text and not page.tags & {"script", "link", "img"}
    assert page.attributes <= {"class", "style", "lang", "charset", "name", "content", "http-equiv"}


def test_an_empty_store_gives_an_empty_report(store, run):
    store.create("unused", "openai:gpt-5.4")
    assert "no conversation with a request" in run("chats.db")
    assert json.loads(run("chats.db", "--json", "--html", "page.html"))["groups"] == []
    assert "0 requests" in run("chats.db", "--conversation", "unused")


def test_an_unreadable_conversation_is_named_and_the_rest_are_reported(store, run):
    for id, event in {"newer": turn(), "odd": Note("score", {}), "fine": turn(3)}.items():
        store.logs.append(id, [event])
    with closing(sqlite3.connect("chats.db")) as database, database:
        database.execute("UPDATE toolshift_conversations SET version = 99 WHERE id = 'newer'")
    printed = run("chats.db")
    assert "unreadable: 2, beginning with 'newer'" in printed and "Upgrade toolshift" in printed and "$3.00" in printed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chat.db"], "there is no file"),
        (["sqlite:///chat.db"], "there is no file"),
        (["blank.db"], "holds no toolshift store"),
        (["chats.db", "--split", "trail"], "It has: 'trial'"),
        (["chats.db", "--conversation", "2"], "no such conversation"),
        (["chats.db", "--conversation", "1", "--split", "trial"], "Give one of them"),
        (["chats.db", "--baseline", "c", "--csv", "rows.csv"], "The arms are: 'a', 'b'"),
        (["chats.db", "--conversation", "1", "--csv", "rows.csv"], "Give one of them"),
        (["chats.db", "--csv", "chats.db"], "that is a database"),
        (["chats.db", "--csv", "out", "--html", "./out"], "Name two files"),
        (["chats.db", "--html", "missing/page.html"], "No such file"),
        (["chats.db", "--html", "chats.db"], "that is a database"),
    ],
)
def test_a_mistake_is_explained_and_touches_no_file(store, run, arguments, message):
    store.logs.append("1", [arm("a", 1), turn()])
    store.close()
    Path("blank.db").touch()
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert message in run(*arguments, status=1)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
