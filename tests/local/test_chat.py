"""The real command, a real model and an MCP server that we did not write."""

import json
import subprocess
import sys

import pytest

from tests.local.llama import MODEL_ALIAS
from tests.support.environments import npm_install

FILESYSTEM = "@modelcontextprotocol/server-filesystem@2026.8.31"
# All fourteen tools would take this model half a minute to read, and it chooses badly among them.
TWO_TOOLS = "/remove files.*\n/add files.list_directory files.create_directory\n"


@pytest.fixture
def chat(llama, tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "pelican.txt").write_text("")
    server = {
        "command": str(npm_install(FILESYSTEM) / "node_modules/.bin/mcp-server-filesystem"),
        "args": [str(folder)],
    }
    (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"files": {**server, "cwd": str(folder)}}}))

    def run(message, *options):
        where = ["--model", f"openai-chat:{MODEL_ALIAS}", "--base-url", f"{llama}/v1", "--mcp", tmp_path / "mcp.json"]
        command = [sys.executable, "-m", "toolshift", "chat", *where, *options]
        done = subprocess.run(command, input=TWO_TOOLS + message, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done

    run.folder = folder
    return run


def test_the_model_answers_from_a_read_only_tool_with_no_approval(chat):
    done = chat('List the directory "." and tell me the name of the file in it.')

    assert "pelican" in done.stdout.lower()
    assert "→ files.list_directory" in done.stderr and "input tokens cached" in done.stderr


def test_a_tool_that_writes_runs_only_once_it_is_allowed(chat):
    message, made = 'Create a directory with the path "reports".', chat.folder / "reports"

    assert "needs approval" in chat(message).stderr and not made.exists()
    chat(message, "--yes")
    assert made.is_dir()
