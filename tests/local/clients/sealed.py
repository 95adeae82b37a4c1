"""Runs one client through the task in several modes, in a network namespace that has only loopback.

`run` starts this module in that namespace, beside the simulator. A program goes through `toolshift serve`. A framework
runs in this very process, through the shim.
"""

import fcntl
import os
import pickle
import socket
import struct
import subprocess
import sys
import traceback
from contextlib import ExitStack, chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import toolshift
from tests.harness.gateway.serving import serve
from tests.local.clients.frameworks import FRAMEWORKS, Services
from tests.local.clients.launch import PROGRAMS
from tests.local.clients.packages import frameworks_python
from tests.local.clients.task import Model
from tests.support.environments import CACHE, OFFLINE, ROOT
from toolshift.testing import Simulator

OTHER_PROVIDERS = {
    "claude": "anthropic:claude-opus-5",
    "openai": "openai:gpt-5.6-sol",
    "gemini": "gemini:gemini-3.8-flash",
    "compatible": "openai-chat:glm-5",
}
SMALLER_MODELS = {
    "messages": "anthropic:claude-haiku-4-5",
    "responses": "openai:gpt-4.1",
    "chat": "openai-chat:gpt-4.1-mini",
    "generate": "gemini-generate:gemini-3.5-flash-lite",
}
MODES = ("same", "smaller", *OTHER_PROVIDERS)
"""The client's own model through toolshift, a smaller model of its API, and the others."""
KEYS = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "dummy")
QUIET = {**OFFLINE, "AGNO_TELEMETRY": "false", "HF_HUB_OFFLINE": "1", "OTEL_SDK_DISABLED": "true"}
CLIENT_SECONDS = 600
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


class Run(NamedTuple):
    succeeded: bool
    output: str
    calls: list[str]
    """The calls that reached the client's tools."""
    requests: list
    """The requests that reached the simulator."""


class Setup(NamedTuple):
    """What stands between the client and the simulator."""

    mode: str
    upstream: str
    to: str | None
    folder: Path

    @property
    def address(self):
        return f"{self.upstream}/v1" if self.to.startswith("openai") else self.upstream

    @property
    def is_transparent(self):
        return self.mode != "compatible"

    @property
    def store(self):
        return self.folder / "store.db"


def run(client, modes, folder):
    """The run of each mode, and of "direct", which has no toolshift. `folder`/same/store.db is that mode's store."""
    # The namespace cannot reach a registry, so the packages are installed first.
    if client in FRAMEWORKS:
        python = frameworks_python()
    else:
        python = sys.executable
        PROGRAMS[client]("", "")
    inherited = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    variables = {**inherited, **KEYS, **QUIET, "HOME": str(folder), "XDG_CACHE_HOME": str(CACHE.parent)}
    command = ["unshare", "--net", "--map-root-user", python, "-m", __name__, client, folder, *modes]
    done = subprocess.run(command, cwd=ROOT, env=variables, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-4000:]
    return {mode: Run(*fields) for mode, fields in pickle.loads((folder / "runs").read_bytes()).items()}


def start_loopback():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "This must run in a network namespace of its own."
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def _gateway(setup):
    if setup.to:
        return serve(
            "--to", setup.to, "--base-url", setup.address, *(["--transparent"] if setup.is_transparent else [])
        )
    upstreams = "".join(f'{name} = "{setup.upstream}"\n' for name in ("anthropic", "openai", "google"))
    config = setup.folder / "toolshift.toml"
    config.write_text(f"transparent = true\n[upstreams]\n{upstreams}")
    return serve("--config", config, "--store", setup.store)


def _run_program(client, setup):
    home, work, calls = setup.folder / "home", setup.folder / "work", setup.folder / "calls"
    home.mkdir()
    work.mkdir()
    calls.touch()
    with ExitStack() as stack:
        url = setup.upstream if setup.mode == "direct" else stack.enter_context(_gateway(setup)).url
        launch = PROGRAMS[client](url, calls)
        for path, text in launch.files.items():
            (home / path).parent.mkdir(parents=True, exist_ok=True)
            (home / path).write_text(text)
        done = subprocess.run(
            launch.command,
            env={"HOME": str(home), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1", **launch.variables},
            cwd=work,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=CLIENT_SECONDS,
        )
    return done.returncode == 0, done.stdout, calls.read_text().splitlines()


def _shims(setup):
    """What `shim` and `shim_http` stand for in a recipe."""
    if setup.mode == "direct":
        return {"shim": lambda client: client, "shim_http": lambda asynchronous=False: None}
    if setup.to:
        options = {"to": toolshift.Route(setup.to, base_url=setup.address, transparent=setup.is_transparent)}
    else:
        options = {"transparent": True, "store": toolshift.Store(setup.store)}
    return {"shim": partial(toolshift.shim, **options), "shim_http": partial(toolshift.shim_http, **options)}


def _run_framework(client, setup):
    addresses = {
        "ANTHROPIC_BASE_URL": setup.upstream,
        "OPENAI_BASE_URL": f"{setup.upstream}/v1",
        "GOOGLE_GEMINI_BASE_URL": setup.upstream,
    }
    services = Services()
    with mock.patch.dict(os.environ, addresses), mock.patch.multiple(toolshift, **_shims(setup)), chdir(setup.folder):
        try:
            return True, FRAMEWORKS[client](services), services.calls
        except Exception:
            return False, traceback.format_exc(), services.calls


def _run_mode(client, mode, to, folder):
    folder.mkdir()
    sim = Simulator(Model(), lax=mode == "compatible")
    run_client = _run_framework if client in FRAMEWORKS else _run_program
    with sim.serve() as upstream:
        succeeded, output, calls = run_client(client, Setup(mode, upstream, to, folder))
    return Run(succeeded, "\n".join([str(output), *map(repr, sim.errors)]), calls, sim.requests)


def _main(client, folder, modes):
    start_loopback()
    direct = _run_mode(client, "direct", None, folder / "direct")
    assert direct.requests, direct.output
    targets = {"same": None, "smaller": SMALLER_MODELS[direct.requests[-1].api], **OTHER_PROVIDERS}
    runs = {"direct": direct} | {mode: _run_mode(client, mode, targets[mode], folder / mode) for mode in modes}
    (folder / "runs").write_bytes(pickle.dumps({mode: tuple(it) for mode, it in runs.items()}))


if __name__ == "__main__":
    _main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
