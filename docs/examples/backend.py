"""A support agent behind FastAPI. Workers keep no state, so run as many as you like:

DATABASE_URL=chats.db CUSTOMER_TOKEN=... AGENT_TOKEN=... uvicorn backend:from_environment --factory --workers 4
"""

import json
import logging
import os
import uuid
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from toolshift import (
    Context,
    ConversationBusy,
    Split,
    Store,
    StoredConversation,
    StreamEvent,
    ToolSet,
    ToolshiftError,
    UnknownConversation,
    UsageError,
    tool,
)

logger = logging.getLogger(__name__)

SYSTEM = "You answer questions about orders. Look an order up before you say anything about it."
REFUNDS: dict[str, tuple[str, int]] = {}
"""Stands for your payment service."""


@dataclass(frozen=True)
class User:
    name: str
    permissions: frozenset[str]


def find_order(number: int, context: Context) -> str:
    """Look up one of the user's orders."""
    return f"Order {number} of {context.deps.name} was shipped on Monday."


@tool(confirm=True)
def refund(number: int, context: Context) -> str:
    """Refund an order in full."""
    REFUNDS[context.call_id] = (context.deps.name, number)  # The call's id serves as an idempotency key.
    return f"Order {number} is refunded."


TOOLS = ToolSet([find_order, refund])


def create_app(store: Store, split: Split, users: Mapping[str, User]) -> FastAPI:
    app = FastAPI()

    async def signed_in(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
        if token.credentials not in users:
            raise HTTPException(401)
        return users[token.credentials]

    Caller = Annotated[User, Depends(signed_in)]

    async def opened(chat_id: uuid.UUID, user: Caller) -> StoredConversation:
        # The owner is part of the stored id, so nobody can open another user's conversation.
        return await store.aopen(
            f"{user.name}/{chat_id}",
            TOOLS,
            route=split.route(user.name),
            allow=lambda tool: tool.name in user.permissions,
            deps=user,
        )

    Chat = Annotated[StoredConversation, Depends(opened)]

    @app.post("/chats", status_code=201)
    async def start(user: Caller) -> dict[str, uuid.UUID]:
        chat_id = uuid.uuid4()
        await store.acreate(f"{user.name}/{chat_id}", split.route(user.name), TOOLS, system=SYSTEM)
        return {"id": chat_id}

    @app.post("/chats/{chat_id}/messages")
    async def send(chat: Chat, text: Annotated[str, Body(embed=True, max_length=20_000)]) -> StreamingResponse:
        return await streamed(chat.astream(text))

    @app.post("/chats/{chat_id}/calls/{call_id}")
    async def decide(chat: Chat, call_id: str, approve: Annotated[bool, Body(embed=True)]) -> StreamingResponse:
        async with chat.hold():
            if approve:
                chat.approve(call_id)
            else:
                chat.deny(call_id)
        return await streamed(chat.astream())

    @app.post("/chats/{chat_id}/rating", status_code=204)
    async def rate(chat: Chat, helpful: Annotated[bool, Body(embed=True)]) -> None:
        async with chat.hold():
            chat.score("helpful", helpful)

    @app.exception_handler(ToolshiftError)
    async def failed(request: Request, error: ToolshiftError) -> JSONResponse:
        status, detail = explained(error)
        return JSONResponse({"detail": detail}, status)

    return app


async def streamed(events: AsyncGenerator[StreamEvent]) -> StreamingResponse:
    """Server-sent events. The first is awaited here, so that an early error still gets its own HTTP status."""
    first = await anext(events)

    async def lines() -> AsyncGenerator[str]:
        async with aclosing(events):
            try:
                yield line(first)
                async for event in events:
                    yield line(event)
            except ToolshiftError as error:
                yield f"data: {json.dumps({'type': 'error', 'text': explained(error)[1]})}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


def line(event: StreamEvent) -> str:
    """Routes, costs and thinking stay on the server."""
    data: dict[str, object] = {"type": event.type}
    if event.type == "text":
        data["text"] = event.text
    if event.call:
        data |= {"tool": event.call.name, "status": event.call.status}
    if event.reply:
        data["pending"] = [{"id": it.id, "tool": it.name, "arguments": it.arguments} for it in event.reply.pending]
    return f"data: {json.dumps(data)}\n\n"


def explained(error: ToolshiftError) -> tuple[int, str]:
    match error:
        case UnknownConversation():
            return 404, "There is no such chat."
        case ConversationBusy():
            return 409, "This chat is still answering. Try again in a moment."
        case UsageError():
            return 400, str(error)
    logger.error("A request failed. %s", error)
    return 503, "The assistant is unavailable. Try again in a moment."


def from_environment() -> FastAPI:
    split = Split("support-model", {"opus": ("anthropic:claude-opus-5", 90), "gpt": ("openai:gpt-5.6-sol", 10)})
    # Stands for your own sign-in.
    users = {
        os.environ["CUSTOMER_TOKEN"]: User("customer", frozenset({"find_order"})),
        os.environ["AGENT_TOKEN"]: User("agent", frozenset({"find_order", "refund"})),
    }
    return create_app(Store(os.environ["DATABASE_URL"]), split, users)
