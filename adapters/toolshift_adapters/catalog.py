"""The earlier home of `wire_for`, from which `toolshift models` imports it."""

from toolshift_adapters.api import wire_for as wire_for
