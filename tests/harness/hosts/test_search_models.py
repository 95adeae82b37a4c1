from decimal import Decimal

import httpx2

from toolshift import Conversation, Route

CITATION = {"type": "url_citation", "url_citation": {"url": "https://example.com", "start_index": 0, "end_index": 1}}


def cost_with(annotations):
    message = {"role": "assistant", "content": "Sunny.", "annotations": annotations}
    usage = {"prompt_tokens": 10, "completion_tokens": 2}
    answer = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=answer))
    return (
        Conversation(Route("openai-chat:gpt-5-search-api", api_key="dummy", transport=transport)).send("Weather?").cost
    )


def test_a_search_models_cited_answer_has_the_fee_for_one_search():
    assert cost_with([CITATION, CITATION]) - cost_with([]) == Decimal("0.01")
