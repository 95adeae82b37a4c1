"""Saved conversations with very many changes of tools."""

from toolshift import Conversation, Tool, ToolSet
from toolshift_adapters.transcript.events import Choice, ModelTurn, ToolsChanged, ToolsChosen, UserMessage
from toolshift_adapters.transcript.storage import dump_conversation, load_conversation
from toolshift_adapters.transcript.values import Text

KINDS = ("toggle", "add", "rotate", "redefine", "suspend", "patterns")


def changed(kind, route, count):
    """A saved conversation with a change in every exchange, all under one baseline, and its tools."""

    def numbered(number, text="Act."):
        return Tool(f"tool_{number}", text, {"type": "object", "properties": {}}, print)

    known = [
        numbered(number) for number in range(count + 10 if kind in ("add", "rotate", "suspend", "patterns") else 10)
    ]
    tools = ToolSet(known[:10], hidden=known[10:])
    chat = Conversation(route, tools)
    chat.send("Hello.")
    events = list(load_conversation(chat.to_json())[1])
    turn = next(event for event in events if isinstance(event, ModelTurn))
    for number in range(10, count + 10):
        if kind == "suspend":
            events.append(ToolsChosen((Choice(f"tool_{number}", "suspended", 1),)))
            continue
        if kind == "patterns":
            choices = (Choice(f"tool_{number}*", "hidden"), Choice(f"tool_{number}?", "suspended", 1))
            events.append(
                ToolsChosen((*choices, Choice(f"tool_{number}_*", "offered"), Choice(f"tool_{number}", "offered")))
            )
            continue
        which = {"toggle": 0, "redefine": 0, "add": number, "rotate": number - number % 2}[kind]
        it = numbered(which, f"Version {number}.") if kind == "redefine" else known[which]
        removes = kind in ("toggle", "rotate") and number % 2
        choice = ToolsChosen((Choice(it.name, "hidden" if removes else "offered"),))
        change = ToolsChanged((), (it.name,)) if removes else ToolsChanged((it.definition,), ())
        events += [choice, UserMessage((Text("Go on."),)), change, turn]
    return dump_conversation("changed", events), tools
