"""Decides which of the model's calls reach the client. The gateway answers the others itself."""

from toolshift.errors import InvalidTool
from toolshift.gateway.history_sync import HistorySync
from toolshift.planning.call_checks import CallStopped, check_offered, invalid
from toolshift.tools.validation import checked_schema, problems_with
from toolshift_adapters.inbound.values import is_sent_as_written
from toolshift_adapters.jsons import dumps
from toolshift_adapters.lowering.calls import is_own_call
from toolshift_adapters.lowering.tool_table import ToolTable
from toolshift_adapters.transcript.events import ToolResult
from toolshift_adapters.transcript.values import Text, ToolCall


class CallFilter:
    def __init__(self, history: HistorySync, table: ToolTable) -> None:
        self._history, self._table, self._inbound = history, table, history.context.inbound
        allowed = self._inbound.allowed
        self._usable = history.offered.keys() if allowed is None else history.offered.keys() & allowed

    def passes(self, wire_name: str) -> bool:
        """Whether a call from the client's own API needs no change or refusal, and so goes to it as it is."""
        table, history = self._table, self._history
        if wire_name in table.own_tools or wire_name in table.retired:
            return False
        name = table.real_names.get(wire_name, wire_name)
        if row := table.rows.get(name):
            return name == wire_name and is_sent_as_written(row) and name in self._usable
        # A stored conversation that we have no record of may still hold tools that were dropped since.
        return name not in history.withdrawn and (not history.history_is_partial or bool(self._inbound.unmanaged))

    def answer(self, call: ToolCall) -> ToolResult | None:
        """The result with which the gateway answers a call, or None if the call goes to the client."""
        names = sorted(self._table.rows[name].wire.name for name in self._usable if name in self._table.rows)
        if is_own_call(self._table, call):
            return ToolResult(call.id, (Text(dumps(names)),), "ok")
        tool = self._history.offered[call.name] if call.name in self._usable else None
        try:
            check_offered(call, tool, tool, lambda: names)
        except CallStopped as stopped:
            return stopped.result(call)
        problems = self._problems(call)
        return invalid(call, "; ".join(problems)).result(call) if problems else None

    def _problems(self, call: ToolCall) -> list[str]:
        """Checks arguments that the provider could not: of a dispatched tool, or a strict one sent as plain."""
        row, tool = self._table.rows.get(call.name), self._history.offered[call.name]
        if row and row.is_declared and (row.wire.written or row.wire.strict or not tool.strict):
            return []
        try:
            return problems_with(call.arguments, checked_schema(tool.name, tool.parameters))
        except InvalidTool:
            return []
