"""The shim over HTTP."""
