"""The largest inputs that are accepted. Each is well above what providers take or real servers send."""

MAX_TOOLS = 100_000
MAX_NAME_LENGTH = 512
MAX_DESCRIPTION_LENGTH = 1_000_000
MAX_SCHEMA_BYTES = 1_000_000
MAX_SCHEMA_DEPTH = 64
MAX_TOOL_FILE_BYTES = 64_000_000
MAX_PARALLEL_HANDLERS = 32
