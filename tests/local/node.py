"""Installs pinned npm and PyPI packages for the local tests, once for each machine."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pytest


def npm_install(*packages: str) -> Path:
    """A folder whose `node_modules` holds these packages, each given as `name@version`."""
    npm = shutil.which("npm")
    if npm is None:
        pytest.fail("This test needs Node.js and npm on the PATH. `make test` does not.", pytrace=False)
    options = ("--ignore-scripts", "--no-audit", "--no-fund", "--save-exact")
    return _once("npm", packages, lambda folder: _run(npm, "install", "--prefix", folder, *options, *packages))


def pip_install(*packages: str) -> Path:
    """A virtual environment that holds these packages, each given as `name==version`."""

    def build(folder: Path) -> None:
        _run(sys.executable, "-m", "venv", folder)
        _run(folder / "bin/python", "-m", "pip", "install", "--quiet", *packages)

    return _once("pip", packages, build)


def _once(kind: str, packages: tuple[str, ...], build: Callable[[Path], None]) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    folder = cache / "toolshift-tests" / re.sub(r"[^\w.]+", "-", "-".join([kind, *packages]))
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".finished").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder)
            (folder / ".finished").touch()
    return folder


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    if done.returncode:
        pytest.fail(f"Installing failed at: {' '.join(map(str, command))}\n{done.stdout[-2000:]}", pytrace=False)
