"""A pooled connection that the upstream has given up is no outage."""

import pytest
import requests

from resumable import Endpoint
from tests.transports.test_stale import BODY, PATH, answers_once


@pytest.mark.parametrize(("more", "sent"), [({}, 5), ({"tools": [{"type": "mcp"}]}, 3)])
def test_each_call_is_answered_by_the_upstream(gateway, serve, model, more, sent):
    upstream = serve(answers_once())
    url = gateway(upstream.url, fallbacks=[Endpoint(model.url + PATH)])
    for _ in range(3):
        assert '"first"' in requests.post(url + PATH, json=BODY | more | {"stream": True}).text
    assert not model.requests and 3 <= len(upstream.requests) <= sent


def test_get_that_passes_through_is_sent_again(gateway, serve):
    url = gateway(serve(answers_once()).url)
    assert [requests.get(f"{url}/v1/models").status_code for _ in range(3)] == [200] * 3


def test_post_that_passes_through_is_never_sent_twice(gateway, serve):
    upstream = serve(answers_once())
    url = gateway(upstream.url)
    for _ in range(3):
        requests.post(f"{url}/v1/batches", json={})
    assert len(upstream.requests) == 3
