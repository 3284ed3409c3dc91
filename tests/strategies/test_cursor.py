"""`Cursor` on APIs that resume in their own ways."""

import json

import pytest

import resumable
from resumable import Cursor
from tests.dialects.support import NO_WAIT

INTERACTION = [
    {"event_type": "interaction.created", "event_id": "e/0", "interaction": {"id": "i 1"}},
    {"event_type": "step.start"},
    *({"event_type": "step.delta", "event_id": f"e/{n}", "delta": n} for n in (1, 2, 3)),
    {"event_type": "interaction.completed"},
]
INTERACTIONS = Cursor(
    position="event_id",
    capture={"id": "interaction.id"},
    url="interactions/{id}?stream=true",
    query="last_event_id",
)
MCP = Cursor(method="GET", echo=["MCP-Session-Id"], allow_gaps=True)


def send(exchange, blocks, limit=None, headers=None):
    exchange.start(headers=headers)
    exchange.send("".join(blocks[:limit]))
    exchange.cut()


@pytest.fixture
def interactions(serve):
    def handler(exchange):
        ids = [event.get("event_id", "") for event in INTERACTION]
        start = ids.index(after) + 1 if (after := exchange.query.get("last_event_id")) else 0
        blocks = [f"data: {json.dumps(event)}\n\n" for event in INTERACTION[start:]]
        send(exchange, blocks, server.limit if exchange.request.method == "POST" else 2)

    server = serve(handler)
    server.read = lambda **options: resumable.events(
        f"{server.url}/v1beta/interactions?key=k",
        json={"input": "Hi"},
        strategy=INTERACTIONS,
        until=lambda event: event.json()["event_type"] == "interaction.completed",
        retry=NO_WAIT,
        **options,
    )
    return server


def test_gemini_interaction_is_whole_wherever_it_is_cut(interactions):
    for interactions.limit in range(1, len(INTERACTION)):
        interactions.requests.clear()
        assert [event.json() for event in interactions.read()] == INTERACTION[:-1]
        _, *resumes = interactions.requests
        assert {(request.method, request.body) for request in resumes} == {("GET", None)}
    path = "/v1beta/interactions/i%201?stream=true&key=k&last_event_id=e%2F3"
    assert resumes[0].url == interactions.url + path


def test_checkpoint_holds_the_position_and_what_was_captured(interactions):
    interactions.limit = None
    with interactions.read() as stream:
        taken = [next(stream).json() for _ in range(3)]
        saved = json.loads(json.dumps(stream.checkpoint()))
    assert taken + [e.json() for e in interactions.read(resume_from=saved)] == INTERACTION[:-1]
    assert [request.method for request in interactions.requests].count("POST") == 1


def test_post_that_is_cut_before_any_position_is_not_sent_again(interactions):
    interactions.limit = 0
    with pytest.raises(resumable.NotResumableError, match="position"):
        list(interactions.read())
    assert len(interactions.requests) == 1


def test_mcp_call_is_resumed_by_get_with_its_session(serve):
    # Ids count all of a session's streams, so they jump. The first only primes the client.
    messages = {1: "", 2: '{"method":"a"}', 3: '{"method":"b"}', 4: '{"method":"c"}'}
    messages |= {9: '{"method":"d"}', 10: '{"id":7,"result":{}}'}

    def handler(exchange):
        after = int(exchange.request.headers.get("Last-Event-ID", 0))
        blocks = [f"id: {id_}\ndata: {data}\n\n" for id_, data in messages.items() if id_ > after]
        send(exchange, blocks, None if after else limit, {"MCP-Session-Id": "s1"})

    server = serve(handler)
    for limit in range(1, len(messages)):
        stream = resumable.events(
            server.url,
            json={"id": 7},
            strategy=MCP,
            until=lambda event: '"result"' in event.data,
            retry=NO_WAIT,
        )
        assert [event.json()["method"] for event in stream if event.data] == list("abcd")
        assert stream.end_event.json()["id"] == 7
        post, get = server.requests[-2:]
        assert (post.method, get.method, get.body) == ("POST", "GET", None)
        assert get.headers["MCP-Session-Id"] == "s1"
        assert get.headers["Last-Event-ID"] == str(list(messages)[limit - 1])


@pytest.mark.parametrize(
    ("options", "read"),
    [
        ({"query": "after"}, lambda exchange: exchange.query.get("after")),
        ({"header": "X-After"}, lambda exchange: exchange.request.headers.get("X-After")),
        ({"url": "/from/{position}"}, lambda exchange: exchange.path[6:]),
        (
            {"build": lambda request, at: request.with_json({"after": at})},
            lambda exchange: (exchange.request.json() or {}).get("after"),
        ),
    ],
)
def test_position_goes_where_it_is_told_and_repeats_are_dropped(serve, options, read):
    def handler(exchange):
        start = int(read(exchange) or 0)  # Inclusive, so one event is repeated.
        blocks = [f'data: {{"at": [{n}]}}\n\n' for n in range(start, 6)] + ["data: [DONE]\n\n"]
        send(exchange, blocks, 3)

    server = serve(handler)
    stream = resumable.events(server.url, strategy=Cursor("at.0", **options), retry=NO_WAIT)
    assert [event.id for event in stream] == list("012345")
    assert not any("Last-Event-ID" in request.headers for request in server.requests)


def test_forgotten_position_is_expired(serve):
    server = serve(lambda ex: ex.respond(404) if ex.number else send(ex, ["id: 1\ndata: a\n\n"]))
    with pytest.raises(resumable.ExpiredError):
        list(resumable.events(server.url, json={}, strategy=MCP, retry=NO_WAIT))


def test_position_with_a_line_break_is_never_put_in_a_header(serve):
    server = serve(lambda exchange: send(exchange, ['data: {"at": "1\\r\\nX: y"}\n\n']))
    with pytest.raises(resumable.NotResumableError, match="line break"):
        list(resumable.events(server.url, strategy=Cursor("at"), retry=NO_WAIT))


def test_url_that_names_an_unknown_value_is_refused_at_once():
    with pytest.raises(resumable.UsageError, match="job"):
        Cursor(url="/jobs/{job}")
