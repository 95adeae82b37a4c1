"""Plan, execute, review: each phase has exactly the tools it needs, in one conversation."""

from model import route, show

from toolshift import Conversation, ToolSet
from toolshift.testing import Use

files = {"add.py": "def add(a, b):\n    return a - b\n"}


def read_file(path: str) -> str:
    """Read a file."""
    return files[path]


def write_file(path: str, text: str) -> str:
    """Replace a file's text."""
    files[path] = text
    return "Written."


def run_tests() -> str:
    """Run the tests."""
    return "1 passed" if "a + b" in files["add.py"] else "1 failed"


model = route(
    "openai:gpt-5.6-sol",
    Use("read_file", {"path": "add.py"}),
    "Plan: change the minus to a plus.",
    Use("write_file", {"path": "add.py", "text": "def add(a, b):\n    return a + b\n"}),
    "Changed.",
    Use("run_tests"),
    "The test passes.",
)
chat = Conversation(model, ToolSet([read_file], hidden=[write_file, run_tests]))
show(chat.send("add.py is wrong. Plan the fix."))

chat.tools.only("read_file", "write_file")
show(chat.send("Carry out the plan."))

chat.tools.only("read_file", "run_tests")
chat.instruct("You are now the reviewer. Change nothing.")
show(chat.send("Review the result."))
