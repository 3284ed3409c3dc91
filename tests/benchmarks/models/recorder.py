"""A proxy in front of the model server, which keeps what each generation was asked and sent.

It reads the stream with the standard library alone, so that it shares no fault with the client.
"""

import http.client
import json
import re
import select
import threading
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field

from resumable.testing import LoopbackServer

PATH = "/v1/chat/completions"


@dataclass
class Generation:
    body: dict
    pieces: list[str] = field(default_factory=list)
    """The text of each event, empty ones included, so that a cut's place is an index."""
    finish: str | None = None
    finished_at: int | None = None
    """The number of events up to and including the one with the finish reason."""
    tokens: int = 0

    @property
    def text(self):
        return "".join(self.pieces)

    def note(self, data):
        chunk = {} if data == b"[DONE]" else json.loads(data)
        choice = (chunk.get("choices") or [{}])[0]
        self.pieces.append(choice.get("delta", {}).get("content") or "")
        self.tokens += bool(self.pieces[-1])
        if choice.get("finish_reason"):
            self.finish, self.finished_at = choice["finish_reason"], len(self.pieces)
        if chunk.get("usage"):
            self.tokens = chunk["usage"]["completion_tokens"]


class Recorder(LoopbackServer):
    """Hangs up on the server as soon as its own client has, as a direct connection would.

    With `metered`, tokens come from llama.cpp's count of decoding steps, which includes those
    that nobody read. Otherwise they are the reported usage, or for a generation that did not
    get that far, its events with text.
    """

    def __init__(self, server, metered):
        self._upstream_port, self._metered = server.port, metered
        self._generations = []
        self._turn = threading.Lock()
        super().__init__(self._relay, record=False)

    def take(self):
        """The generations since the last call, once the server is done with them."""
        with self._turn:
            taken, self._generations = self._generations, []
        return taken

    def _relay(self, exchange):
        with self._turn:
            generation = Generation(json.loads(exchange.request.body))
            self._generations.append(generation)
            before = self._steps()
            with closing(self._connect()) as upstream, suppress(ConnectionError):
                headers = {"Content-Type": "application/json"}
                upstream.request("POST", PATH, exchange.request.body, headers)
                with upstream.getresponse() as response:
                    _pass_on(response, exchange, generation)
            if self._metered:
                generation.tokens = self._steps() - before

    def _connect(self):
        return http.client.HTTPConnection("127.0.0.1", self._upstream_port, timeout=120)

    def _steps(self):
        while self._metered:
            with closing(self._connect()) as connection:
                connection.request("GET", "/metrics")
                page = connection.getresponse().read().decode()
            metrics = dict(re.findall(r"^llamacpp:(\w+) (\S+)$", page, re.MULTILINE))
            if metrics["requests_processing"] == "0":
                return int(metrics["n_decode_total"])
            time.sleep(0.01)
        return 0


def _pass_on(response, exchange, generation):
    # Auto knows llama.cpp by this header.
    named = {"Server": name} if (name := response.getheader("Server")) else {}
    exchange.start(response.status, named, response.getheader("Content-Type"))
    event = b""
    for line in response:
        event += line
        if line.startswith(b"data: "):
            generation.note(line[6:].strip())
        elif not line.strip():
            if select.select([exchange], [], [], 0)[0]:
                break
            exchange.send(event)
            event = b""
    else:
        exchange.send(event)
