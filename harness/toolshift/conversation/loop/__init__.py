"""The tool loop, written once without I/O, and the two drivers that run it."""
