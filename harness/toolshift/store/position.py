"""A position in a stored log. It has its own module, so that the gateway can import it without SQLAlchemy."""

from typing import NamedTuple


class LogPosition(NamedTuple):
    id: str
    position: int
