"""Stopping a stream, and what it leaves behind."""

import gc
import signal
import threading
import time

import pytest
import tenacity

import resumable
from resumable.testing import FeedServer
from tests.core.support import END, eventually, no_sleep, script, sse, status, tidy
from tests.platforms import interrupt_main_thread


@pytest.fixture
def our_threads():
    """Lists the library's threads that were started during this test."""
    earlier = set(threading.enumerate())
    return lambda: [
        thread
        for thread in threading.enumerate()
        if thread.name.startswith("resumable-") and thread not in earlier
    ]


def watched(body, left):
    """A step that stalls, and sets `left` when the client has gone."""

    def step(exchange):
        if body is not None:
            exchange.start()
            exchange.send(body)
        exchange.stall()
        left.set()

    return step


@pytest.mark.timeout(20)
@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("how", ["close", "ctrl-c"])
@pytest.mark.parametrize("during", ["read", "headers", "backoff"])
def test_blocked_stream_can_be_stopped(
    serve, transport, tls, monkeypatch, our_threads, during, how, secure
):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", tls.ca)
    left = threading.Event()
    step = {"read": watched("", left), "headers": watched(None, left), "backoff": status(503)}
    server = serve(script(step[during]), tls.context if secure else None)
    retry = tenacity.Retrying(wait=tenacity.wait_fixed(100))
    stream = resumable.events(server.url, transport=transport, retry=retry, progress_timeout=100)

    def stop():
        ready = {"read": lambda: stream.response, "backoff": lambda: stream.recoveries}
        eventually(ready.get(during, lambda: server.requests))
        time.sleep(0.01)
        stream.close() if how == "close" else interrupt_main_thread()

    stopper = threading.Thread(target=stop)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        stopper.start()
        if how == "close":
            assert list(stream) == []
        else:
            with pytest.raises(KeyboardInterrupt):
                list(stream)
    finally:
        stopper.join()
        signal.signal(signal.SIGINT, previous)
    assert (len(server.requests), stream.finished) == (1, False)
    assert during == "backoff" or left.wait(10)
    assert eventually(lambda: not our_threads())


def test_close_in_the_loop_ends_it_and_keeps_the_position(serve):
    stream = resumable.events(serve(script(sse(1, 2, 3) + END)).url)
    assert [stream.close() or event.data for event in stream] == ["1"]
    assert (stream.finished, stream.last_id, stream.checkpoint()["position"]) == (False, "1", 1)


def test_ctrl_c_as_the_last_batch_is_read_does_not_pass_for_the_end(serve, monkeypatch):
    def finish(response):
        response.close()
        raise KeyboardInterrupt

    monkeypatch.setattr("resumable.transports._response.Urllib3Response.finish", finish)
    stream = resumable.events(serve(script(sse(1) + END)).url)
    with pytest.raises(KeyboardInterrupt):
        next(stream)
    assert (stream.finished, stream.checkpoint()["finished"]) == (False, False)


@pytest.mark.parametrize("before", [[], [sse(0)], [status(503)], [lambda e: e.reset()]])
def test_dropped_stream_lets_go_without_the_collector(serve, transport, our_threads, before):
    left = threading.Event()
    server = serve(script(*before, watched(sse(1), left)))
    gc.disable()
    try:
        options = {"transport": transport, "retry": no_sleep(), "total_timeout": 100}
        for event in resumable.events(server.url, **options):
            if event.data == "1":
                break
        assert left.wait(5)
    finally:
        gc.enable()
    assert eventually(lambda: not our_threads())


def test_finished_streams_share_a_connection(transport):
    with FeedServer(3) as feed, resumable.Client(transport=transport) as client:
        assert [len(list(client.events(feed.url))) for _ in range(3)] == [3] * 3
        assert feed.connections == 1


def test_stream_with_a_transport_of_its_own_keeps_no_connection(serve):
    server = serve(script(tidy(END)))
    stream = resumable.events(server.url, auth=lambda request: request)
    assert list(stream) == []
    assert eventually(lambda: not server._open)


def test_stream_connects_at_its_first_read_or_at_open(serve):
    server = serve(script(status(403), sse(1) + END))
    stream = resumable.events(server.url)
    assert server.requests == []
    with pytest.raises(resumable.HTTPStatusError):
        stream.open()
    stream = resumable.events(server.url).open()
    assert (stream.response.status, [event.data for event in stream]) == (200, ["1"])


def test_stream_that_was_read_or_has_failed_does_not_look_empty(serve):
    server = serve(script(END, status(403)))
    whole, failed = resumable.events(server.url), resumable.events(server.url)
    list(whole)
    with pytest.raises(resumable.HTTPStatusError):
        list(failed)
    for again in (lambda: list(whole), lambda: list(failed), lambda: next(failed)):
        with pytest.raises(resumable.UsageError):
            again()
