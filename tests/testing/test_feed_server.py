import pytest
import requests

from resumable.testing import FeedServer

FIRST, SECOND, END = (
    'id: 1\ndata: {"n": 1}\n\n',
    'id: 2\ndata: {"n": 2}\n\n',
    "event: end\ndata: \n\n",
)


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ({}, SECOND + END),
        ({"resume": False}, FIRST + SECOND + END),
        ({"end": False}, SECOND),
        ({"ids": False}, 'data: {"n": 2}\n\n' + END),
    ],
)
def test_answer_to_last_event_id(options, body):
    with FeedServer(2, **options) as feed:
        assert requests.get(feed.url, headers={"Last-Event-ID": "1"}).text == body
    assert feed.last_event_ids == ["1"]


def test_unknown_id_is_not_found():
    with FeedServer(2) as feed:
        assert requests.get(feed.url, headers={"Last-Event-ID": "3"}).status_code == 404


def test_data_may_have_several_lines():
    with FeedServer(["é\nb"], end=False) as feed:
        assert requests.post(feed.url).content.decode() == "id: 1\ndata: é\ndata: b\n\n"


def test_ndjson_resumes_from_the_query():
    with FeedServer(3, framing="ndjson") as feed:
        response = requests.get(feed.url, params={"after": 1})
    assert response.headers["Content-Type"] == "application/x-ndjson"
    assert response.text == '{"n": 2}\n{"n": 3}\n'
