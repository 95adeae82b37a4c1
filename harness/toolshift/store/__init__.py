"""Conversations kept in SQLite or PostgreSQL. SQLAlchemy is imported when the first `Store` is made."""

from toolshift.store.conversation import StoredConversation
from toolshift.store.entries import Entry
from toolshift.store.errors import ConversationExists, StoreUnavailable, UnknownConversation
from toolshift.store.facade import Store

__all__ = ["ConversationExists", "Entry", "Store", "StoreUnavailable", "StoredConversation", "UnknownConversation"]
