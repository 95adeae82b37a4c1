"""Who is calling, and where to, is read from the client that sends each request."""

import anthropic
import httpx2
import pytest

from tests.harness.gateway.apps import Chat, Messages
from tests.harness.gateway.raw import tool, user
from toolshift import shim
from toolshift.testing import Simulator


@pytest.mark.parametrize("style", ["plain", "async"])
@pytest.mark.parametrize("kind", [Messages, Chat])
def test_credentials_from_the_http_clients_auth_keep_callers_apart(kind, style):
    def auth(request):
        request.headers["authorization"] = f"Bearer {tenant}"
        return request

    app = kind(style=style)
    http = (httpx2.AsyncClient if app.is_async else httpx2.Client)(transport=app.sim.transport, auth=auth)
    app.client = shim(app.connect().with_options(http_client=http, default_headers={"toolshift-conversation": "1"}))
    tenant, app.tools = "ann", {"private": "path"}
    app.say("Hello.")
    app.tools, opening, shown = {"read": "path"}, app.history, []
    for tenant in ("bob", "ann"):  # noqa: B007
        app.history = list(opening)
        app.say("Go.")
        shown.append("private" in str(app.sim.requests[-1].body))
    assert shown == [False, True]


def test_a_copy_of_a_claude_client_has_the_capabilities_of_its_own_address():
    sim, elsewhere = Simulator(), "https://gateway.invalid"
    plain = anthropic.Anthropic(api_key="copied", http_client=httpx2.Client(transport=sim.transport))
    client, strategies = shim(plain), []
    copies = [client.with_options(timeout=9).copy(base_url=elsewhere), shim(plain.copy(base_url=elsewhere)), client]
    for number, it in enumerate(copies):
        create, messages = it.messages.with_raw_response.create, [user(f"Hello {number}.")]
        reply = create(model="claude-opus-5", max_tokens=999, tools=[tool("a")], messages=messages).parse()
        messages += [{"role": "assistant", "content": reply.content}, user("Go.")]
        raw = create(model="claude-opus-5", max_tokens=999, tools=[tool("a"), tool("b")], messages=messages)
        assert raw.url.host == it.base_url.host and raw.elapsed.total_seconds() > 0
        strategies.append(raw.headers["toolshift-strategy"])
    assert strategies[0] == strategies[1] != strategies[2] == "native"
