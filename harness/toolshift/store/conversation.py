"""A conversation that came from a store."""

import asyncio
import threading
from collections.abc import Callable

from toolshift.conversation.facade import Conversation, UserInput
from toolshift.conversation.state.fork import forked_session
from toolshift.conversation.state.session import Session
from toolshift.messages import Message
from toolshift.store.entries import Metadata


class StoredConversation(Conversation):
    """Each `send` and each change first catches up with other writers, and is stored before it returns."""

    _add_fork: Callable[[Session, Metadata | None], "StoredConversation"]

    def fork(
        self, before: Message | str | None = None, *, id: str | None = None, metadata: Metadata | None = None
    ) -> "StoredConversation":
        """The fork is stored at once, with this conversation's metadata and `metadata` laid over that."""
        return self._add_fork(forked_session(self._session, before, id), metadata)

    async def afork(
        self, before: Message | str | None = None, *, id: str | None = None, metadata: Metadata | None = None
    ) -> "StoredConversation":
        return await asyncio.to_thread(self.fork, before, id=id, metadata=metadata)

    def hold(self) -> "Hold":
        """Keeps other writers out for a `with` or `async with` block.

        Changes such as `approve` and `tools.add` do no I/O inside it, so they do not block an event loop. They are
        stored with the next step of a reply, or when the block ends.
        """
        return Hold(self._session)

    async def asteer(self, message: UserInput) -> None:
        await asyncio.to_thread(self.steer, message)

    async def acancel(self) -> None:
        await asyncio.to_thread(self.cancel)


class Hold:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._held = self._exited = False

    def __enter__(self) -> None:
        self._exited = False
        self._take()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            held, self._held, self._exited = self._held, False, True
            if held:
                self._session.writer.release()

    async def __aenter__(self) -> None:
        self._exited = False
        try:
            await asyncio.to_thread(self._take)
        except asyncio.CancelledError:
            # Cancelling does not stop the thread, so a lease that it may still get has to be released.
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, self.__exit__))

    def _take(self) -> None:
        with self._lock:
            if not self._exited:
                self._session.writer.hold()
                self._held = True
