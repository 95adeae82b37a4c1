"""A position in a stored log. It is apart from `logs`, so that the shim can use it without SQLAlchemy."""

from typing import NamedTuple


class LogPosition(NamedTuple):
    id: str
    position: int
