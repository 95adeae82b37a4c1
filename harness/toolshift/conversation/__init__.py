"""The conversation: its facade, its one loop, and the drivers that run the loop."""
