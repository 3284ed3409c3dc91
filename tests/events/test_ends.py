"""Where a stream ends, and what is not a stream."""

import gzip
import json

import pytest

import resumable
from resumable import Until
from tests.core.support import END, cut, script, sent, sse, status, tidy

NDJSON = "application/x-ndjson"


@pytest.mark.parametrize("marker, data", [(END, "bye"), ("data: [DONE]\n\n", "[DONE]")])
def test_marker_ends_the_stream_and_is_kept_not_yielded(play, marker, data):
    run = play(sse(1) + marker + sse(2))
    assert (run.data, run.error, run.requests) == (["1"], None, 1)
    assert (run.stream.end_event.data, run.stream.finished) == (data, True)


def test_204_ends_the_stream(play, transport):
    run = play(sse(1), status(204), until=Until.FOREVER, transport=transport)
    assert (run.data, run.error, run.stream.finished) == (["1"], None, True)


@pytest.mark.parametrize("framing", ["chunked", "close", len(sse(1))])
def test_tidy_close_is_not_the_end(play, framing):
    assert play(tidy(sse(1), framing=framing), sse(2) + END).data == ["1", "2"]


@pytest.mark.parametrize("until", ["done", lambda event: event.data == "x"])
def test_until_replaces_the_default_markers(play, until):
    run = play(END + "data: [DONE]\n\nevent: done\ndata: x\n\n" + sse(1), until=until)
    assert (run.data, run.error, run.stream.end_event.data) == (["bye", "[DONE]"], None, "x")


def test_until_may_name_the_default_type(play):
    run = play(
        "event: step\ndata: 1\n\n", "data: x\n\n", until="message", strategy=resumable.Rejoin()
    )
    assert (run.data, run.error, run.stream.end_event.data) == (["1"], None, "x")


def test_exception_in_until_follows_the_good_events_and_is_not_retried(serve):
    server = serve(script(sse(1, 2) + "data: {\n\n"))
    stream = resumable.events(server.url, until=lambda event: event.json() == 9)
    assert [next(stream).data, next(stream).data] == ["1", "2"]
    with pytest.raises(json.JSONDecodeError):
        next(stream)
    assert (len(server.requests), stream.finished) == (1, False)


def test_until_eof_ends_at_a_tidy_close_only(play):
    run = play(sse(1), tidy(sse(2) + "id: 3\ndata: 3"), tidy(sse(3)), until=Until.EOF)
    assert (run.data, run.error, sent(run.server)) == (["1", "2", "3"], None, [None, "1", "2"])


def test_until_eof_delivers_an_event_that_the_guard_was_holding(play):
    run = play(sse(1) + "data: x\n\n" + sse(2), tidy("data: x\n\n"), until=Until.EOF)
    assert (run.data, run.error) == (["1", "x", "2", "x"], None)


@pytest.mark.parametrize("framing", ["chunked", 10])
def test_ndjson_ends_where_framing_proves_it_whole(play, transport, framing):
    run = play(tidy('{"a":1}\n\n2', content_type=NDJSON, framing=framing), transport=transport)
    assert ([event.json() for event in run.events], run.error) == ([{"a": 1}, 2], None)


@pytest.mark.parametrize("step", [tidy, cut])
def test_ndjson_that_only_closes_is_cut(play, step):
    run = play(step("1\n", content_type=NDJSON, framing="close" if step is tidy else "chunked"))
    assert (run.data, type(run.error)) == (["1"], resumable.NotResumableError)


def test_other_type_is_an_error_that_quotes_the_type_and_the_body(play):
    run = play(status(200, "<html>Sign in", content_type="text/html"))
    assert (type(run.error), run.requests) == (resumable.ContentTypeError, 1)
    assert "text/html" in str(run.error) and "Sign in" in str(run.error)


def test_login_page_on_a_reconnect_is_transient(play):
    run = play(sse(1), status(200, "Sign in", content_type="text/html"), sse(2) + END)
    assert (run.data, run.error) == (["1", "2"], None)


def test_framing_overrides_the_type(play):
    assert play(tidy(sse(1) + END, content_type="text/plain"), framing="sse").data == ["1"]


def test_relay_that_lost_its_producer_is_an_error(play):
    run = play(sse(1) + 'event: error\ndata: {"error": {"type": "stream_failed"}}\n\n' + END)
    assert (run.data, type(run.error), run.requests) == (["1"], resumable.ProviderError, 1)


def test_any_other_error_event_is_the_callers(play):
    assert play("event: error\ndata: oops\n\n" + END).data == ["oops"]


def test_oversized_id_is_an_error_after_the_good_events(play):
    run = play(sse(1) + f"id: {'9' * 8192}\ndata: 2\n\nid: {'9' * 8193}\ndata: 3\n\n")
    assert (run.data, type(run.error), run.requests) == (["1", "2"], resumable.LimitError, 1)


def test_compression_bomb_is_an_error_and_is_not_retried(play):
    bomb = gzip.compress(b"data: ") + gzip.compress(b"x" * 2**20) * 65
    run = play(tidy(bomb, headers={"Content-Encoding": "gzip"}))
    assert (type(run.error), run.requests) == (resumable.LimitError, 1)


def test_endless_error_body_is_read_to_64_kib(play, transport):
    def endless(exchange):
        exchange.start(400)
        while True:
            exchange.send("no " * 9999)

    assert len(play(endless, transport=transport).error.body) == 64 * 1024


def test_redirect_loop_stops_at_20(play):
    run = play(status(302, headers={"Location": "/again"}))
    assert (type(run.error), run.requests) == (resumable.LimitError, 21)
