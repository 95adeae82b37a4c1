"""A deploy changes a tool's schema while conversations are stored. Each carries on with its cache."""

from typing import Literal

from model import route, show

from toolshift import Conversation, tool
from toolshift.testing import Use


@tool(name="refund")
def refund_before(order: int, dollars: float) -> str:
    """Refund an order."""
    return f"Refunded ${dollars}."


@tool(name="refund")
def refund_after(order: int, cents: int, currency: Literal["USD", "EUR"]) -> str:
    """Refund an order, in the currency's smallest unit."""
    return f"Refunded {cents} cents in {currency}."


model = route(
    "anthropic:claude-sonnet-5",
    Use("refund", {"order": 7, "dollars": 5}),
    "Order 7 is refunded.",
    Use("refund", {"order": 8, "cents": 1250, "currency": "EUR"}),
    "Order 8 is refunded.",
)
chat = Conversation(model, [refund_before])
show(chat.send("Refund $5 on order 7."))
stored = chat.to_json()

chat = Conversation.from_json(stored, [refund_after], route=model)
show(chat.send("Refund 12.50 euros on order 8."))
