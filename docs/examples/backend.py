"""A support desk for several shops, behind FastAPI. Workers keep no state, so run as many as you like:

export DATABASE_URL=chats.db CUSTOMER_TOKEN=... AGENT_TOKEN=...
uvicorn backend:from_environment --factory --app-dir docs/examples --workers 4

In a page, point the Vercel AI SDK's `useChat` at /chats/{id}/messages. An edit is answered in a fork, so the page
must follow the response's Content-Location, as docs/reference/streaming.md shows.
"""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import quote
from uuid import UUID, uuid4

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field

from toolshift import (
    Call,
    ConfigError,
    Context,
    ConversationBusy,
    Media,
    Split,
    Store,
    StoredConversation,
    ToolError,
    ToolSet,
    ToolshiftError,
    UnknownConversation,
    UsageError,
    tool,
    ui_message_stream,
)

logger = logging.getLogger(__name__)

SYSTEM = "You answer questions about orders. Look an order up before you say anything about it."
# These two stand for your database and your payment service.
ORDERS = {("acme", 7): "Shipped on Monday. Paid with the card 4242424242424242."}
REFUNDS: dict[str, tuple[str, int]] = {}


@dataclass(frozen=True)
class User:
    tenant: str
    name: str
    tools: frozenset[str]

    @property
    def metadata(self) -> dict[str, str]:
        return {"tenant": self.tenant, "user": self.name}

    def stored_id(self, chat_id: UUID | str = "") -> str:
        """The owner is part of the id, so no request can name another user's chat."""
        return f"{quote(self.tenant, safe='')}/{quote(self.name, safe='')}/{chat_id}"


def find_order(number: int, context: Context) -> str:
    """Look up an order."""
    # The tenant comes from the sign-in, and never from the model's arguments.
    if (order := ORDERS.get((context.deps.tenant, number))) is None:
        raise ToolError(f"There is no order {number}.")
    return order


def load_refunds(context: Context) -> str:
    """Get the tool and the rules for refunds."""
    context.tools.add("refund")
    context.instruct("Refund an order only if it arrived damaged, or never arrived.")
    return "Loaded."


@tool(confirm=True)
def refund(number: int, context: Context) -> str:
    """Refund an order in full."""
    find_order(number, context)
    REFUNDS[context.call_id] = (context.deps.tenant, number)  # The call's id serves as an idempotency key.
    return f"Order {number} is refunded."


def redact(call: Call) -> list[str | Media]:
    """Keeps card numbers in a result's text from the model, the browser and the store. Images and PDFs pass."""
    return [re.sub(r"\b\d{13,19}\b", "[card number]", call.result or ""), *call.media]


TOOLS = ToolSet([find_order, load_refunds], hidden=[refund])
MAX_CHARACTERS = 20_000
Words = Annotated[str, Field(max_length=MAX_CHARACTERS)]


class OldMessage(BaseModel):
    """A client may import only words. With a system message or a tool's result, it could speak as the shop."""

    role: Literal["user", "assistant"]
    content: Words


History = Annotated[tuple[OldMessage, ...], Body(embed=True, max_length=500)]


class Approval(BaseModel):
    approved: bool | None = None


class Part(BaseModel):
    text: str = ""
    call_id: str = Field("", alias="toolCallId")
    approval: Approval = Approval()


class UIMessage(BaseModel):
    id: str
    role: str
    parts: list[Part]


class UIRequest(BaseModel):
    """What `useChat` posts. The store has the history, so only the last message is used."""

    messages: list[UIMessage] = Field(min_length=1)
    trigger: str = "submit-message"
    replaces: str | None = Field(None, alias="messageId")


