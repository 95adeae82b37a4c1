"""Reads the server lists that Claude, Cursor, VS Code and their like keep."""

import os
import re
import shlex
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from toolshift.limits import MAX_SERVER_FILE_BYTES
from toolshift.tools.catalogue import flattened
from toolshift.tools.json_files import read_json
from toolshift.tools.mcp.server import MCPServer, MCPServers
from toolshift.tools.mcp.spec import config_error
from toolshift_capabilities import ConfigError, nearest

_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([\w./-]+)(?::-([^${}]*))?\}")
_URLS = ("url", "serverUrl", "httpUrl")
_EXCLUSIONS = ("disabledTools", "excludeTools", "exclude")
_PASSED_ON = ("command", "args", "env", "cwd", "headers")
_FIELDS = (*_PASSED_ON, *_URLS, *_EXCLUSIONS, "type", "transport", "transportType", "disabled", "enabled", "confirm")
# These fields are refused, because ignoring one would drop a restriction or a setting that the file asks for.
_UNSUPPORTED = {
    "envFile": 'Load that file into the environment, and write "env": {"NAME": "${NAME}"}',
    **dict.fromkeys(
        ("includeTools", "enabledTools", "allowedTools", "tools"),
        "List the others in `disabledTools`, or call tools.only(...)",
    ),
}
_OTHER_CLIENTS_FIELDS = ("dev", "tags", "auth", "oauth", "headersHelper")
_TRANSPORTS = ("stdio", "local", "http", "streamablehttp", "remote", "sse")
_EDITOR_FOLDERS = (".vscode", ".cursor")


def load_mcp_servers(source: str | PathLike[str] | Mapping[str, Any]) -> MCPServers:
    """The enabled servers of a JSON file or dict that has `mcpServers` or `servers`. None is started yet."""
    path = Path(os.path.expanduser(source)) if isinstance(source, str | PathLike) else None
    try:
        folder = path.absolute().parent if path else Path.cwd()
        workspace = folder.parent if folder.name in _EDITOR_FOLDERS else folder
        entries = _entries(read_json(path, MAX_SERVER_FILE_BYTES) if path else source)
        return MCPServers(_server(name, entry, workspace) for name, entry in entries.items() if _is_on(name, entry))
    except ConfigError as error:
        if path is None:
            raise
        raise ConfigError(f"In {path!s:.300}: {error}") from None


def _entries(data: object) -> Mapping[str, Any]:
    if isinstance(data, Mapping):
        holder = data["mcp"] if isinstance(data.get("mcp"), Mapping) else data
        lists = [holder[key] for key in ("mcpServers", "servers", "mcp.servers") if key in holder]
        if len(lists) > 1 and all(lists):
            raise ConfigError('There is both an "mcpServers" and a "servers" list. Merge them.')
        if lists and all(isinstance(entries, Mapping) for entries in lists):
            return {name: entry for entries in lists for name, entry in entries.items()}
        if data and all(isinstance(entry, Mapping) and entry.keys() & {"command", *_URLS} for entry in data.values()):
            return data
    raise ConfigError('There is no list of servers. Write {"mcpServers": {"name": {"command": "...", "args": []}}}.')


def _is_on(name: str, entry: object) -> bool:
    if not isinstance(entry, Mapping):
        raise config_error(name, 'its entry is not an object. Write {"command": "..."} or {"url": "..."}')
    for switch in ("disabled", "enabled"):
        if not isinstance(entry.get(switch), bool | None):
            raise config_error(name, f"`{switch}` is neither true nor false. Write one of them, without quotes")
    return entry.get("disabled") is not True and entry.get("enabled") is not False


def _server(name: str, written: Mapping[str, Any], workspace: Path) -> MCPServer:
    entry = {key: value for key, value in written.items() if value not in (None, "", [], {})}
    _check_fields(name, entry)
    variables = _Variables(name, workspace)
    options = {key: variables.filled(entry[key]) for key in _PASSED_ON if key in entry}
    url = next((variables.filled(entry[key]) for key in _URLS if key in entry), None)
    if isinstance(command := options.get("command"), str):
        options |= _command_line(name, command.strip(), options.get("args"))
    if isinstance(cwd := options.get("cwd"), str):
        options["cwd"] = workspace / os.path.expanduser(cwd)
    server = MCPServer(
        name,
        url=url.strip() if isinstance(url, str) else url,
        sse=_is_sse(name, entry, url),
        confirm=entry.get("confirm", ()),
        exclude=list(flattened([entry[key] for key in _EXCLUSIONS if key in entry])),
        **options,
    )
    for variable, value in variables.used.items():
        server.secrets.add(variable, value)
    return server


def _check_fields(name: str, entry: Mapping[str, Any]) -> None:
    """Ignores other clients' settings, but raises for a field that looks like a misspelling of one of ours."""
    for key in entry:
        if key in _UNSUPPORTED and entry[key] not in ("*", ["*"]):
            raise config_error(name, f"`{key}` is not supported. {_UNSUPPORTED[key]}")
        if key not in (*_FIELDS, *_UNSUPPORTED, *_OTHER_CLIENTS_FIELDS):
            alike = [field for field in _FIELDS if field[0] == str(key)[:1].lower() and abs(len(field) - len(key)) < 3]
            if hint := nearest(key, alike) or {"arguments": " Write 'args'.", "environment": " Write 'env'."}.get(key):
                raise ConfigError(f"Cannot use the MCP server {name!r}: it has a field {key!r}.{hint}")


def _command_line(name: str, command: str, args: object) -> dict[str, Any]:
    program = os.path.expanduser(command)
    # Some editors take the whole command line as `command`.
    if args is None and " " in command and not os.path.exists(program):  # noqa: PTH110
        try:
            program, *rest = shlex.split(command, posix=os.name != "nt")
        except ValueError:
            raise config_error(name, "its `command` has an unclosed quote. Put its arguments in `args`") from None
        return {"command": os.path.expanduser(program), "args": rest}
    return {"command": program}


def _is_sse(name: str, entry: Mapping[str, Any], url: object) -> bool:
    given = entry.get("type") or entry.get("transport") or entry.get("transportType")
    if given is None:
        return isinstance(url, str) and url.partition("?")[0].rstrip("/ ").endswith("/sse")
    kind = re.sub(r"[ _-]", "", str(given).lower())
    if kind not in _TRANSPORTS:
        raise config_error(name, f"its type is {given!r:.40}. Use 'stdio', 'http' or 'sse'")
    return kind == "sse"


class _Variables:
    def __init__(self, server: str, workspace: Path) -> None:
        self.used: dict[str, str] = {}
        self._server = server
        self._predefined = {
            "workspaceFolder": str(workspace),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def filled(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: self._text(item) for key, item in value.items()}
        return [self._text(item) for item in value] if isinstance(value, list | tuple) else self._text(value)

    def _text(self, value: Any) -> Any:
        return _VARIABLE.sub(self._value, value) if isinstance(value, str) else value

    def _value(self, found: re.Match[str]) -> str:
        kind, name, default = found.groups()
        if kind is None and name in self._predefined:
            return self._predefined[name]
        # An editor would prompt for an input. Here it comes from the environment.
        variable = re.sub(r"\W", "_", name).upper() if kind == "input" else name
        value = os.environ.get(variable)
        if not value and default is not None:
            return str(default)
        if value is None:
            fault = f"it uses {found[0]}, and {variable} is not set. Set it, or disable the server"
            raise config_error(self._server, fault)
        self.used[variable] = value
        return value
