import pytest

from tests.live.obedient import obedient
from toolshift import AuthenticationFailed, Route
from toolshift.probe import Probe
from toolshift.testing import Fail, Simulator


@pytest.fixture
def server():
    simulator = Simulator(obedient, lax=True)
    with simulator.serve() as url:
        simulator.url = f"{url}/v1"
        yield simulator


def test_it_states_the_cost_and_sends_nothing_unless_the_user_agrees(toolshift, server):
    ran = toolshift("probe", "openai:gpt-5.6-sol", "--base-url", server.url, typed="n\n")

    assert (ran.status, server.requests) == (1, [])
    assert ran.err.startswith("Estimated: about") and "costs about $0." in ran.err


def test_findings_stand_beside_the_registry_and_are_used_only_once_saved(toolshift, server):
    def has_system_messages(url=server.url):
        return Route("openai-chat:tiny", base_url=url).capabilities.profile.system_messages

    shown = toolshift("probe", "openai-chat:tiny", "--base-url", server.url).out.splitlines()
    assert {"mask no no ignored", "system_messages no yes* works"} <= {" ".join(line.split()[:4]) for line in shown}
    assert max(map(len, shown)) <= 80 and not has_system_messages()

    found = toolshift("probe", "openai-chat:tiny", "--base-url", server.url, "--save", "--json").json
    values = {(it["fact"], it["value"]) for it in found["findings"]}
    assert values >= {("inline_tools", False), ("mask", "no"), ("search_results", False), ("system_messages", True)}
    assert has_system_messages() and not has_system_messages("http://localhost:1/v1")

    server.script = lambda view: "OK."
    assert "nothing is saved" in toolshift("probe", "openai-chat:tiny", "--base-url", server.url, "--save").err
    assert has_system_messages()


def test_a_key_that_the_server_echoes_stays_out_of_a_probes_error():
    sim = Simulator(lambda view: Fail(401, "Incorrect API key provided: sk-very-secret"))
    with pytest.raises(AuthenticationFailed, match="Incorrect API key") as caught:
        Probe(sim.route("openai:gpt-5.6-sol", api_key="sk-very-secret")).run()
    assert ("very-secret" in repr(vars(caught.value)) + str(caught.value), caught.value.__cause__) == (False, None)
