"""The soak's server. It breaks each response as ordered, and counts the faults that took place."""

import copy
import fcntl
import json
import logging
import random
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from resumable import Event
from resumable.server import Ending, Incoming, Relay
from resumable.testing import Cut, End, Failure, FakeModel, FileServer, LoopbackServer
from resumable.testing._cutter import Cutter
from resumable.wire.messages import PROBE
from tests.benchmarks.soak import content
from tests.benchmarks.soak.process import Holdings

ENDINGS = ("cut", "reset", "tidy end", "stall")
SPELL_SECONDS = 8
"""An endpoint with outages is well, refuses, is well and hangs, each for so long."""
SIOCOUTQNSD = 0x894B
"""Asks Linux how many of a socket's bytes it has not sent yet."""


class Tripped(Exception):
    """Nothing more of the response is wanted."""


class Saboteur:
    """Stands between a handler and its socket, and joins writes at random."""

    def __init__(self, exchange, order, tally):
        self._exchange, self._order, self._tally = exchange, order, tally
        self._ending = order.get("ending")
        kind = End if self._ending == "tidy end" else Cut
        self._cutter = Cutter("GET", kind(**order["place"]) if self._ending else None)
        self._dice = random.Random(order["case"])
        self._write, exchange.raw = exchange.raw, self._take
        self._unsent = self._head = b""

    def _take(self, data):
        out = self._cutter.feed(data)
        self._unsent += out
        self._head = self._head or out
        if self._cutter.fault_reached:
            in_head = not self._head.endswith(b"\r\n\r\n")
            self._tally(f"{self._ending} in the headers" if in_head else self._ending)
            self.flush()
            self._end()
            raise Tripped
        if self._dice.random() < 0.1:
            self.flush()

    def flush(self):
        unsent, self._unsent = self._unsent, b""
        self._write(unsent)

    def _end(self):
        exchange = self._exchange
        if self._ending == "reset" and "bytes" not in self._order["place"]:
            # A reset discards what is unsent, and scripts count on this one to bring new data.
            deadline = time.monotonic() + 2
            while any(fcntl.ioctl(exchange, SIOCOUTQNSD, bytes(4))) and time.monotonic() < deadline:
                time.sleep(0.005)
        if self._cutter.whole:
            exchange.keep_alive()
        else:
            {"reset": exchange.reset, "stall": exchange.stall}.get(self._ending, exchange.cut)()


