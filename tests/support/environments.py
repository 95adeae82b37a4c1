"""Environments for other people's packages, kept apart from the project's own and built once a machine."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "toolshift-tests"

OFFLINE = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_TELEMETRY": "False",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "DO_NOT_TRACK": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}
"""Switches that keep those packages from fetching or reporting anything."""


def environment(name, *packages, with_checkout=True):
    """The Python of an environment that holds the pinned `packages` and, editable, this checkout."""
    wanted = [*packages, *(["--editable", str(ROOT)] if with_checkout else [])]

    def build(folder):
        python = folder / "bin/python"
        _run(sys.executable, "-m", "venv", folder)
        uv = shutil.which("uv", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
        _run(*([uv, "pip", "install", "--python", python] if uv else [python, "-m", "pip", "install"]), *wanted)

    return _built_once(name, [sys.version_info[:2], wanted], build) / "bin/python"


def npm_install(*packages):
    """A folder whose `node_modules` holds these packages, each given as `name@version`."""
    npm = shutil.which("npm")
    if npm is None:
        raise RuntimeError("This needs Node.js and npm on the PATH. `make test` does not.")
    options = ("--ignore-scripts", "--no-audit", "--no-fund", "--save-exact")
    return _built_once("npm", packages, lambda folder: _run(npm, "install", "--prefix", folder, *options, *packages))


def _built_once(name, contents, build):
    folder = CACHE / f"{name}-{hashlib.sha256(repr(contents).encode()).hexdigest()[:10]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".finished").exists():
            print(f"Setting up {folder}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".finished").touch()
    return folder


def run_in(python, *arguments, timeout=600):
    """What the program printed. If it fails, the error holds the end of its output."""
    return _run(python, *arguments, env={**os.environ, **OFFLINE}, cwd=ROOT, timeout=timeout)


def _run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode:
        raise RuntimeError(f"Failed: {' '.join(map(str, command))}\n{done.stdout[-2000:]}\n{done.stderr[-4000:]}")
    return done.stdout
