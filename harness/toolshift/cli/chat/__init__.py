"""`toolshift chat`."""