def create_app(store: Store, split: Split, users: Mapping[str, User]) -> FastAPI:
    app = FastAPI()

    async def signed_in(token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> User:
        if token.credentials not in users:
            raise HTTPException(401)
        return users[token.credentials]

    Caller = Annotated[User, Depends(signed_in)]

    def settings(user: User) -> dict:
        """A store keeps no functions, so these are given each time that a chat is made or opened."""
        route = split.route(user.stored_id())
        return {"route": route, "allow": lambda tool: tool.name in user.tools, "on_result": redact, "deps": user}

    async def opened(chat_id: UUID, user: Caller) -> StoredConversation:
        return await store.aopen(user.stored_id(chat_id), TOOLS, **settings(user))

    Chat = Annotated[StoredConversation, Depends(opened)]

    @app.post("/chats", status_code=201)
    async def start(user: Caller, history: History = ()) -> dict:
        chat_id, messages = uuid4(), [message.model_dump() for message in history]
        await store.acreate(
            user.stored_id(chat_id),
            tools=TOOLS,
            system=SYSTEM,
            metadata=user.metadata,
            messages=messages,
            api="openai-chat",
            **settings(user),
        )
        return {"id": chat_id}

    @app.get("/chats")
    async def latest(user: Caller, after: str | None = None) -> list[dict]:
        try:
            entries = await store.alist(where=user.metadata, limit=20, after=after)
        except ConfigError:
            raise HTTPException(400, "Give the cursor of the last chat that you have as `after`.") from None
        return [{"id": it.id.rpartition("/")[2], "updated": it.updated, "cursor": it.cursor} for it in entries]

    @app.delete("/chats", status_code=204)
    async def erase(user: Caller) -> None:
        await store.aprune(where=user.metadata)

    @app.get("/chats/{chat_id}/messages")
    async def read(chat: Chat) -> dict:
        shown = [message for message in chat.messages if message.role != "system" and message.text]
        return {
            "messages": [{"id": it.id, "at": it.at, "role": it.role, "text": it.text} for it in shown],
            "pending": [{"id": it.id, "tool": it.name, "arguments": it.arguments} for it in chat.pending],
        }

    @app.post("/chats/{chat_id}/messages")
    async def answer(chat: Chat, user: Caller, request: UIRequest) -> StreamingResponse:
        """Takes a new message, an edit, the user's approvals, or a request to try again."""
        last = request.messages[-1]
        words = "".join(part.text for part in last.parts).strip() if last.role == "user" else None
        if len(words or "") > MAX_CHARACTERS:
            raise HTTPException(413)
        headers = {"x-vercel-ai-ui-message-stream": "v1", "cache-control": "no-cache"}
        # Messages are stored under the page's ids. An unknown one is new, even in a retry: its first post failed.
        asked = {it.id: it.text.strip() for it in chat.messages if it.role == "user"}
        again = last.id in asked if words else request.trigger == "regenerate-message"
        if words and again and (words != asked[last.id] or (request.replaces and last.id != [*asked][-1])):
            # The user has edited a message, or wants another answer to an earlier one.
            fork_id, again = uuid4(), False
            chat = await chat.afork(last.id, id=user.stored_id(fork_id))
            headers["content-location"] = f"/chats/{fork_id}/messages"
        decisions = {part.call_id: part.approval.approved for part in last.parts}
        async with chat.hold():
            for call in chat.pending:
                if decisions.get(call.id):
                    chat.approve(call)
                elif decisions.get(call.id) is False or words or again:
                    chat.deny(call)  # The user has said no, or has moved on.
        events = chat.astream(None if again else words, message_id=last.id if words else None, regenerate=again)
        return StreamingResponse(ui_message_stream(events), media_type="text/event-stream", headers=headers)

    @app.post("/chats/{chat_id}/steer", status_code=204)
    async def steer(chat_id: UUID, user: Caller, text: Annotated[Words, Body(embed=True)]) -> None:
        """This and `cancel` reach the reply on whichever worker it runs, and need no tools."""
        chat = await store.aopen(user.stored_id(chat_id))
        await chat.asteer(text)

    @app.post("/chats/{chat_id}/cancel", status_code=204)
    async def cancel(chat_id: UUID, user: Caller) -> None:
        chat = await store.aopen(user.stored_id(chat_id))
        await chat.acancel()

    @app.post("/chats/{chat_id}/rating", status_code=204)
    async def rate(chat_id: UUID, user: Caller, helpful: Annotated[bool, Body(embed=True)]) -> None:
        await store.ascore(user.stored_id(chat_id), "helpful", helpful)

    app.add_exception_handler(ToolshiftError, failed)
    return app


def failed(request: Request, error: Exception) -> JSONResponse:
    match error:
        case UnknownConversation():
            status, detail = 404, "There is no such chat."
        case ConversationBusy():
            status, detail = 409, "This chat is still answering. Steer it, or try again in a moment."
        case UsageError():
            status, detail = 400, str(error)
        case _:
            logger.error("A request failed. %s", error)
            status, detail = 503, "The assistant is unavailable. Try again in a moment."
    return JSONResponse({"detail": detail}, status)


def from_environment() -> FastAPI:
    split = Split("support-model", {"opus": ("anthropic:claude-opus-5", 90), "gpt": ("openai:gpt-5.6-sol", 10)})
    # Stands for your own sign-in.
    users = {
        os.environ["CUSTOMER_TOKEN"]: User("acme", "customer", frozenset({"find_order"})),
        os.environ["AGENT_TOKEN"]: User("acme", "agent", frozenset({"find_order", "load_refunds", "refund"})),
    }
    return create_app(Store(os.environ["DATABASE_URL"]), split, users)
