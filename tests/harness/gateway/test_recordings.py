"""Real traffic, replayed through the shim: the caller gets the recorded replies."""

import json
import uuid

import httpx2
import pytest

from tests.harness.gateway.raw import events_of
from tests.support.shared import RECORDINGS, needs_shared
from toolshift import shim_http

pytestmark = needs_shared


def text_of(body):
    return body if isinstance(body, str) else json.dumps(body)


@pytest.mark.parametrize(
    "path", sorted(RECORDINGS.glob("*/*.json")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_the_caller_gets_the_recorded_replies(path):
    sent = []

    def provider(request):
        sent.append(request)
        return httpx2.Response(
            recorded["status"], headers={"content-type": recorded["content_type"]}, content=text_of(recorded["body"])
        )

    http = shim_http(httpx2.Client(transport=httpx2.MockTransport(provider), headers={"x-api-key": uuid.uuid4().hex}))
    for exchange in json.loads(path.read_text())["exchanges"]:
        request, recorded = exchange["request"], exchange["response"]
        sent.clear()
        response = http.request(request["method"], request["url"], headers=request["headers"], json=request["body"])
        assert response.status_code == recorded["status"]
        if "event-stream" in recorded["content_type"]:
            assert events_of(response.text) == events_of(recorded["body"])
        else:
            assert response.text == recorded["body"] or response.json() == recorded["body"]
        assert len(sent) == 1 or recorded["status"] == 400
