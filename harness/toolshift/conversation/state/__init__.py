"""What a conversation holds between requests, and how that is saved and restored."""
