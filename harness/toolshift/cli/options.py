"""Reads option values that several commands take."""

from toolshift_capabilities import ConfigError


def name_value_pairs(flag: str, example: str, given: list[str]) -> dict[str, str]:
    pairs = [text.partition("=") for text in given]
    if not all(name.strip() and value.strip() for name, _, value in pairs):
        raise ConfigError(f"Cannot read a {flag}. Write it as {flag} {example}.")
    return {name.strip(): value.strip() for name, _, value in pairs}
