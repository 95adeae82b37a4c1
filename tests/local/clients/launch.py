"""How each client is installed, set up and started. docs/clients.md gives users the same settings."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.support.environments import environment, npm_install

HERE = Path(__file__).parent
PROMPT = "Deploy the service."


class Launch(NamedTuple):
    command: list
    variables: dict
    files: dict
    """The text of each file to write, by its path in the home folder."""


def node_packages():
    ai_sdk = ("ai@6.0.347", "@ai-sdk/anthropic@3.0.146", "@ai-sdk/openai@3.0.141", "@ai-sdk/google@3.0.152")
    return npm_install("@openai/codex@0.177.4", "opencode-ai@1.19.5", "@google/gemini-cli@0.72.0", *ai_sdk)


def agents_python():
    return environment("openai-agents", "openai-agents==0.30.0", "openai==3.77.0", with_checkout=False)


def mcp_command(calls):
    return [sys.executable, str(HERE / "mcp_server.py"), str(calls)]


def codex(url, calls, model=None, *, built_in=False):
    program, *arguments = mcp_command(calls)
    online = "api_key_model_discovery daemon_auto_start daemon_updates in_app_updates apps plugins remote_plugin"
    features_off = (*online.split(), "shell_snapshot", "unbounded_connection_retries")
    settings = [
        f'openai_base_url = "{url}/v1"' if built_in else 'model_provider = "toolshift"',
        *([f'model = "{model}"'] if model else []),
        f'model_providers.toolshift = {{ name = "toolshift", base_url = "{url}/v1", env_key = "OPENAI_API_KEY" }}',
        "check_for_update_on_startup = false",
        "analytics.enabled = false",
        "feedback.enabled = false",
        'otel = { exporter = "none", metrics_exporter = "none" }',
        *(f"features.{name} = false" for name in features_off),
        "features.mcp_tool_list_changed = true",
        f"mcp_servers.demo = {{ command = {json.dumps(program)}, args = {json.dumps(arguments)}, required = true }}",
    ]
    command = [shutil.which("node"), node_packages() / "node_modules/.bin/codex", "exec", "--skip-git-repo-check"]
    keys = {"OPENAI_API_KEY": "dummy", "CODEX_API_KEY": "dummy"}
    return Launch([*command, PROMPT], keys, {".codex/config.toml": "\n".join(settings)})


def opencode(url, calls, model):
    settings = {
        "model": model,
        "provider": {model.partition("/")[0]: {"options": {"baseURL": f"{url}/v1", "apiKey": "dummy"}}},
        "mcp": {"demo": {"type": "local", "command": mcp_command(calls)}},
        "autoupdate": False,
        "share": "disabled",
        "snapshot": False,
    }
    off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE", "EXTERNAL_SKILLS")
    variables = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
    variables |= {"OPENCODE_CONFIG_CONTENT": json.dumps(settings), "npm_config_offline": "true"}
    # The package's install script is not run, so the binary for this machine is started by its path.
    binary = min(node_packages().glob("node_modules/opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
    return Launch([binary, "run", "--pure", PROMPT], variables, {})


def gemini_cli(url, calls):
    program, *arguments = mcp_command(calls)
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "mcpServers": {"demo": {"command": program, "args": arguments, "trust": True}},
    }
    variables = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": url}
    variables |= {"GEMINI_CLI_TRUST_WORKSPACE": "true", "GEMINI_CLI_NO_RELAUNCH": "true"}
    command = [shutil.which("node"), node_packages() / "node_modules/.bin/gemini", "-p", PROMPT]
    return Launch(command, variables, {".gemini/settings.json": json.dumps(settings)})


def ai_sdk(url, calls, provider):
    keys = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"), "dummy")
    return Launch([shutil.which("node"), HERE / "ai_sdk.mjs", node_packages(), provider, url, calls, PROMPT], keys, {})


def openai_agents(url, calls, style="tools"):
    variables = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy"}
    return Launch([agents_python(), HERE / "openai_agent.py", style, calls, PROMPT], variables, {})


CLIENTS = {
    "codex": codex,
    "codex-built-in-provider": partial(codex, built_in=True),
    "codex-gpt-5.5": partial(codex, model="gpt-5.5"),
    "codex-gpt-5.2": partial(codex, model="gpt-5.2"),
    "opencode-anthropic": partial(opencode, model="anthropic/claude-opus-5"),
    "opencode-openai": partial(opencode, model="openai/gpt-5.6-sol"),
    "gemini-cli": gemini_cli,
    "ai-sdk-openai": partial(ai_sdk, provider="openai"),
    "ai-sdk-anthropic": partial(ai_sdk, provider="anthropic"),
    "ai-sdk-google": partial(ai_sdk, provider="google"),
    "openai-agents": openai_agents,
    "openai-agents-handoff": partial(openai_agents, style="handoff"),
}
