"""A subscription's choice of decoder, and the check that it runs for a strategy of one's own."""

import pytest

import resumable
from resumable import Auto, GapError, NotResumableError, UsageError
from resumable._events.subscription import Subscription
from resumable.strategies.base import State, StreamSpec
from resumable.testing import LoopbackServer, no_wait
from resumable.wire.messages import Head, Headers, Request
from resumable.wire.ndjson import NDJSONDecoder
from resumable.wire.sse import SSEDecoder

REQUEST = Request("GET", "http://127.0.0.1/")


def only_lines(head):
    return NDJSONDecoder if head.content_type == "text/x-lines" else None


@pytest.mark.parametrize(
    ("framing", "content_type", "decoder"),
    [
        (None, "text/event-stream", SSEDecoder),
        (None, "application/jsonl", NDJSONDecoder),
        (None, "text/html", None),
        ("ndjson", "text/event-stream", NDJSONDecoder),
        (only_lines, "text/x-lines", NDJSONDecoder),
        (only_lines, "text/event-stream", None),
    ],
)
def test_the_framing_chooses_the_decoder(framing, content_type, decoder):
    subscription = Subscription(Auto(), StreamSpec(REQUEST), framing)
    head = Head(200, Headers({"Content-Type": content_type}), REQUEST)
    assert subscription.wants(head) == bool(decoder)
    if decoder:
        subscription.accept(head)
        assert type(subscription.decoder) is decoder


class After(resumable.Strategy):
    def __init__(self, **members):
        self.members = members

    def start(self, source):
        state = AfterState(source.request)
        vars(state).update(self.members)
        return state


class AfterState(State):
    deduplicate = "by_id"

    def __init__(self, request):
        self.request = request

    def next_request(self, cut):
        return self.request.with_query({"after": cut.last_id or "0"})


def serving(*connections, ids=True):
    """Each digit is an event. All connections but the last are cut."""

    def answer(exchange):
        exchange.start()
        for digit in connections[exchange.number]:
            exchange.send(f"id: {digit}\n" * ids + f"data: {digit}\n\n")
        if exchange.number < len(connections) - 1:
            exchange.cut()
        else:
            exchange.send("data: [DONE]\n\n")

    return LoopbackServer(answer)


def read(server, strategy, **options):
    stream = resumable.events(server.url, strategy=strategy, retry=no_wait(), **options)
    return "".join(event.data for event in stream)


@pytest.mark.parametrize(
    ("members", "second", "expected"),
    [
        ({}, "2345", "12345"),
        ({"feed": iter}, "2345", "12345"),
        ({"allow_gaps": True}, "78", "12378"),
        ({"deduplicate": "lenient"}, "378", "12378"),
        ({"deduplicate": "by_content"}, "12345", "12345"),
    ],
)
def test_a_state_gets_the_check_that_it_declares(members, second, expected):
    with serving("123", second) as server:
        assert read(server, After(**members)) == expected
    assert server.requests[1].url.endswith("?after=3")


def test_a_state_is_told_of_each_new_event_once():
    taken = []
    with serving("123", "2345") as server:
        read(server, After(advance=taken.extend))
    assert [event.id for event in taken] == list("12345")


def test_a_gap_is_an_error():
    with serving("123", "78") as server, pytest.raises(GapError):
        read(server, After())


def test_events_without_ids_are_not_asked_for_again():
    with serving("12", "12", ids=False) as server, pytest.raises(NotResumableError, match="no id"):
        read(server, After())
    assert len(server.requests) == 1


def test_the_check_carries_over_a_checkpoint():
    with serving("123", "2345") as server:
        with resumable.events(server.url, strategy=After()) as stream:
            assert [next(stream).id for _ in range(3)] == ["1", "2", "3"]
            saved = stream.checkpoint()
        assert read(server, After(), resume_from=saved) == "45"
    assert server.requests[1].url.endswith("?after=3")


@pytest.mark.parametrize("members", [{"deduplicate": True}, {"checkpoint": lambda: {"history": 1}}])
def test_a_mistake_in_a_state_is_named(members):
    with pytest.raises(UsageError, match="deduplicate"):
        resumable.events(REQUEST.url, strategy=After(**members)).checkpoint()
