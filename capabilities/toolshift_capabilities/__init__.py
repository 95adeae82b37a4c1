"""What each route can do, how we know, and what it costs."""

from .catalog import known_models
from .directory import host, host_at, hosts
from .errors import ConfigError, ToolshiftError, nearest
from .facts import Evidence
from .hosts import Host, hosts_for
from .prices import cost
from .profile import Api, Profile
from .registry import Capabilities, resolve
from .settings import save_probe

__all__ = [
    "Api",
    "Capabilities",
    "ConfigError",
    "Evidence",
    "Host",
    "Profile",
    "ToolshiftError",
    "cost",
    "host",
    "host_at",
    "hosts",
    "hosts_for",
    "known_models",
    "nearest",
    "resolve",
    "save_probe",
]
