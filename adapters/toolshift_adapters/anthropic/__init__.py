"""The Anthropic Messages API, on the Claude API, Bedrock, Vertex and Foundry."""
