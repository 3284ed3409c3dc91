"""Ordinary faults, end to end."""

import pytest

from resumable import NotResumableError, Restart, RetriesExhaustedError, Urllib3Transport
from resumable.testing import Cut, End, FeedServer, FlakyProxy
from resumable.testing._exchange import LAST_CHUNK, chunk
from tests.core.support import END, read, sent, sse, status, strings

TEN = strings(*range(1, 11))


@pytest.mark.parametrize("fault", [Cut(events=3), End(events=3)], ids=repr)
def test_feed_that_breaks_every_three_events_arrives_once(transport, fault):
    with FeedServer(TEN) as feed, FlakyProxy(feed.url, [fault], repeat=True) as proxy:
        run = read(proxy.url, transport=transport)
    assert (run.data, run.error, run.stream.end_event.event) == (TEN, None, "end")
    assert feed.last_event_ids == [None, "3", "6", "9"]


def test_feed_without_an_end_that_replays_is_an_error_and_no_duplicate(transport):
    with FeedServer(TEN, end=False, resume=False) as feed:
        run = read(feed.url, transport=transport)
    assert (run.data, len(feed.requests), type(run.error)) == (TEN, 4, RetriesExhaustedError)
    assert "until=Until.EOF" in str(run.error)


def test_feed_that_ignores_the_id_and_never_gets_further_is_an_error(transport):
    with FeedServer(TEN, resume=False) as feed, FlakyProxy(feed.url, [Cut(events=3)] * 9) as proxy:
        run = read(proxy.url, transport=transport)
    assert (run.data, len(feed.requests), type(run.error)) == (TEN[:3], 4, RetriesExhaustedError)


def test_busy_server_is_waited_for(play, transport):
    busy = status(503, headers={"Retry-After": "1"})
    run = play(sse(1, 2, 3), busy, sse(4, 5, 6), sse(7, 8, 9), sse(10) + END, transport=transport)
    assert (run.data, run.error, run.waits[1]) == (TEN, None, 1)
    assert sent(run.server) == [None, "3", "3", "6", "9"]


DATA = ["é日", "a\nb", "😀"]
IDS = ["ü1", "ü2", "ü3"]
BLOCKS = [
    "id: ü1\r\ndata: é日\r\n\r\n",
    ":c\r\ndata: a\r\ndata: b\r\nid: ü2\r\n\r\n",
    "id: ü3\ndata: 😀\n\n",
    "data: [DONE]\r\n\r\n",
]


def wire(blocks, chunked, content_type="text/event-stream"):
    head = f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\n".encode()
    if not chunked:
        return head + b"\r\n" + "".join(blocks).encode()
    body = b"".join(chunk(block.encode()) for block in blocks)
    return head + b"Transfer-Encoding: chunked\r\n\r\n" + body + LAST_CHUNK


def cut_everywhere(serve, respond, step=1, **options):
    """Yield a run for each offset in the first response's body, and for some in its head."""
    limits, whole = [], respond(None)
    head_end = whole.index(b"\r\n\r\n")

    def handler(exchange):
        response = respond(exchange.request.headers.get("Last-Event-ID"))
        exchange.raw(response[: limits.pop() if limits else None])

    server = serve(handler)
    for offset in [*range(0, head_end, 8), *range(head_end, len(whole) + 1, step)]:
        limits.append(offset)
        yield offset, read(server.url, **options)


@pytest.mark.parametrize("chunked", [True, False])
def test_cut_at_any_byte_gives_the_uncut_stream(serve, transport, chunked):
    def respond(last):
        return wire(BLOCKS[IDS.index(last) + 1 if last else 0 :], chunked)

    step = 1 if isinstance(transport, Urllib3Transport) else 5  # The two read a body alike.
    for offset, run in cut_everywhere(serve, respond, step, transport=transport):
        assert (run.data, [e.id for e in run.events], run.error) == (DATA, IDS, None), offset


LINES = ['"é日"', "12", "345"]


def ndjson(_):
    return wire([f"{line}\r\n" for line in LINES], True, "application/x-ndjson")


def test_cut_ndjson_is_whole_or_an_error_after_a_correct_prefix(serve):
    for offset, run in cut_everywhere(serve, ndjson, transport=Urllib3Transport()):
        assert run.data == (LINES[: len(run.data)] if run.error else LINES), offset
        assert run.error is None or (run.data and type(run.error) is NotResumableError), offset


def test_restart_recovers_ndjson_from_a_cut_at_any_byte(serve):
    options = {"strategy": Restart(), "transport": Urllib3Transport()}
    for offset, run in cut_everywhere(serve, ndjson, **options):
        assert (run.data, run.error) == (LINES, None), offset
