"""Tools, the sets that offer them, and where they come from."""
