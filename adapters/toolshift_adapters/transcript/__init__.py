"""Provider-neutral values, the events made of them, and the log that holds the events."""
