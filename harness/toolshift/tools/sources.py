"""Tools that come from something alive, such as a server."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from toolshift.tools.tool import Tool


class ToolSource(ABC):
    """Goes wherever a tool does. Each of its tools is named `name.tool`."""

    name: str

    @abstractmethod
    def tools(self) -> Mapping[str, Tool]:
        """The tools last listed, by full name, without waiting. The same object for as long as they are unchanged."""

    @property
    @abstractmethod
    def available(self) -> bool:
        """While it is False, all of the tools are withdrawn."""