class SoakServer(LoopbackServer):
    def __init__(self, directory):
        self._faults, self._runs, self._tries = Counter(), Counter(), Counter()
        logging.getLogger("resumable.server").disabled = True  # Producers fail on purpose.
        self._model, self._files = FakeModel(), FileServer(b"")
        database = f"sqlite:///{Path(directory, 'streams.db')}"
        # Two relays on one database know of each other only through it, as two workers do.
        self._relays = {"memory": [Relay("memory://")], "sqlite": [Relay(database) for _ in "ab"]}
        super().__init__(self._answer, record=False)

    def faults(self):
        """By workload and kind."""
        with self._lock:
            return self._faults.copy()

    def run_twice(self):
        """The cases whose side effect ran more than once."""
        return [case for case, runs in self._runs.items() if runs > 1]

    def holdings(self):
        return Holdings.now()

    def close_relays(self):
        """And drop them, since the memory store keeps each stream for its `ttl`."""
        while self._relays:
            for relay in self._relays.popitem()[1]:
                relay.close()

    def close(self):
        for server in (self._model, self._files, super()):
            server.close()

    def _answer(self, exchange):
        order = json.loads(exchange.request.headers[content.ORDER])
        if "plans" in order:
            order |= self._next_in_plan(exchange, order)

        def tally(kind):
            with self._lock:
                self._faults[order["workload"], kind] += 1

        if status := order.get("status"):
            tally("error status")
            headers = {"Retry-After": "0"} if status == 429 else {}
            exchange.respond(status, {"error": {"message": "Not now."}}, headers)
            return
        if "silence" in order:
            tally("death in silence")
            if order.get("once"):
                self._ran(order)
            time.sleep(1.1)
            exchange.respond(order["silence"]) if order["silence"] else exchange.cut()
            return
        if order.get("outage") and (spell := int(time.monotonic() / SPELL_SECONDS) % 4) % 2:
            tally("outage")
            exchange.respond(503) if spell == 1 else exchange.stall()
            return
        saboteur = Saboteur(exchange, order, tally)
        serve = getattr(self, f"_serve_{order['workload']}")
        with suppress(Tripped):
            serve(exchange, order, tally, saboteur.flush)
            exchange.end()
            saboteur.flush()

    def _next_in_plan(self, exchange, order):
        if PROBE in exchange.request.headers:
            return {"try": 0}
        at = exchange.path.startswith(content.SPARE)
        with self._lock:
            number = self._tries[order["case"], at]
            self._tries[order["case"], at] += 1
        return {"try": number, **next(iter(order["plans"][at][number:]), {})}

    def _ran(self, order):
        with self._lock:
            self._runs[order["case"]] += 1

    def _serve_events(self, exchange, order, tally, flush):
        case, style = order["case"], order["style"]
        asked = exchange.request.headers.get("Last-Event-ID") or exchange.query.get("after", "0")
        after = int(asked.rpartition("_")[2])
        first = max(0, after - order.get("back", 0)) + 1
        ndjson = style == "ndjson"
        exchange.start(content_type="application/x-ndjson" if ndjson else "text/event-stream")
        if first != after + 1:
            tally("replay" if first <= after else "gap")
        for n in range(first, order["size"] + 1):
            exchange.send(content.block(case, style, n, order.get("version", 0)))
        exchange.send('{"last": true}\n' if ndjson else "event: end\ndata:\n\n")

    def _serve_replies(self, exchange, order, tally, flush):
        model, number = copy.copy(self._model), order["try"]
        vars(model).update(order["behaviour"], generations=[None] * number, failures={})
        model.probes = []
        if exchange.path.startswith(content.SPARE) and "Authorization" in exchange.request.headers:
            exchange.respond(400, "A credential of the first endpoint has reached the fallback.")
            return
        if failure := order.get("failure"):
            model.failures = {number: Failure(*failure)}
        if order.get("once") and exchange.request.method == "POST":
            self._ran(order)
        model._answer(exchange)
        if failure and len(model.generations) > number:
            tally("in-stream error")

    _serve_calls = _serve_replies

    def _serve_files(self, exchange, order, tally, flush):
        files, version = copy.copy(self._files), order["version"]
        tag = f"{order['case']}.{version}"
        files._version = content.file(order["case"], order["size"], version), tag
        files.statuses, files.ranges = [], not order.get("back")
        asked = exchange.request.headers
        if asked.get("If-Range") not in (None, f'"{tag}"'):
            tally("replaced file")
        elif "Range" in asked and not files.ranges:
            tally("replay")
        files._answer(exchange)

    def _serve_relay(self, exchange, order, tally, flush):
        def produce():
            self._ran(order)
            return _produce(order, tally)

        relays, request = self._relays[order["store"]], exchange.request
        incoming = Incoming(request.method, exchange.path, request.headers, request.body or b"")
        ending = Ending(end=None) if order["chat"] else Ending()
        relay = relays[order["try"] % len(relays)]
        response = relay.respond(incoming, produce, owner=None, ending=ending)
        if isinstance(response.body, bytes):
            exchange.respond(response.status, response.body, response.headers)
            return
        try:
            exchange.start(response.status, response.headers)
            for chunk in response.body:
                exchange.send(chunk)
                flush()
        finally:
            response.body.close()


def _produce(order, tally):
    """Slowly enough that most cuts find the producer still running."""
    for n in range(1, order["size"] + 1):
        time.sleep(0.25 if n % 10 == 0 else 0)
        if n == order["fails_at"]:
            tally("in-stream error")
            raise RuntimeError("As ordered.")
        text = content.record(order["case"], n)
        yield {"choices": [{"delta": {"content": text}}]} if order["chat"] else text
    if order["chat"]:
        yield {"choices": [{"delta": {}, "finish_reason": "stop"}]}
        yield Event("[DONE]")
