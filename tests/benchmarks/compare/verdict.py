"""What counts as right. The same rule judges every client, by what its caller was handed."""

import threading
import time

RIGHT = "right"
"""It ended by itself, with no error, and the caller has the whole stream, once and in order."""
LOUD = "loud error"
"""It raised, and what the caller has is a true beginning of the stream."""
WRONG = "silently wrong"
"""It handed over a duplicate, a fragment or events past a gap, or ended short with no error."""
ENDLESS = "never ends"
"""It was still going at the deadline, having handed over nothing wrong."""
UNSUPPORTED = "not supported"
"""The client has no way to make this request."""
VERDICTS = (RIGHT, LOUD, WRONG, ENDLESS, UNSUPPORTED)

DEADLINE = 150
"""Seconds for a case. That outlasts the retry budget of every client that has one."""
TIMEOUT = 5
"""The read timeout that every client is given, since a stall needs one."""


class UnsupportedError(Exception):
    """Raised for a client that cannot make the scenario's request."""


class Case:
    """One client reading one scenario's servers, on a thread of its own."""

    def __init__(self, scenario, client):
        self.received = []
        self.error = None
        self._stage = scenario.stage()
        self._deadline = time.monotonic() + DEADLINE
        self._thread = threading.Thread(target=self._read, args=(scenario, client), daemon=True)
        self._thread.start()

    def _read(self, scenario, client):
        try:
            for item in client(self._stage.url, scenario):
                self.received.append(item)
        except Exception as error:
            self.error = error

    def verdict(self):
        self._thread.join(max(0, self._deadline - time.monotonic()))
        running, received = self._thread.is_alive(), list(self.received)
        if isinstance(self.error, UnsupportedError):
            return UNSUPPORTED
        truths = self._stage.truths()
        if not any(truth[: len(received)] == received for truth in truths):
            return WRONG
        if running:
            return ENDLESS
        if self.error:
            return LOUD
        return RIGHT if received in truths else WRONG
