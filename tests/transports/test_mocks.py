"""The libraries with which people mock HTTP in their own tests."""

import gzip

import pytest
import requests_mock
import responses
import vcr

import resumable
from resumable.testing import no_wait

URL = "http://127.0.0.1:9/feed"
SSE = {"Content-Type": "text/event-stream"}
FIRST, REST = b"id: 1\ndata: a\n\n", b"id: 2\ndata: b\n\ndata: [DONE]\n\n"


def read(url, **options):
    return [event.data for event in resumable.events(url, retry=no_wait(), **options)]


def test_responses():
    with responses.RequestsMock() as mock:
        for body in (FIRST, REST):
            mock.get(URL, body=body, content_type="text/event-stream")
        assert read(URL) == ["a", "b"]
        assert mock.calls[1].request.headers["Last-Event-ID"] == "1"


def test_requests_mock():
    with requests_mock.Mocker() as mock:
        mock.get(URL, [{"content": body, "headers": SSE} for body in (FIRST, REST)])
        assert read(URL) == ["a", "b"]
        assert mock.last_request.headers["Last-Event-ID"] == "1"


@pytest.mark.parametrize("coding, pack", [("identity", bytes), ("gzip", gzip.compress)])
def test_vcrpy_records_and_replays_between_live_requests(serve, transport, tmp_path, coding, pack):
    def handler(exchange):
        body = REST if "Last-Event-ID" in exchange.request.headers else FIRST
        exchange.respond(200, pack(body), headers=SSE | {"Content-Encoding": coding})

    server = serve(handler)
    url, path = f"{server.url}/?topic=x", str(tmp_path / "cassette.yaml")
    assert read(url, transport=transport) == ["a", "b"]
    for replayed in (0, 2):
        with vcr.use_cassette(path) as cassette:
            assert read(url, transport=transport) == ["a", "b"]
        assert (cassette.play_count, cassette.requests[0].uri) == (replayed, url)
    assert len(server.requests) == 4
    assert read(url, transport=transport) == ["a", "b"]
