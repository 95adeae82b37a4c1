"""Keep a destructive tool from the model until the user agrees, and have each call approved as well."""

from model import route, show

from toolshift import Conversation, ToolSet, tool
from toolshift.testing import Use

branches = ["main", "old-experiment"]


def list_branches() -> list[str]:
    """List the repository's branches."""
    return branches


@tool(confirm=True)
def delete_branch(name: str) -> str:
    """Delete a branch for good."""
    branches.remove(name)
    return f"Deleted {name}."


model = route(
    "anthropic:claude-opus-5",
    Use("list_branches"),
    "old-experiment looks stale. Shall I delete it?",
    Use("delete_branch", {"name": "old-experiment"}),
    "It is gone.",
)
chat = Conversation(model, ToolSet([list_branches], hidden=[delete_branch]))
show(chat.send("Which branches are stale?"))

chat.tools.add("delete_branch")
reply = chat.send("Yes, delete it.")
show(reply)

for call in reply.pending:
    if call.arguments["name"] == "main":
        chat.deny(call.id, "main is protected.")
    else:
        chat.approve(call.id)
show(chat.send())
print("Branches:", branches)
