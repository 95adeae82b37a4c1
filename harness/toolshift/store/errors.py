"""What can go wrong with a store, apart from `ConversationBusy` and `DamagedConversation`."""

from toolshift_capabilities import ToolshiftError


class StoreUnavailable(ToolshiftError):
    """The database cannot be used. The driver's exception is not kept, since it can lead to the password."""


class UnknownConversation(ToolshiftError):
    """The store has no conversation with this id."""


class ConversationExists(ToolshiftError):
    """The store already has a conversation with this id."""
