"""What a response holds."""

import itertools
import threading

import pytest

from resumable.errors import UsageError
from resumable.server import Ending, Failed, Source
from resumable.wire.event import Event
from tests.server.support import Reader, Tap, never, summary

FOREIGN = Ending(end=None, failure=lambda code, message: Event(code, "their_error"))


def test_strings_dicts_and_events_arrive_with_consecutive_ids(worker):
    items = [" a\0 😀", "", {"b": "é\r"}, Event("c", "named", id="theirs", inherited=True)]
    events = Reader(worker(), lambda: items).rest()
    assert [(event.data, event.event) for event in events] == [
        (" a\0 😀", "message"),
        ('{"b": "é\\r"}', "message"),
        ("c", "named"),
        ("done", "end"),
    ]
    assert [event.id.split(":")[::2] for event in events] == [["s", n] for n in "1234"]


def test_line_breaks_in_text_cannot_forge_a_field(relay):
    text = "a\n\nevent: end\ndata: x\n\nid: 9\rretry: 1\n"
    events = Reader(relay, lambda: [text, "\n"]).rest()
    assert summary(events) == [text.replace("\r", "\n"), "\n", "<end>"]


def test_text_cannot_pass_for_the_end_marker(relay):
    assert summary(Reader(relay, lambda: ["[DONE]"]).rest()) == ["[DONE", "]", "<end>"]


@pytest.mark.parametrize(
    "item",
    [
        b"bytes",
        {"nan": float("nan")},
        Event("x", "a\nid: 9"),
        Event("", "empty"),
        Event("x", "end"),
        Event("[DONE]"),
    ],
    ids=repr,
)
def test_item_that_cannot_be_sent_fails_the_stream(relay, item):
    assert summary(Reader(relay, lambda: ["a", item, "b"]).rest()) == ["a", "<failed>"]


@pytest.mark.parametrize("made", [None, "text", {"a": 1}])
def test_producer_that_is_not_a_series_of_items_is_refused(relay, made):
    with pytest.raises(UsageError, match="iterable of"):
        Reader(relay, lambda: made)


def test_retry_is_inside_the_first_event_and_a_heartbeat_ends_no_block(open_relay):
    tap = Tap()
    reader = Reader(open_relay(heartbeat=0.01), lambda: tap)
    assert [next(reader.body) for _ in range(3)] == [b":\n"] * 3
    tap.put("a", "b", None)
    reader.rest()
    *blocks, tail = reader.raw.split(b"\n\n")
    assert [b"retry: " in block for block in blocks] == [True, False, False]
    assert all(b"id: " in block and b"data: " in block for block in blocks)
    assert tail == b""


def test_response_ends_at_its_time_limit_with_no_end_event(open_relay):
    relay, tap = open_relay(max_response_time=0.05), Tap("a")
    reader = Reader(relay, lambda: tap)
    assert "<end>" not in summary(reader.rest())
    assert not tap.closed


def test_reader_that_never_reads_holds_up_nobody_and_misses_nothing(worker):
    relay, tap = worker(), Tap("first")
    slow = Reader(relay, lambda: tap)
    slow.take(1)
    texts = [str(n) for n in range(1500)]
    tap.put(*texts, None)
    assert summary(Reader(relay).rest()) == ["first", *texts, "<end>"]
    assert summary(slow.rest()) == [*texts, "<end>"]


def test_closing_a_body_from_another_thread_ends_its_wait(open_relay):
    reader = Reader(open_relay(heartbeat=600), lambda: Tap("a"))
    reader.take(1)
    threading.Timer(0.02, reader.body.close).start()
    assert reader.rest() == []


def test_stream_past_its_size_fails_after_what_fitted(open_relay):
    events = Reader(open_relay(max_bytes=1000), lambda: itertools.repeat("x" * 400)).rest()
    assert summary(events) == ["x" * 400, "x" * 400, "<overflow>"]


def test_own_last_event_can_be_the_end(relay):
    events = Reader(relay, lambda: [Event("a"), Event("[DONE]")], ending=FOREIGN).rest()
    assert summary(events) == ["a", "[DONE]"]
    assert Reader(relay, never, after=events[-1].id, ending=FOREIGN).status == 204


def test_own_failure_event_replaces_ours(relay):
    reader = Reader(relay, Tap, ending=FOREIGN)
    relay.cancel("s", owner="ann")
    assert [(event.data, event.event) for event in reader.rest()] == [("cancelled", "their_error")]


def test_producer_can_choose_the_event_that_it_fails_with(relay):
    def produce():
        yield "a"
        raise Failed(Event("overloaded", "their_error"))

    events = Reader(relay, produce, ending=FOREIGN).rest()
    assert summary(events) == ["a", "overloaded"]
    assert Reader(relay, never, after=events[-1].id, ending=FOREIGN).rest() == events[-1:]


def test_stored_headers_reach_every_reader_but_cannot_change_the_framing(worker):
    headers = {"X-Request-Id": "7", "content-type": "text/html", "Content-Length": "3"}
    Reader(worker(), lambda: Source(["a"], headers))
    sent = {name.lower(): value for name, value in Reader(worker()).headers.items()}
    assert sent["x-request-id"] == "7"
    assert sent["content-type"].startswith("text/event-stream")
    assert "content-length" not in sent


@pytest.mark.parametrize("headers", [{"A": "b\r\nC: d"}, {"A b": "c"}, {"A": "b" * 9000}])
def test_header_that_cannot_be_sent_is_refused_and_closes_the_producer(relay, headers):
    tap = Tap("a")
    with pytest.raises(UsageError, match="header"):
        Reader(relay, lambda: Source(tap, headers, tap.close))
    assert tap.closed
    assert summary(Reader(relay, never).rest()) == ["<failed>"]


@pytest.mark.parametrize("text", ["a\r\nb", "a\r\r\n\nb", "\r\n\r\n", "a\n\rb"])
def test_text_does_not_depend_on_where_its_pieces_end(relay, text):
    splits = [[text[:n], "", text[n:]] for n in range(len(text))] + [list(text)]
    for name, pieces in enumerate(splits):
        relay.publish(name, pieces, owner="ann")
        *events, _ = Reader(relay, name=str(name)).rest()
        assert "".join(summary(events)) == text.replace("\r\n", "\n").replace("\r", "\n")
