"""MCP servers as tools. The `mcp` SDK is imported when the first one is opened."""

from toolshift.tools.mcp.config import load_mcp_servers
from toolshift.tools.mcp.server import MCPServer, MCPServers
from toolshift.tools.mcp.spec import ServerFailed

__all__ = ["MCPServer", "MCPServers", "ServerFailed", "load_mcp_servers"]
