"""A client's output schema reaches another API in a form that it takes, or the client is told why it cannot."""

import httpx2
import pytest

from tests.harness.gateway.raw import GENERATE, HELLO, MESSAGES
from tests.support.routes import WIRES
from toolshift import shim_http
from toolshift.testing import Simulator

CLAUDE, RESPONSES, CHAT, INTERACTIONS, _ = WIRES
WORD = {"type": "string"}


def post(model, schema, **options):
    sim = Simulator()
    http = shim_http(httpx2.Client(transport=sim.transport), to=sim.route(model, **options))
    if model.startswith("gemini"):
        body = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
        return http.post(MESSAGES, json=HELLO[MESSAGES] | body), sim
    body = {"generationConfig": {"responseMimeType": "application/json", "responseJsonSchema": schema}}
    return http.post(GENERATE, json=HELLO[GENERATE] | body), sim


@pytest.mark.parametrize("model", WIRES)
def test_a_model_that_takes_no_schema_is_sent_none(model):
    response, sim = post(model, {"type": "object", "properties": {"a": WORD}}, overrides={"structured_output": False})
    assert (response.status_code, sim.requests) == (400, [])
    assert "an output schema, which this model does not take" in response.text


@pytest.mark.parametrize(("optional", "status"), [(24, 200), (25, 400)])
def test_a_schema_past_claudes_limits_is_refused_before_it_is_sent(optional, status):
    response, sim = post(CLAUDE, {"type": "object", "properties": {f"p{n}": WORD for n in range(optional)}})
    assert (response.status_code, len(sim.requests)) == (status, status == 200)
    assert ("too many optional fields" in response.text) == (status == 400)


@pytest.mark.parametrize("model", [RESPONSES, CHAT])
@pytest.mark.parametrize("schema", [{"type": "array", "items": WORD}, {"anyOf": [WORD, {"type": "null"}]}])
def test_a_root_that_is_no_object_goes_to_openai_outside_strict_mode(model, schema):
    response, sim = post(model, schema)
    assert response.status_code == 200, response.text
    assert sim.requests[0].view.output_schema == schema


@pytest.mark.parametrize("model", [RESPONSES, CHAT, INTERACTIONS])
def test_a_schema_of_an_older_draft_goes_in_the_latest(model):
    old = {"type": "object", "properties": {"n": {"type": "number", "minimum": 0, "exclusiveMinimum": True}}}
    response, sim = post(model, {"$schema": "http://json-schema.org/draft-04/schema#", **old})
    assert response.status_code == 200, response.text
    assert sim.requests[0].view.output_schema == {**old, "properties": {"n": {"type": "number", "exclusiveMinimum": 0}}}
