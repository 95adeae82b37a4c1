"""Optional dependencies."""

from importlib.util import find_spec

from toolshift_capabilities import ConfigError


def need_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raises unless the modules are installed. It imports none of them."""
    if missing := next((module for module in modules if find_spec(module) is None), None):
        raise ConfigError(f"Cannot {purpose}: {missing} is not installed. Run: pip install 'toolshift[{extra}]'")
