"""The peers, and the SDKs that all the libraries share."""

PINS = [
    "pydantic-ai-slim[anthropic,google,openai]==2.85.0",
    "langchain==1.7.1",
    "langchain-core==1.9.8",
    "langchain-anthropic==1.9.3",
    "langchain-google-genai==4.6.0",
    "langchain-openai==1.8.11",
    "langgraph==1.3.6",
    "openai-agents==0.30.0",
    "litellm==1.115.1",
    "anthropic==2.25.0",
    "google-genai==3.12.0",
    "openai==3.77.0",
    # For the store from which the shim's saving is reported.
    "sqlalchemy==2.1.10",
    "psutil==7.2.2",
]
