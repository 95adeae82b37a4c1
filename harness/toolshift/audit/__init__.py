"""Finds the cache misses in a log of plain traffic, and predicts what it would have cost through the shim."""
