"""Turns the log into what one route is sent. Every wire format shares this."""
