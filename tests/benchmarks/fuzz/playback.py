"""A transport with no sockets, so that no fuzzed URL is ever contacted."""

import json
import pickle
from contextlib import contextmanager

import resumable
from resumable.testing import no_wait
from resumable.transports.base import Response
from resumable.wire.messages import Headers

URL = "http://127.0.0.1:9"
SSE = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}


class Played(Response):
    def __init__(self, reads=(), headers=SSE, status=200, *, cut=False):
        self.status, self.headers = status, Headers(headers)
        self._reads, self._cut = iter(reads), cut

    def read(self, decode=True):
        data = next(self._reads, b"")
        if self._cut and not data:
            raise resumable.TransportError("Cut.")
        return data

    def close(self):
        self._reads = iter(())


class Playback(resumable.Transport):
    """Answers with `answer(request, number)`, and after a few requests fails for good."""

    def __init__(self, answer, most=5):
        self._answer, self._most, self._sent = answer, most, 0

    def send(self, request, abort):
        self._sent += 1
        if self._sent > self._most:
            raise resumable.TransportError("No more answers.", transient=False)
        return self._answer(request, self._sent - 1)


def played(answer, most=5):
    """The options for a call that gets these answers."""
    return {"transport": Playback(answer, most), "retry": no_wait()}


@contextmanager
def only_our_errors():
    """Any other exception escapes. Ours must also print, pickle, and hold a JSON checkpoint."""
    try:
        yield
    except resumable.StreamError as error:
        assert str(pickle.loads(pickle.dumps(error))) == str(error) != ""
        assert isinstance(error.partial, str)
        json.dumps(error.checkpoint)
