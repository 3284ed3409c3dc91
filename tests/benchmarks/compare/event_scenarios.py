"""Feeds of ten events and an end marker, and what goes wrong with them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from resumable.testing import Cut, End, Exchange, Fault, FlakyProxy, LoopbackServer, Reset, Stall

DATA = tuple(f'{{"n": {n}, "city": "Zürich"}}' for n in range(1, 11))
COUNTING = tuple(map(str, range(1, 11)))
OPAQUE = tuple(hashlib.sha256(n.encode()).hexdigest()[:12] for n in COUNTING)


@dataclass(frozen=True)
class Feed:
    """A handler. `start` moves the place that `Last-Event-ID` names to the one that it serves."""

    data: Sequence[str] = DATA
    ids: Sequence[str | None] = COUNTING
    start: Callable[[int], int] = lambda place: place
    framing: str = "chunked"
    marker: bool = True

    def blocks(self):
        pairs = zip(self.ids, self.data, strict=True)
        return [(f"id: {id}\n" if id else "") + f"data: {data}\n\n" for id, data in pairs]

    def __call__(self, exchange):
        last = exchange.request.headers.get("Last-Event-ID")
        blocks = self.blocks()[self.start(self.ids.index(last) + 1 if last else 0) :]
        if self.marker:
            blocks.append("event: end\ndata: bye\n\n")
        exchange.start(200 if blocks else 204, framing=self.framing)
        for block in blocks:
            exchange.send(block)


@dataclass(frozen=True)
class Scenario:
    """`faults` break the responses in turn. The true stream is the data of `feed`."""

    name: str
    faults: Sequence[Fault] = ()
    feed: Feed = field(default_factory=Feed)
    instead: Mapping[int, Callable] = field(default_factory=dict)
    """Other answers, by the request's number."""
    later: Callable | None = None
    """Another answer to every request but the first."""
    method: str = "GET"

    def stage(self):
        def answer(exchange):
            usual = self.later if exchange.number and self.later else self.feed
            self.instead.get(exchange.number, usual)(exchange)

        proxy = FlakyProxy(LoopbackServer(answer).url, self.faults)
        return SimpleNamespace(url=proxy.url, truths=lambda: [list(self.feed.data)])


def refuse(status, headers=None):
    return lambda exchange: exchange.respond(status, "No.", headers)


def login_page(exchange):
    exchange.respond(200, "<html>Sign in</html>", content_type="text/html")


def inside_fifth(up_to):
    """The offset in the body just after the first `up_to` of the fifth event."""
    blocks = [block.encode() for block in Feed().blocks()]
    return sum(map(len, blocks[:4])) + blocks[4].index(up_to) + len(up_to)


CUT = [Cut(events=4)]
IN_DATA = inside_fifth(b'"city"')
NO_IDS = Feed(ids=[None] * 10)
SPARSE = Feed(ids=[id if n % 3 == 2 else None for n, id in enumerate(COUNTING)])
TWINS = Feed(
    data=(*DATA[:3], "tick", "tick", *DATA[5:]), ids=("1", "2", "3", None, None, *COUNTING[3:8])
)

SCENARIOS = [
    Scenario("No fault"),
    Scenario("No fault; the end is a 204 at the next request", feed=Feed(marker=False)),
    Scenario("Cut between events", CUT),
    Scenario("Reset between events", [Reset(events=4)]),
    Scenario("Cut inside the response's head", [Cut(bytes=12)]),
    Scenario("Cut after an event's `id:` line", [Cut(body_bytes=inside_fifth(b"\n"))]),
    Scenario("Cut inside an event's data", [Cut(body_bytes=IN_DATA)]),
    Scenario("Cut inside a UTF-8 character", [Cut(body_bytes=inside_fifth(b"Z\xc3"))]),
    Scenario("Cut just before the end marker", [Cut(events=10)]),
    Scenario("Cut four times", [Cut(events=2)] * 4),
    Scenario("The connection goes silent", [Stall(events=4)]),
    Scenario("A proxy ends the body tidily, between events", [End(events=4)]),
    Scenario("A proxy ends the body tidily, inside an event", [End(body_bytes=IN_DATA)]),
    Scenario(
        "An unchunked body is cut inside an event", [Cut(body_bytes=IN_DATA)], Feed(framing="close")
    ),
    Scenario("The first request gets a 503", instead={0: refuse(503)}),
    Scenario("Cut, then a 502 twice", CUT, instead={1: refuse(502), 2: refuse(502)}),
    Scenario("Cut, then a 429", CUT, instead={1: refuse(429, {"Retry-After": "1"})}),
    Scenario("Cut, then two resets", CUT, instead={1: Exchange.reset, 2: Exchange.reset}),
    Scenario("Cut; the server resends the last event", CUT, later=Feed(start=lambda n: n - 1)),
    Scenario("Cut; the server ignores `Last-Event-ID`", CUT, later=Feed(start=lambda n: 0)),
    Scenario("Cut; only every third event has an id", CUT, SPARSE),
    Scenario("Cut, then resets for good", CUT, later=Exchange.reset),
    Scenario("Cut, then a 401 for good", CUT, later=refuse(401)),
    Scenario("Cut, then a 410 for good", CUT, later=refuse(410)),
    Scenario("Cut, then a login page for good", CUT, later=login_page),
    Scenario("Cut; two events are lost, and ids count up", CUT, later=Feed(start=lambda n: n + 2)),
    Scenario(
        "Cut; two events are lost, and ids are opaque",
        CUT,
        Feed(ids=OPAQUE),
        later=Feed(ids=OPAQUE, start=lambda n: n + 2),
    ),
    Scenario(
        "Cut; the job starts over, with other output",
        CUT,
        later=Feed([data.replace("Zürich", "Bern") for data in DATA], start=lambda n: 0),
    ),
    Scenario("Cut; no ids, and the server starts over", CUT, NO_IDS),
    Scenario(
        "Cut; no ids, but the server keeps the place",
        CUT,
        NO_IDS,
        later=replace(NO_IDS, start=lambda n: 4),
    ),
    Scenario(
        "Cut where ids skip a number, with nothing lost",
        CUT,
        Feed(ids=(*COUNTING[:4], *COUNTING[5:], "11")),
    ),
    Scenario(
        "Cut between identical events with no id; the server keeps the place",
        CUT,
        TWINS,
        later=replace(TWINS, start=lambda n: 4),
    ),
    Scenario("A POST is cut; the server honours `Last-Event-ID`", CUT, method="POST"),
]
