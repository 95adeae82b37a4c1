"""Steps through a generator of effects, for whoever carries them out."""

from collections.abc import Generator
from typing import Any, Generic, Self, TypeVar

E = TypeVar("E")
T = TypeVar("T")


class Stepper(Generic[E, T]):
    """Answer each effect by setting `result` or `error`. Once there are no more, `value` is what was returned."""

    def __init__(self, effects: Generator[E, Any, T]) -> None:
        self.effects = effects
        self.result: Any = None
        self.error: Exception | None = None
        self.value: T | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> E:
        result, error, self.result, self.error = self.result, self.error, None, None
        try:
            return self.effects.throw(error) if error else self.effects.send(result)
        except StopIteration as done:
            self.value = done.value
            raise
