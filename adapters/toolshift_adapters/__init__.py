"""The provider-neutral log, its lowering for a route, and the wire formats."""
