import json
import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.harness.report.logs import arm, score, turn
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
    assert "No conversation has made a request" in run("chats.db")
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
