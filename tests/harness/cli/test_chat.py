import json
import sys
from pathlib import Path

import pytest

from tests.support.rig import extends
from toolshift.cli.chat.screen import Screen
from toolshift.testing import Fail, Simulator, Use

HOSTILE = "[bold red]\x1b]0;title\x07\x1b[2J\x9b\u202e"


@pytest.fixture
def model():
    simulator = Simulator(lax=True)
    with simulator.serve() as simulator.url:
        yield simulator
    assert not simulator.errors


@pytest.fixture
def notes(tmp_path):
    (tmp_path / "notes").write_text("")
    return tmp_path / "notes"


@pytest.fixture
def chat(toolshift, model, notes, tmp_path):
    def run(*arguments, tools=True, confirm=(), **keys):
        entry = {"command": sys.executable, "args": [str(Path(__file__).with_name("notes_server.py")), str(notes)]}
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"notes": {**entry, "confirm": confirm}}}))
        mcp = ("--mcp", tmp_path / "mcp.json") if tools else ()
        return toolshift(
            "chat", "--model", "openai-chat:tiny", "--base-url", f"{model.url}/v1", *mcp, *arguments, **keys
        )

    return run


def write(text):
    return Use("notes.write", {"text": text})


def test_one_prompt_puts_the_answer_alone_on_stdout(chat, model):
    model.queue("It is 4.")
    ran = chat("What is 2 + 2?", tools=False)

    assert (ran.status, ran.out) == (0, "It is 4.\n")
    assert "input tokens cached" in ran.err and model.requests[0].body["stream"]


def test_only_tools_not_marked_read_only_need_approval(chat, model, notes):
    model.queue(Use("notes.read"), *map(write, "abcde"), "Done.")
    ran = chat("Go.", typed="y\nn\n\na\n")

    assert ran.err.count("Allow it?") == 4
    assert notes.read_text() == "ade"


def test_with_no_terminal_a_call_is_denied_and_piped_text_cannot_approve_it(chat, model, notes):
    model.queue(write("a"), "I could not.")
    ran = chat("Go.", piped="y\n")

    assert notes.read_text() == "" and "Pass --yes" in ran.err
    assert "did not run" in model.requests[-1].view.results[0].text


@pytest.mark.parametrize(
    ("confirm", "typed", "written"), [((), None, "a"), (["write"], None, ""), (["write"], "y\n", "a")]
)
def test_yes_waives_approval_except_where_the_file_asks_for_it(chat, model, notes, confirm, typed, written):
    model.queue(write("a"), "Done.")

    assert chat("--yes", "Go.", confirm=confirm, typed=typed).status == 0
    assert notes.read_text() == written


def test_commands_change_tools_and_model_while_the_prefix_holds(chat, model):
    lines = (
        "Hi.\n/remove *.write\n/tools\nHi again.\n/add notes.*\nOnce more.\n/model openai-chat:other\nHo.\n/cost\n/help"
    )
    ran = chat(typed=f"{lines}\n/quit\nNever sent.\n")

    first, second, third, moved = model.requests
    assert [bool(it.view.find("notes.write")) for it in model.requests] == [True, False, True, True]
    assert extends(second, first) and extends(third, second) and moved.model == "other"
    assert "notes.write  withdrawn" in ran.err and "remove notes.write (notice)" in ran.err
    assert f"{second.usage.cache_read} of {second.usage.prompt_tokens} input tokens cached" in ran.err
    assert "openai-chat:tiny, 3 requests" in ran.err and "/model [MODEL [URL]]" in ran.err


def test_no_mistake_or_failure_ends_the_chat(chat, model):
    model.queue(Fail(400, "Not today"), Fail(after=2), "Here.")
    ran = chat(typed="/tols\n/add\n/remove nope\n/model nope\nOne.\nTwo.\n/etc/hosts is a file.\n", tools=False)

    assert ran.status == 0 and ran.err.count("Error: ") == 6 and "send()" not in ran.err
    assert "Did you mean '/tools'?" in ran.err and "Here." in ran.out


@pytest.mark.parametrize("moment", ["text", "call", "result"])
def test_ctrl_c_stops_the_reply_and_not_the_chat(chat, model, notes, monkeypatch, moment):
    show, pressed = Screen.show, []

    def interrupted(self, event):
        if event.type == moment and not pressed:
            pressed.append(True)
            raise KeyboardInterrupt
        show(self, event)

    monkeypatch.setattr(Screen, "show", interrupted)
    model.queue(["Looking.", write("a"), Use("notes.read")], "Still here.")
    ran = chat(typed="Go.\n" + "y\n" * (moment == "result") + "Hello?\n", confirm=["write"])

    assert "Stopped." in ran.err and "Still here." in ran.out and "Error" not in ran.err
    assert notes.read_text() == ""


def test_text_from_a_model_or_a_tool_cannot_drive_the_terminal(chat, model):
    model.queue([HOSTILE, write(HOSTILE)], Fail(400, HOSTILE))
    ran = chat("Go.", typed="y\n")

    assert ran.status == 1
    assert not set(ran.out + ran.err) & set("\x1b\x07\x9b\u202e")
    assert ran.out.count("[bold red]") == 1 and ran.err.count("[bold red]") == 4


def test_piped_text_is_added_to_a_prompt(chat, model):
    chat("Summarise this.", tools=False, piped="The document.\n")
    assert model.requests[0].view.last_user_text == "Summarise this.\n\nThe document.\n"
