"""The pipes to a server process, for the SDK's client.

The SDK's own transport reads a line of any length, and leaves a launcher's children running if the launcher exits.
"""

import os
import re
import shutil
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import psutil
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, ObjectSendStream, Process
from mcp import types
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage

from toolshift.tools.mcp.spec import MAX_MESSAGE_BYTES, TOO_LARGE, ServerSpec

ENDED = "its process ended"

_KEPT_OUTPUT = 32_000
_GRACE_SECONDS = 1.0
_EDGE = 200
_ID_FIRST = re.compile(rb'\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*(\d{1,18})\b')
_ID_LAST = re.compile(rb'"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$')
_PIPE_ERRORS = (anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)


class StdioTransport:
    def __init__(self, spec: ServerSpec, lost: Callable[[str], None]) -> None:
        self.output = b""
        """The last of what the server wrote to stderr, and of any stdout that was not a protocol message."""
        self.exit_code: int | None = None
        """Set if the process ended by itself."""
        self._spec, self._lost = spec, lost

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Any]:
        with anyio.CancelScope(shield=True):
            process = await self._start()
        assert process.stdin and process.stdout and process.stderr
        deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
        with deliver, incoming, outgoing, to_send:
            async with anyio.create_task_group() as tasks:
                # The readers are shielded, so that the pipes are still drained while the process is given time to end.
                pumps = [anyio.CancelScope(shield=True) for _ in range(2)]
                tasks.start_soon(self._read, process.stdout, deliver, pumps[0])
                tasks.start_soon(self._keep_stderr, process.stderr, pumps[1])
                tasks.start_soon(self._write, to_send, process.stdin)
                tasks.start_soon(self._watch, process)
                try:
                    yield incoming, outgoing
                finally:
                    incoming.close()
                    tasks.cancel_scope.cancel()
                    try:
                        with anyio.CancelScope(shield=True):
                            await self._stop(process)
                    finally:
                        for pump in pumps:
                            pump.cancel()

    async def _start(self) -> Process:
        spec = self._spec
        assert spec.command
        env = {**get_default_environment(), **spec.env}
        program = spec.command if os.sep in spec.command else shutil.which(spec.command, path=env.get("PATH"))
        command = [program or spec.command, *spec.args]
        return await anyio.open_process(command, env=env, cwd=spec.cwd, start_new_session=True)

    async def _read(
        self, stdout: ByteReceiveStream, deliver: ObjectSendStream[SessionMessage | Exception], pump: anyio.CancelScope
    ) -> None:
        with pump, suppress(*_PIPE_ERRORS):
            async for line, is_whole in _lines(stdout):
                if message := self._parsed(line) if is_whole else _failure(line, TOO_LARGE):
                    with suppress(*_PIPE_ERRORS):
                        await deliver.send(SessionMessage(message))
            self._lost(ENDED)
            await deliver.aclose()

    def _parsed(self, line: bytes) -> types.JSONRPCMessage | None:
        try:
            return types.jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False)
        except ValueError:
            self._keep(line + b"\n")
            return _failure(line, "The server's answer is not valid JSON-RPC.") if b'"jsonrpc"' in line else None

    async def _keep_stderr(self, stderr: ByteReceiveStream, pump: anyio.CancelScope) -> None:
        with pump, suppress(*_PIPE_ERRORS):
            async for chunk in stderr:
                self._keep(chunk)

    def _keep(self, chunk: bytes) -> None:
        self.output = (self.output + chunk[-_KEPT_OUTPUT:])[-_KEPT_OUTPUT:]

    async def _write(self, messages: ObjectReceiveStream[SessionMessage], stdin: ByteSendStream) -> None:
        try:
            async for item in messages:
                await stdin.send(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")
        except _PIPE_ERRORS:
            self._lost(ENDED)

    async def _watch(self, process: Process) -> None:
        # The process is polled, because the pipes stay open after a launcher has died if its children hold them.
        while process.returncode is None:
            await anyio.sleep(0.25)
        self._lost(ENDED)

    async def _stop(self, process: Process) -> None:
        """Closes stdin, then terminates, then kills: the process, its group, and descendants outside the group."""
        assert process.stdin
        processes = _process_tree(process)
        with anyio.move_on_after(_GRACE_SECONDS), suppress(*_PIPE_ERRORS):
            await process.stdin.aclose()
            await _until(lambda: process.returncode is not None)
        self.exit_code = process.returncode
        processes += _in_group(process.pid)
        for forceful in (False, True):
            _signal(process.pid, processes, forceful)
            with anyio.move_on_after(_GRACE_SECONDS):
                await _until(lambda: process.returncode is not None and not any(map(_is_alive, processes)))
        with anyio.move_on_after(_GRACE_SECONDS):
            await process.aclose()


async def _lines(stream: ByteReceiveStream) -> AsyncIterator[tuple[bytes, bool]]:
    """Each line, and whether it is whole. Of one that is too long, only the two ends are kept."""
    line, size = bytearray(), 0
    async for chunk in stream:
        for number, piece in enumerate(chunk.split(b"\n")):
            if number:
                finished, is_whole, line, size = bytes(line), size <= MAX_MESSAGE_BYTES, bytearray(), 0
                yield finished, is_whole
            line += piece
            size += len(piece)
            if size > MAX_MESSAGE_BYTES:
                del line[_EDGE:-_EDGE]


def _failure(line: bytes, why: str) -> types.JSONRPCError | None:
    """An error for the request that an unusable line answers, so that the call need not wait for its timeout."""
    found = _ID_FIRST.match(line[:_EDGE]) or _ID_LAST.search(line[-_EDGE:])
    error = types.ErrorData(code=types.PARSE_ERROR, message=why)
    return types.JSONRPCError(jsonrpc="2.0", id=int(found[1]), error=error) if found else None


def _process_tree(process: Process) -> list[psutil.Process]:
    if process.returncode is None:
        with suppress(psutil.Error):
            leader = psutil.Process(process.pid)
            return [leader, *leader.children(recursive=True)]
    return []


def _in_group(group: int) -> list[psutil.Process]:
    """The members of the process group, orphans too."""
    members = []
    if sys.platform != "win32":
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid and os.getpgid(pid) == group:
                    members.append(psutil.Process(pid))
    return members


def _signal(group: int, processes: list[psutil.Process], forceful: bool) -> None:
    living = [member for member in processes if _is_alive(member)]
    if living and forceful and sys.platform != "win32":
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
    for member in living:
        with suppress(psutil.Error):
            (member.kill if forceful else member.terminate)()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


async def _until(condition: Callable[[], bool]) -> None:
    while not condition():
        await anyio.sleep(0.01)
