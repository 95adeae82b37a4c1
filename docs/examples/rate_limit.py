"""Take a rate-limited server's tools out for a while. They come back by themselves.

An `MCPServer` does this on its own. Here a handler does it for a plain web API.
"""

import time

from model import route, show

from toolshift import Context, Conversation, ToolError, tool
from toolshift.testing import Use

RETRY_AFTER = 1
responses = iter([429, 200])


@tool(name="tracker.search")
def search(query: str, context: Context) -> str:
    """Search the issue tracker."""
    if next(responses, 200) == 429:
        context.tools.suspend("tracker.*", seconds=RETRY_AFTER)
        raise ToolError("The tracker is rate limited. Say so, and stop.")
    return f"2 issues mention {query}."


@tool(name="tracker.comment")
def comment(issue: int, text: str) -> str:
    """Comment on an issue."""
    return "Posted."


model = route(
    "gemini:gemini-4-hydrogen",
    Use("tracker.search", {"query": "timeout"}),
    "The tracker is busy.",
    Use("tracker.search", {"query": "timeout"}),
    "Two issues mention it.",
)
chat = Conversation(model, [search, comment])
show(chat.send("Find issues about timeouts."))
time.sleep(RETRY_AFTER)
show(chat.send("Try again."))
