"""Prepares one request: chooses its baseline, explains a cache miss, and decides what to try after an error."""
