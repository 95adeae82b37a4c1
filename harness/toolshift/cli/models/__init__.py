"""`toolshift models`."""
