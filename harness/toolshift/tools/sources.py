"""Tools whose list can change while a program runs, such as those of an MCP server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from toolshift.tools.index import EMPTY, ToolIndex
from toolshift.tools.tool import Tool


class ToolSource(ABC):
    """Goes wherever a tool does. Each of its tools is named `name.tool`."""

    name: str
    _index = EMPTY

    @abstractmethod
    def tools(self) -> Mapping[str, Tool]:
        """The tools last listed, by full name, without waiting. The same object for as long as they are unchanged."""

    @property
    @abstractmethod
    def available(self) -> bool:
        """While it is False, all of the tools are withdrawn."""

    def index(self) -> ToolIndex:
        """An index of `tools()`. It is rebuilt only when that returns another object."""
        tools, index = self.tools(), self._index
        if index.tools is not tools:
            index = self._index = ToolIndex(tools)
        return index

    def check_started(self) -> None:  # noqa: B027
        """Raises if the caller has forgotten to start it, so that no request goes out without its tools."""
