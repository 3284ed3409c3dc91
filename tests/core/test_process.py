"""Forks, and a process that has run out of threads."""

import os
import threading

import pytest
import tenacity

import resumable
from resumable._core import watchdog
from resumable.testing import FakeModel
from tests.platforms import needs_fork

BODY = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
NO_WAIT = tenacity.Retrying(sleep=lambda seconds: None, stop=tenacity.stop_after_attempt(2))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@needs_fork
def test_child_that_closes_a_stream_leaves_its_parent_connected(serve, transport):
    forked = threading.Event()

    def answer(exchange):
        exchange.start()
        exchange.send("id: 1\ndata: a\n\n")
        forked.wait(20)
        exchange.send("id: 2\ndata: b\n\ndata: [DONE]\n\n")

    stream = resumable.events(serve(answer).url, transport=transport)
    assert next(stream).data == "a"
    if not (child := os.fork()):
        try:
            stream.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    forked.set()
    assert ([event.data for event in stream], stream.recoveries) == (["b"], [])


@pytest.mark.parametrize("thread", ["resumable-connect", "resumable-watchdog"])
def test_no_thread_to_be_had_is_a_transient_error(monkeypatch, transport, thread):
    start = threading.Thread.start

    def refuse(self):
        if self.name == thread:
            raise RuntimeError("can't start new thread")
        start(self)

    with FakeModel() as model:
        url = f"{model.url}/v1/chat/completions"
        options = {"json": BODY, "transport": transport, "retry": NO_WAIT, "total_timeout": 60}
        with monkeypatch.context() as patched:
            patched.setattr(threading.Thread, "start", refuse)
            patched.setattr(watchdog, "_watchdog", watchdog._Watchdog())  # Not yet running.
            with pytest.raises(resumable.StreamError, match="another thread") as caught:
                resumable.generate(url, **options).read()
        assert (caught.value.__cause__.transient, caught.value.partial) == (True, "")
        again = resumable.generate(url, resume_from=caught.value.checkpoint, **options)
        assert (again.read(), len(model.requests)) == (model.text, 1)


def test_interrupted_start_of_the_watchdog_leaves_other_deadlines_working(monkeypatch):
    monkeypatch.setattr(watchdog, "_watchdog", watchdog._Watchdog())
    expired = threading.Event()
    with monkeypatch.context() as patched:

        def interrupt(self):
            patched.undo()
            watchdog.Alarm(0, expired.set)  # Another caller comes while the first one waits.
            raise KeyboardInterrupt

        patched.setattr(threading.Thread, "start", interrupt)
        with pytest.raises(KeyboardInterrupt):
            watchdog.Alarm(0, pytest.fail)
    assert expired.wait(5)
    assert not watchdog._watchdog.alarms
