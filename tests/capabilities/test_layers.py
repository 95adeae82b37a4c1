"""Saved probes, the override file and overrides in code."""

import datetime
import re

import pytest

from toolshift_capabilities import ConfigError, resolve, save_probe

LOCAL = "http://localhost:8080/v1"
CLEAN = '# Our server\n["openai-chat:granite"]\nsystem_messages = true\nefforts = ["low", "high"]\n'


def granite(base_url=LOCAL, **options):
    return resolve("openai-chat", "granite", base_url=base_url, **options)


def test_later_layers_win(home):
    def max_tools(**options):
        found = resolve("openai-chat", "gpt-4o", **options)
        return found.profile.max_tools, found.evidence["max_tools"].kind

    assert max_tools() == (128, "reported")
    save_probe("openai-chat", "gpt-4o", None, {"max_tools": 3})
    assert max_tools() == (3, "probe")
    (home / "overrides.toml").write_text('["openai-chat:gpt-4o"]\nmax_tools = 2')
    assert max_tools() == (2, "override")
    assert max_tools(overrides={"max_tools": None}) == (None, "override")


def test_a_repeated_lookup_is_not_worked_out_again():
    assert granite(overrides={"efforts": ["low"]}) is granite(overrides={"efforts": ("low",)})


def test_a_deployment_gets_the_facts_of_the_model_behind_it(home):
    assert resolve("azure", "prod").model is None
    assert resolve("azure", "prod", overrides={"model": "gpt-5.6"}) == resolve("azure", "gpt-5.6-sol")
    (home / "overrides.toml").write_text('["azure:prod"]\nmodel = "gpt-4o"')
    assert resolve("azure", "prod") == resolve("azure", "gpt-4o")
    assert resolve("azure", "prod", overrides={"model": "gpt-5.4"}).model == "gpt-5.4"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"inline_tool": True}, "Did you mean 'inline_tools'?"),
        ({"inline_tools": "false"}, "must be true or false, not 'false'"),
        ({"inline_tools": 1}, "must be true or false"),
        ({"mask": True}, "must be one of 'no', 'declared', 'any'"),
        ({"max_tools": True}, "must be a whole number"),
        ({"cache_min": -1}, "must be a whole number"),
        ({"cache_min": None}, "must be a whole number"),
        ({"efforts": "low"}, "must be a list of strings"),
        ({"model": "gpt-5.6-soll"}, "Did you mean 'gpt-5.6-sol'?"),
        (["mask"], "must be a dict"),
    ],
)
def test_a_wrong_override_says_what_would_be_right(overrides, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        granite(overrides=overrides)


def test_a_probe_speaks_only_for_the_route_that_it_tested():
    save_probe("openai-chat", "granite", LOCAL, {"system_messages": True})
    save_probe("anthropic", "claude-opus-5", None, {"inline_tools": True})
    assert granite("HTTP://LocalHost:8080/v1/").profile.system_messages
    assert granite().evidence["system_messages"].date == datetime.date.today()
    assert not granite("http://localhost:8081/v1").profile.system_messages
    assert not resolve("openai-chat", "other", base_url=LOCAL).profile.system_messages
    assert not resolve("anthropic", "claude-opus-5", base_url=LOCAL).profile.inline_tools


def test_a_new_probe_replaces_the_old_one_and_keeps_the_others(home):
    save_probe("openai-chat", "granite", LOCAL, {"system_messages": True})
    save_probe("openai-chat", "granite", "http://[::1]:9/v1", {"efforts": ("low",)})
    path = save_probe("openai-chat", "granite", LOCAL, {"mask": "declared"})
    assert (granite().profile.mask, granite().profile.system_messages) == ("declared", False)
    assert granite("http://[::1]:9/v1").profile.efforts == ("low",)
    assert list(home.iterdir()) == [path]


def test_credentials_in_a_url_reach_no_file_and_no_error():
    path = save_probe("openai-chat", "granite", "http://me:secret@localhost:8080/v1?key=secret#secret", {"mask": "any"})
    assert "secret" not in path.read_text()
    assert granite().profile.mask == "any"
    with pytest.raises(ConfigError, match="not a web address") as raised:
        granite("me:secret@localhost")
    assert "secret" not in str(raised.value)


def test_a_wrong_probe_result_is_not_saved(home):
    with pytest.raises(ConfigError, match="'mask'"):
        save_probe("openai-chat", "granite", LOCAL, {"mask": "yes"})
    assert not list(home.iterdir())


def test_the_override_for_an_address_beats_the_general_one(home):
    (home / "overrides.toml").write_text(
        f'[["openai-chat:granite"]]\nbase_url = "{LOCAL}"\nmax_tools = 1\n[["openai-chat:granite"]]\nmax_tools = 2'
    )
    assert (granite().profile.max_tools, granite("http://localhost:9").profile.max_tools) == (1, 2)


def test_an_override_under_a_canonical_id_covers_its_spellings(home):
    (home / "overrides.toml").write_text('["bedrock:claude-opus-5"]\ninline_tools = true')
    assert resolve("bedrock", "us.anthropic.claude-opus-5").profile.inline_tools
    assert not resolve("vertex-anthropic", "claude-opus-5").profile.inline_tools


def test_the_override_file_can_be_named_and_must_then_exist(home, monkeypatch):
    monkeypatch.setenv("TOOLSHIFT_OVERRIDES", str(home / "mine.toml"))
    with pytest.raises(ConfigError, match=r"mine\.toml, which does not exist"):
        granite()
    (home / "mine.toml").write_text(CLEAN)
    assert granite().profile.system_messages


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_file_reads_the_same_from_any_editor(home, newline, encoding):
    (home / "overrides.toml").write_text(CLEAN, encoding=encoding, newline=newline)
    assert (granite().profile.system_messages, granite().profile.efforts) == (True, ("low", "high"))


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        (CLEAN.encode("utf-16"), 1, "Save the file as UTF-8"),
        ((CLEAN + "# café").encode("cp1252"), 5, "Save the file as UTF-8"),
        (b"\n[openai-chat:granite]", 2, 'such as ["openai-chat:granite"]'),
        (CLEAN.replace("true", "True").encode(), 3, "not valid TOML"),
        (CLEAN.replace("true", '"true"').encode(), 3, "must be true or false"),
        (CLEAN.replace("efforts", "effort").encode(), 4, "Did you mean 'efforts'?"),
        (CLEAN.replace("openai-chat", "openai_chat").encode(), 2, "Did you mean 'openai-chat'?"),
        (CLEAN.replace("openai-chat:", "").encode(), 2, "Expected a heading"),
        (b"\n\nmask = 'no'", 3, "Expected a heading"),
        (b'["azure:a"]\nmask = "no"\n["azure:b"]\nmask = "yes"', 4, "must be one of"),
        (b'[["azure:a"]]\nmask = "no"\n[["azure:a"]]\nmask = "yes"', 4, "must be one of"),
        (b'["azure:a"]\nbase_url = "localhost:8080"', 2, "not a web address"),
        (b'["azure:a"]\nmodel = "gpt-4oo"', 2, "Did you mean 'gpt-4o'?"),
    ],
)
def test_a_faulty_file_is_reported_with_its_line_and_cause(home, content, line, cause):
    path = home / "overrides.toml"
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=rf"line {line}\b") as raised:
        granite()
    assert str(path) in str(raised.value)
    assert cause in str(raised.value)


def test_only_its_owner_can_read_the_file_of_probes(home):
    (home / "probes.toml").touch(0o644)
    path = save_probe("openai-chat", "granite", LOCAL, {"system_messages": True})
    assert path.stat().st_mode & 0o777 == 0o600
