"""From the log to what one route is sent. Shared by every wire format."""
