"""Servers in processes of their own, and a reader that shows exactly what a relay sent."""

import json
import os
import queue
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from resumable.server import Incoming, StoreError
from resumable.server.stores import MemoryStore
from resumable.wire.sse import SSEDecoder
from tests.platforms import WINDOWS

ROOT = Path(__file__).parents[2]


def eventually(condition, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, stop=subprocess.Popen.terminate, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            stop(process)


@contextmanager
def redis_server(directory, port):
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with running(command, subprocess.Popen.kill, cwd=directory, stdout=subprocess.DEVNULL):
        eventually(lambda: listening(port))
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def gunicorn(app, *options, env=None, port=0):
    """Yield the URL. Requests wait on the socket until a worker is up."""
    if WINDOWS:
        pytest.skip("gunicorn does not run on Windows")
    with socket.create_server(("127.0.0.1", port)) as listener:
        command = [sys.executable, "-m", "gunicorn", app, f"--bind=fd://{listener.fileno()}"]
        command += ["--no-control-socket", "--graceful-timeout=0", *options]
        with running(command, pass_fds=[listener.fileno()], cwd=ROOT, env=env):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def serve_views(directory, store_url, *options, app="wsgi", **relay_options):
    env = {
        **os.environ,
        "STORE_URL": store_url,
        "RELAY_OPTIONS": json.dumps(relay_options),
        "APP_DB": str(directory / "app.db"),
    }
    return gunicorn(f"tests.server.views:{app}", "--preload", *options, env=env)


class Tap:
    """A producer that the test feeds. Like a reply, it ends quietly when it is closed."""

    def __init__(self, *items):
        self._queue = queue.SimpleQueue()
        self.closed = False
        self.put(*items)

    def put(self, *items):
        for item in items:
            self._queue.put(item)

    def __iter__(self):
        return iter(self._queue.get, None)

    def close(self):
        self.closed = True
        self.put(None)


class UnreliableStore(MemoryStore):
    """Fails appends while `down`, and loses the answer to each that follows a good one."""

    down = False
    loses_answers = False
    _lost = False

    def append(self, writes):
        if self.down and any(write.after is not None for write in writes):
            raise StoreError("down")
        taken = super().append(writes)
        self._lost = self.loses_answers and not self._lost
        if self._lost:
            raise StoreError("the answer was lost")
        return taken


class Reader:
    """One request to a relay, and its response."""

    def __init__(self, relay, produce=None, *, name="s", after=None, headers=(), **options):
        sent = {"Resumable-Stream-Id": name, "Last-Event-ID": after, **dict(headers)}
        sent = {key: value for key, value in sent.items() if value is not None}
        method, body = options.pop("method", "POST"), options.pop("body", b"{}")
        request = Incoming(method, options.pop("target", "/chat"), sent, body)
        response = relay.respond(request, produce, **{"owner": "ann", **options})
        self.status, self.headers, self.body = response.status, response.headers, response.body
        self.raw = b""
        self._decoder = SSEDecoder()
        self._events = []

    def take(self, count):
        while len(self._events) < count:
            self._feed(next(self.body))
        taken, self._events = self._events[:count], self._events[count:]
        return taken

    def rest(self):
        for chunk in self.body:
            self._feed(chunk)
        return self.take(len(self._events))

    def _feed(self, chunk):
        self.raw += chunk
        self._events += self._decoder.feed(chunk)


def summary(events):
    """Each event's data, with `<end>` for the end and `<code>` for a failure."""
    return [_summary(event) for event in events]


def _summary(event):
    if event.event == "error":
        assert event.json()["error"]["type"] == "stream_failed"
        return f"<{event.json()['error']['code']}>"
    return "<end>" if event.event == "end" else event.data


def never():
    raise AssertionError("a second producer was started")
