"""A proxy in front of the model server, which cuts a reply and keeps what each generation sent.

It reads the stream with the standard library alone, so that it shares no fault with the client.
"""

import http.client
import json
import select
import threading
from contextlib import closing, suppress
from dataclasses import dataclass, field

from resumable.testing import LoopbackServer

PATH = "/v1/chat/completions"


@dataclass
class Generation:
    body: dict
    pieces: list[str] = field(default_factory=list)
    """The pieces of text that were passed on."""
    finish: str | None = None
    calls: dict[int, list[str]] = field(default_factory=dict)
    """The name and the arguments of each call."""
    call_events: int = 0
    was_cut: bool = False

    @property
    def text(self):
        return "".join(self.pieces)

    def note(self, choice):
        delta = choice.get("delta") or {}
        self.pieces += filter(None, [delta.get("content")])
        self.finish = choice.get("finish_reason") or self.finish
        self.call_events += bool(delta.get("tool_calls"))
        for part in delta.get("tool_calls") or ():
            call = self.calls.setdefault(part["index"], ["", ""])
            call[0] += part["function"].get("name") or ""
            call[1] += part["function"].get("arguments") or ""


class Recorder(LoopbackServer):
    """Hangs up on the server as soon as its own client has, as a direct connection would."""

    def __init__(self, server):
        self._upstream_port = server.port
        self._generations, self._cut = [], None
        self._turn = threading.Lock()
        super().__init__(self._relay, record=False)

    def plan(self, is_due, how):
        """End the next generation by `cut`, `reset` or `end`, once that is due."""
        self._cut = is_due, how

    def take(self):
        """The generations since the last call, once the server is done with them."""
        with self._turn:
            taken, self._generations = self._generations, []
        return taken

    def _relay(self, exchange):
        body = json.loads(exchange.request.body)
        upstream = http.client.HTTPConnection("127.0.0.1", self._upstream_port, timeout=600)
        with self._turn, closing(upstream), suppress(ConnectionError):
            headers = {"Content-Type": "application/json"}
            upstream.request("POST", PATH, exchange.request.body, headers)
            with upstream.getresponse() as response:
                kind = response.getheader("Content-Type")
                if not body.get("stream") or response.status != 200:
                    exchange.respond(response.status, response.read(), content_type=kind)
                    return
                self._generations.append(Generation(body))
                exchange.start(content_type=kind)
                cut, self._cut = self._cut, None
                _pass_on(response, exchange, self._generations[-1], cut)


def _pass_on(response, exchange, generation, cut):
    for line in response:
        if not line.startswith(b"data: "):
            continue
        if select.select([exchange], [], [], 0)[0]:
            return
        chunk = {} if b"[DONE]" in line[:12] else json.loads(line[6:])
        choice = (chunk.get("choices") or [{}])[0]
        if cut and not generation.finish and cut[0](generation, choice):
            generation.was_cut = True
            getattr(exchange, cut[1])()
            return
        generation.note(choice)
        exchange.send(line + b"\n")
