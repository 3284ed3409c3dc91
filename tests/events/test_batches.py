"""Events in batches, and what the checkpoint says meanwhile."""

import gc
import json
import threading
from contextlib import suppress

import pytest

import resumable
from resumable.strategies.base import State
from resumable.testing import FeedServer
from tests.core.support import END, eventually, no_sleep, read, script, sse, stall, status, strings


@pytest.fixture
def file(tmp_path):
    return tmp_path / "position.json"


def data(batch):
    return [event.data for event in batch]


def stored(file):
    return json.loads(file.read_text())["position"]


def test_batches_fill_across_cuts_and_the_file_moves_at_the_next(serve, file):
    url = serve(script(sse(1, 2), sse(2, 3, 4) + "id: 5\n\n", sse(6, 7, 8) + END)).url
    stream, seen = resumable.events(url, checkpoint_file=file, retry=no_sleep()), []
    for batch in stream.batches(3, None):
        seen.append((data(batch), stored(file), stream.checkpoint()["position"], stream.last_id))
    assert seen == [
        (strings(1, 2, 3), 0, 3, "3"),
        (strings(4, 6, 7), 3, 6, "7"),
        (["8"], 6, 7, "8"),
    ]
    assert (stream.finished, stored(file)) == (True, 7)


def test_crash_in_the_middle_of_a_batch_loses_nothing(file):
    expected, flushed = strings(*range(300)), []
    with FeedServer(expected) as feed:
        for dies in (True, False):
            with suppress(ZeroDivisionError):
                for batch in resumable.events(feed.url, checkpoint_file=file).batches(100, None):
                    flushed += [str(int(n) + 0 // (n != "150" or not dies)) for n in data(batch)]
    assert flushed == expected


def test_backlog_costs_one_sync_a_batch(file, monkeypatch):
    syncs = []
    monkeypatch.setattr("os.fsync", syncs.append)
    with FeedServer(2000) as feed:
        sizes = list(map(len, resumable.events(feed.url, checkpoint_file=file).batches(500, None)))
    assert sizes == [500] * 4 and len(syncs) <= 8


def test_interrupt_while_a_batch_is_filled_leaves_it_for_the_next_run(serve, file, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    url = serve(script(sse(1, 2), sse(1, 2) + END)).url
    stream = resumable.events(url, checkpoint_file=file)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("resumable._events.read_ahead.ReadAhead.goes_on_within", interrupt)
        next(stream.batches())
    assert (next(stream, None), stream.checkpoint()["position"]) == (None, 0)
    assert read(url, checkpoint_file=file).data == ["1", "2"]


def test_quiet_feed_yields_its_batch_and_keeps_its_connection(serve):
    yielded = threading.Event()

    def handler(exchange):
        exchange.start()
        exchange.send(sse(1, 2))
        assert yielded.wait(10)
        exchange.send(sse(3) + END)

    server = serve(handler)
    batches = resumable.events(server.url).batches(100, 0.05)
    assert data(next(batches)) == ["1", "2"]
    yielded.set()
    assert ([data(batch) for batch in batches], len(server.requests)) == ([["3"]], 1)


def test_batch_is_yielded_during_a_long_wait_to_reconnect(serve):
    with resumable.events(serve(script("retry: 60000\n\n" + sse(1))).url) as stream:
        assert data(next(stream.batches(100, 0.05))) == ["1"]


def test_error_comes_after_the_good_part(serve, file):
    url = serve(script(sse(1, 2), status(403))).url
    batches = resumable.events(url, checkpoint_file=file).batches(100, None)
    assert (data(next(batches)), stored(file)) == (["1", "2"], 0)
    with pytest.raises(resumable.HTTPStatusError) as caught:
        next(batches)
    assert (caught.value.checkpoint["position"], stored(file)) == (2, 2)


def test_batch_that_is_being_filled_is_in_no_checkpoint(serve, file):
    server, seen = serve(script(sse(1, 2, 3), stall(), sse(3) + END)), []
    stream = resumable.events(server.url, checkpoint_file=file)

    def look_and_close():
        eventually(lambda: len(server.requests) == 2)
        seen.append((stream.checkpoint()["position"], stream.last_id))
        stream.close()

    thread = threading.Thread(target=look_and_close)
    thread.start()
    assert [data(batch) for batch in stream.batches(2, None)] == [["1", "2"]]
    thread.join()
    assert (seen, stream.finished) == ([(2, "2")], False)
    assert read(server.url, checkpoint_file=file).data == ["3"]


def test_own_state_is_saved_as_of_the_batch_before(serve, file):
    class Counting(resumable.Strategy, State):
        count = 0

        def start(self, source):
            self.request = source.request
            return self

        def next_request(self, cut):
            return self.request

        def advance(self, taken):
            self.count += len(taken)

        def checkpoint(self):
            return {"count": self.count}

    url = serve(script(sse(1, 2, 3), sse(4) + END)).url
    for _ in resumable.events(url, strategy=Counting(), checkpoint_file=file).batches(2, None):
        assert json.loads(file.read_text())["state"] == {"count": stored(file)}
    assert stored(file) == 4


def test_dropped_stream_ends_the_read_that_is_under_way(serve):
    left = threading.Event()

    def handler(exchange):
        stall(sse(1))(exchange)
        left.set()

    gc.disable()
    try:
        assert data(next(resumable.events(serve(handler).url).batches(100, 0.02))) == ["1"]
        assert left.wait(10)
    finally:
        gc.enable()


@pytest.mark.parametrize("arguments", [(0, 1), (2.5, 1), (10, -1), (10, "1")])
def test_wrong_arguments_are_refused_at_once(arguments):
    with pytest.raises(resumable.UsageError, match="takes"):
        resumable.events("http://127.0.0.1/").batches(*arguments)
