"""The package as a user gets it: outside the checkout, with only the dependencies that it declares."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.shared import ROOT

IMPORT = """
import sys, toolshift
assert toolshift.__file__.startswith(sys.prefix), toolshift.__file__
assert not {"anthropic", "openai", "google.genai", "litellm", "mcp"} & sys.modules.keys()
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if not name.endswith(("_API_KEY", "PYTHONPATH"))}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, f"{command}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def elsewhere(tmp_path_factory):
    """A folder with an empty environment, which both installations share."""
    folder = tmp_path_factory.mktemp("elsewhere")
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    return folder


def wheel(folder):
    run(folder / "venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT, cwd=folder)
    [built] = (folder / "dist").glob("toolshift-*.whl")
    return built


def git_url(folder):
    """What is committed, so a file that was never added shows here."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_compare_runs_once_installed_and_the_import_loads_no_sdk(elsewhere, source):
    python = elsewhere / "venv/bin/python"
    uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    install = [uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]
    run(python, "-m", "pip", "uninstall", "--yes", "toolshift", cwd=elsewhere)
    run(*install, source(elsewhere), cwd=elsewhere)

    run(python, "-c", IMPORT, cwd=elsewhere)
    found = json.loads(run(elsewhere / "venv/bin/toolshift", "compare", "--json", cwd=elsewhere))
    assert len(found["routes"]) == 5
    assert all(route["toolshift"]["input_cost"] < route["resend"]["input_cost"] for route in found["routes"])
    assert "claude-opus-5" in run(elsewhere / "venv/bin/toolshift", "models", cwd=elsewhere)
