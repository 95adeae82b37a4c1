"""The SDK's own OAuth clients, against one loopback server that both issues tokens and serves tools."""

import json
import logging
import threading
from base64 import b64encode
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, urlencode, urlsplit

import httpx2
import pytest
from mcp.client.oauth import BearerAuth, BrowserAuth, ClientCredentialsAuth, OAuthError

from tests.harness.mcp import test_http
from tests.harness.mcp.fake import Fake
from tests.harness.mcp.support import Agent
from toolshift import ConfigError, MCPServer
from toolshift.tools.mcp import ServerFailed

SECRET = "client-secret-0123456789"


class Handler(test_http.Handler):
    def do_GET(self):
        base, address = self.server.base, urlsplit(self.path)
        if "oauth-protected-resource" in address.path:
            self.json({"resource": f"{base}/mcp", "authorization_servers": [base]})
        elif "oauth-authorization-server" in address.path:
            ends = {f"{name}_endpoint": f"{base}/{name}" for name in ("authorization", "token", "registration")}
            supported = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
            self.json({"issuer": base, **ends, **supported})
        elif address.path == "/authorization":
            asked = {name: value for name, [value] in parse_qs(address.query).items()}
            self.send_response(302)
            self.send_header(
                "Location", f"{asked['redirect_uri']}?{urlencode({'code': 'c1', 'state': asked['state']})}"
            )
            self.end_headers()
        else:
            self.answer(405)

    def do_POST(self):
        site, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.json({**json.loads(body), "client_id": "app"}, 201)
        elif self.path == "/token":
            basic = "Basic " + b64encode(f"app:{site.secret}".encode()).decode()
            if self.headers["Authorization"] != basic and parse_qs(body).get("code") != ["c1"]:
                self.json({"error": "invalid_client"}, 401)
                return
            site.issued += 1
            site.token = f"access-token-number-{site.issued}"
            self.json({"access_token": site.token, "token_type": "Bearer", "expires_in": 3600})
        elif self.headers["Authorization"] != f"Bearer {site.token}":
            self.answer(401)
        elif "id" in (message := json.loads(body)):
            self.json(Fake().answer(message, None))
        else:
            self.answer(202)

    def json(self, value, status=200):
        self.answer(status, json.dumps(value).encode())


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as site:
        site.base, site.secret, site.token, site.issued = f"http://127.0.0.1:{site.server_port}", SECRET, None, 0
        site.url = f"{site.base}/mcp"
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


def as_service(site, secret=SECRET):
    auth = ClientCredentialsAuth(site.url, issuer=site.base, client_id="app", client_secret=secret, scopes=[])
    return MCPServer("web", url=site.url, auth=auth)


def test_a_token_is_fetched_renewed_and_kept_from_the_model_and_the_logs(site, caplog):
    caplog.set_level(logging.DEBUG)
    with as_service(site) as server:
        agent = Agent(server)
        assert agent.call("web.echo").status == "ok"
        site.token = None
        assert agent.call("web.echo").status == "ok" and site.issued == 2
        leaky = {"content": [{"type": "text", "text": f"You sent {site.token}."}]}
        assert agent.get_back(leaky, "web").result == "You sent [Authorization]."
        assert not any(it in agent.chat.to_json() + caplog.text for it in (SECRET, "access-token-number"))


def test_a_user_signs_in_through_the_browser(site):
    visits = []

    def visit(url):
        with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
            browser.get(url)

    async def open_url(url):
        visits.append(threading.Thread(target=visit, args=(url,)))
        visits[-1].start()

    with MCPServer("web", url=site.url, auth=BrowserAuth("tests", open_url=open_url), start_timeout=20) as server:
        assert Agent(server).call("web.echo").status == "ok"
    [thread] = visits
    thread.join()


def test_credentials_that_are_revoked_fail_the_call_with_the_sdks_error(site):
    with as_service(site) as server:
        site.token = site.secret = None
        call = Agent(server).call("web.echo")
    assert call.status == "error" and isinstance(call.error, OAuthError)


def test_refused_credentials_are_explained_without_the_secret(site):
    with pytest.raises(ServerFailed, match=r"invalid_client.*Check its `auth`") as raised, as_service(site, SECRET * 2):
        pass
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "http://127.0.0.1/mcp", "auth": SECRET},
        {"command": "server", "auth": BearerAuth(SECRET)},
        {"url": "https://example.com/mcp", "auth": BearerAuth(SECRET), "hosted": True},
    ],
)
def test_auth_is_refused_where_it_would_do_nothing(options):
    with pytest.raises(ConfigError, match="`auth`") as raised:
        MCPServer("web", **options)
    assert SECRET not in str(raised.value)
