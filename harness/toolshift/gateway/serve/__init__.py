"""The gateway as an HTTP server, which `toolshift serve` runs."""
