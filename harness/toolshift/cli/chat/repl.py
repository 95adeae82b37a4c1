"""One chat: its turns, and the commands that are typed between them."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from rich.text import Text

from toolshift.cli import terminal
from toolshift.cli.chat.approval import Approval
from toolshift.cli.chat.screen import Screen, usage_line
from toolshift.cli.routes import checked_route
from toolshift.cli.text import error_text, one_line
from toolshift.conversation.facade import Conversation
from toolshift.conversation.state.reply import Reply
from toolshift.errors import UsageError
from toolshift.routing.route import Route
from toolshift.text import counted, listed
from toolshift.tools.mcp import MCPServer
from toolshift_capabilities import ToolshiftError, nearest

HELP = {
    "/tools": "List the tools, and which are offered.",
    "/add NAME...": "Offer tools again. A name may be a pattern, such as files.*",
    "/remove NAME...": "Withdraw tools.",
    "/model [MODEL [URL]]": "Show the model, or move the conversation to another.",
    "/cost": "Show the tokens and cost so far.",
    "/help": "Show this.",
    "/quit": "Leave, as Ctrl-D does. Ctrl-C stops a reply.",
}
_CUT_SHORT = {
    "max_steps": "The model was stopped after many tool calls. Send a message to let it go on.",
    "max_tokens": "The reply was cut off at its token limit.",
    "refusal": "The provider refused to answer.",
    "malformed": "The model's reply was malformed.",
    "incomplete": "The reply broke off before its end.",
    "empty": "The model said nothing.",
}


class Repl:
    def __init__(
        self,
        screen: Screen,
        route: Route,
        base_url: str | None,
        servers: Sequence[MCPServer],
        *,
        system: str | None,
        auto_approve: bool,
    ) -> None:
        self._screen, self._route, self._servers = screen, route, servers
        self._addresses = {route.provider: base_url}
        self._approval = Approval(screen, servers, auto_approve=auto_approve)
        self._chat = Conversation(route, servers, system=system, on_call=self._approval.check, on_cache_break="allow")
        self._commands: dict[str, Callable[[list[str]], None]] = {
            "/tools": self._tools,
            "/add": partial(self._change, "/add", self._chat.tools.add),
            "/remove": partial(self._change, "/remove", self._chat.tools.remove),
            "/model": self._model,
            "/cost": self._cost,
            "/help": self._help,
        }

    def greet(self) -> None:
        tools = counted(len(self._chat.tools.offered), "tool") if self._servers else "no tools (see --mcp)"
        self._screen.note(f"{self._route}, with {tools}. /help lists the commands.", "bold")

    def handle(self, line: str) -> bool:
        """Runs a command or sends a message, and says whether it succeeded. An error is shown, and the chat goes on."""
        first, *rest = line.split()
        try:
            # A command is a slash and letters only, so that a message can begin with a path such as /etc/hosts.
            if not first.startswith("/") or not first[1:].isalpha():
                return self.answer(line)
            if first not in self._commands:
                raise UsageError(f"There is no command {first}.{nearest(first, self._commands)} /help lists them.")
            self._commands[first](rest)
            return True
        except ToolshiftError as error:
            self._screen.note(f"Error: {error_text(error)}", "red")
        except KeyboardInterrupt:
            self._screen.note("Stopped.", "yellow")
        return False

    def answer(self, message: str) -> bool:
        """Sends the message, shows the reply as it arrives, and says whether the model finished it."""
        chat, before = self._chat, len(self._chat.steps)
        try:
            reply = self._stream(message)
            while reply.pending:
                # `Approval.check` has already asked the user, and a call that they declined is not pending.
                for call in reply.pending:
                    chat.approve(call.id)
                reply = self._stream(None)
        finally:
            self._screen.clear_status()
            for call in chat.pending:
                chat.deny(call.id, "The user stopped the reply.")
            self._screen.show_usage(chat.steps[before:])
        if reply.stop in _CUT_SHORT:
            self._screen.note(_CUT_SHORT[reply.stop], "yellow")
        return reply.stop == "end"

    def _stream(self, message: str | None) -> Reply:
        self._screen.wait("Waiting for the model")
        with closing(self._chat.stream(message)) as events:
            for event in events:
                self._screen.show(event)
        assert event.reply
        return event.reply

    def _tools(self, _: list[str]) -> None:
        offered = set(self._chat.tools.offered)
        made = terminal.table("tool", "state", "asks first")
        for name, tool in self._approval.tools().items():
            state = "offered" if name in offered else "withdrawn"
            asks = "yes" if self._approval.is_needed(tool) else ""
            made.add_row(Text(one_line(name)), state, asks, style="" if name in offered else "dim")
        if made.rows:
            self._screen.console.print(made)
        else:
            self._screen.note("There are no tools. Start the chat with --mcp FILE to have some.")
        for server in self._servers:
            if server.problem:
                self._screen.note(f"{server.name} is unavailable: {server.problem}", "yellow")

    def _change(self, command: str, act: Callable[..., None], patterns: list[str]) -> None:
        if not patterns:
            raise UsageError(f"{command} needs a name or a pattern. /tools lists the names.")
        before = set(self._chat.tools.offered)
        try:
            act(*patterns)
        except ToolshiftError as error:
            raise UsageError(str(error).replace("To add a new tool, pass the tool itself.", "See /tools.")) from error
        now = self._chat.tools.offered
        changed = sorted(before ^ set(now))
        done = f"{'Added' if command == '/add' else 'Removed'} {listed(changed)}" if changed else "Nothing changed"
        self._screen.note(f"{done}. {counted(len(now), 'tool')} on offer.")

    def _model(self, words: list[str]) -> None:
        if len(words) > 2:
            raise UsageError("/model takes a provider:model, and perhaps a URL.")
        if words:
            # A provider keeps the address last given for it, so a local chat never goes to the cloud by accident.
            address = words[1] if words[1:] else self._addresses.get(words[0].partition(":")[0])
            route = checked_route(words[0], address)
            self._chat.switch(route)
            self._route, self._addresses[route.provider] = route, address
        self._screen.note(f"The model is {self._route}{f' at {self._route.base_url}' if self._route.base_url else ''}.")

    def _cost(self, _: list[str]) -> None:
        steps = self._chat.steps
        for model in dict.fromkeys(step.route for step in steps):
            own = [step for step in steps if step.route == model]
            self._screen.note(f"{model}, {counted(len(own), 'request')}:\n  {usage_line(own)}", "")
        self._screen.note(
            "Tokens are as reported, and costs as charged or at list prices." if steps else "Nothing is spent yet."
        )

    def _help(self, _: list[str]) -> None:
        made = terminal.table("", "")
        made.show_header = False
        for usage, text in HELP.items():
            made.add_row(Text(usage, "bold"), text)
        self._screen.console.print(made)
