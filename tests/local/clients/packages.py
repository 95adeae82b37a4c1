"""The clients' packages, each set installed when it is first wanted."""

from tests.local.llama.installation import install_program
from tests.support.environments import environment, npm_install

AI_SDK = ("ai@6.0.347", "@ai-sdk/anthropic@3.0.146", "@ai-sdk/openai@3.0.141", "@ai-sdk/google@3.0.152")
FRAMEWORKS = (
    *("agno==3.1.10", "google-adk==2.17.1", "openai-agents==0.30.0", "smolagents==1.26.0", "strands-agents==1.72.0"),
    *("langchain==1.7.1", "langchain-anthropic==1.9.3", "langchain-core==1.9.8", "langchain-google-genai==4.6.0"),
    *("langchain-openai==1.8.11", "pydantic-ai-slim[anthropic,openai,google]==2.85.0", "psutil", "sqlalchemy"),
)


def node_packages():
    return npm_install("@openai/codex@0.177.4", "opencode-ai@1.19.5", "@google/gemini-cli@0.72.0", *AI_SDK)


def frameworks_python():
    return environment("frameworks", *FRAMEWORKS)


def claude_code_program():
    package = "@anthropic-ai/claude-code-linux-x64"
    return npm_install(f"{package}@2.1.358") / "node_modules" / package / "claude"


def pi_command():
    return _on_node_22("@earendil-works/pi-coding-agent@1.11.0", "pi")


def qwen_code_command():
    return _on_node_22("@qwen-code/qwen-code@0.24.4", "qwen")


def _on_node_22(package, program):
    return [install_program("nodejs", "22.22.3") / "node", npm_install(package) / "node_modules/.bin" / program]
