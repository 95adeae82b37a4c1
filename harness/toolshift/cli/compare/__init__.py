"""`toolshift compare`."""
