"""An HTTP response as a plan, which the transport and the server each carry out."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple


class Wait(NamedTuple):
    seconds: float


class Drop:
    """The connection closes with the body unfinished."""


Action = bytes | Wait | Drop


@dataclass
class Delivery:
    """After `wait` seconds, the response; or with status 0, a dropped connection."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | Iterable[Action] = b""
    wait: float = 0.0

    @classmethod
    def json(cls, status: int, body: object) -> "Delivery":
        return cls(status, {"content-type": "application/json"}, json.dumps(body).encode())

    def actions(self) -> Iterable[Action]:
        return [self.body] if isinstance(self.body, bytes) else self.body


Handler = Callable[[str, str, Mapping[str, str], bytes], Delivery]
