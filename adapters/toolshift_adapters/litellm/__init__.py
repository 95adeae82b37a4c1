"""Any model that LiteLLM reaches, using only what survives its translation."""
