"""toolshift beside the libraries that a user would pick instead. docs/benchmarks.md has the method."""
