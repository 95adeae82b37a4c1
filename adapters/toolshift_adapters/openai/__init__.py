"""OpenAI Responses and Chat Completions, on OpenAI, Azure and compatible servers."""
