"""The duplicate and gap check, with plain values.

`5:a` is an event with id 5 and data a. `a` has no id, `ping/a` has a type, and `5:` is only an id.
"""

import json
import random
import tracemalloc
from collections import Counter

import pytest
from msgspec.structs import replace

from resumable import DivergedError, GapError, LastEventId, NotResumableError, TransportError
from resumable._events.delivered import Delivered
from resumable._events.history import History
from resumable._events.subscription import Subscription
from resumable.strategies.base import StreamSpec
from resumable.wire.event import Event
from resumable.wire.messages import Request
from resumable.wire.sse import SSEDecoder

REQUEST = Request("GET", "http://127.0.0.1/")


def encode(word):
    id_, _, rest = word.rpartition(":")
    name, _, data = rest.rpartition("/")
    fields = {"id": id_, "event": name, "data": data}
    return "".join(f"{key}: {value}\n" for key, value in fields.items() if value) + "\n"


def subscribe(**spec):
    subscription = Subscription(LastEventId(), StreamSpec(REQUEST, **spec), None)
    subscription.sent = True
    return subscription


class Client:
    """Does with a subscription what the loop does."""

    def __init__(self, last_id=None):
        self.subscription = subscribe(last_id=last_id)
        self.got = []

    def reconnect(self, through_checkpoint):
        if through_checkpoint:
            own = self.subscription.state.checkpoint()
            saved = json.loads(
                json.dumps(self.subscription.checkpoint(self.subscription.taken, own))
            )
            self.subscription = subscribe(saved=saved)
        self.subscription.delivered = len(self.got)
        self.subscription.resume(TransportError("cut"))
        return self.subscription.next.headers.get("Last-Event-ID")

    def receive(self, words, batch=1000):
        events = SSEDecoder(self.subscription.last_id).feed("".join(map(encode, words)).encode())
        for start in range(0, len(events), batch):
            new = []
            try:
                for event in self.subscription.sift(events[start : start + batch]):
                    new.append(event)
            finally:
                self.subscription.advance(new)
                self.got += [event.data for event in new if event.event]


def numbered(start, stop, form="{0}:e{0}"):
    return " ".join(form.format(n) for n in range(start, stop))


def last_gives(connections, through_checkpoint=False, last_id=None):
    """What the last connection delivers, then the type of its error, if any."""
    client, before = Client(last_id), 0
    try:
        for connection in connections:
            client.reconnect(through_checkpoint)
            before = len(client.got)
            client.receive(connection.split())
        client.subscription.finish()
    except NotResumableError as error:
        return " ".join([*client.got[before:], type(error).__name__])
    return " ".join(client.got[before:])


LONG, OPAQUE = numbered(1, 1200), numbered(1, 1200, "x{0}:e{0}")
IDLESS, SHARED = numbered(1, 1200, "t{0}"), numbered(1, 1200, "7:e{0}")
DIVERGED, GAP, CANNOT_TELL = DivergedError.__name__, GapError.__name__, NotResumableError.__name__

CASES = {
    "equal ids within a connection stay": (["1:a 1:a a a"], "a a a a"),
    "a replay is dropped": (["1:a 2:b", "1:a 2:b 3:c"], "c"),
    "only at the start of a connection": (["1:a 2:b", "2:b 3:c 3:c"], "c c"),
    "new events may share the latest id": (["1:a 2:b", "2:c 2:d"], "c d"),
    "after a replay of that id too": (["1:a 2:b 2:b", "2:b 2:b 2:b 2:c"], "b c"),
    "a replay of that id may not differ": (["2:a 2:b", "2:a 2:x"], DIVERGED),
    "an old id with new data": (["1:a 2:b", "1:x"], DIVERGED),
    "an old id with a new type": (["1:a 2:b", "1:undo/a"], DIVERGED),
    "a replay that turns off early": (["p:a q:b r:c", "p:a q:b s:x"], DIVERGED),
    "a replay that ends early": (["1:a 2:b 3:c", "1:a 2:b"], DIVERGED),
    "a replay from the start beyond the window": ([LONG, f"{LONG} 1200:new"], "new"),
    "with a change in it": ([LONG, LONG.replace(":e1100", ":x") + " 1200:new"], DIVERGED),
    "that ends early": ([LONG, numbered(1, 1100)], DIVERGED),
    "a replay from the middle beyond the window": ([LONG, numbered(9, 1300)], DIVERGED),
    "with opaque ids, which shows late": (
        [OPAQUE, "x9:e9 x10:e10 x1199:e1199"],
        f"e9 e10 {DIVERGED}",
    ),
    "a replay from before we joined": (["5:a 6:b 7:c", "3:x 4:y 5:a"], DIVERGED),
    "a jump": (["1:a 2:b 3:c", "5:e"], GAP),
    "a jump after a replay": (["1:a 2:b 3:c", "3:c 5:e"], GAP),
    "a jump after any number of pings": ([f"1:a 2:b 3:c {IDLESS}", "5:e"], GAP),
    "a jump with pings between": ([f"1:a {IDLESS} 2:b {IDLESS} 3:c", "5:e"], GAP),
    "a jump after only two ids": (["1:a 2:b", "5:e"], "e"),
    "a jump in ids that had jumped before": (["1:a 3:b 4:c 5:d", "9:e"], "e"),
    "a jump within a connection": (["1:a 2:b 3:c", "4:d 9:e"], "d e"),
    "a jump that replayed id-less events explain": (["1:a 2:b 3:c x y", "x y 6:d"], "d"),
    "a jump that they do not": (["1:a 2:b 3:c x y", "x y 7:d"], GAP),
    "an id-less tail is skipped": (["1:a x y", "x y x 2:b"], "x b"),
    "or need not come": (["1:a x ping/y", "2:b x"], "b x"),
    "nor come whole": (["1:a x ping/p y", "x y z"], "z"),
    "unless it does not open the connection": (["1:a busy", "idle busy"], "idle busy"),
    "a tail beyond the window": ([f"1:a {IDLESS}", f"{IDLESS} new"], "new"),
    "that begins elsewhere": ([f"1:a x {IDLESS}", IDLESS], CANNOT_TELL),
    "equal pings beyond the window": (["1:a" + " p" * 1200, "p p 2:b p"], "b p"),
    "a tail after an echo of the id": (["1:a x", "1: x y", "1: x y z"], "z"),
    "a tail after a ping with the same id": (["1:a x 1:ping/p", "x y"], "y"),
    "a tail behind a greeting": (["1:a x", "hi/a x y", "hi/a x y z"], "z"),
    "a tail behind a greeting that changes": (["hi1 1:a x", "hi2 x y"], "hi2 y"),
    "a replay that opens with id-less events": (["1:a x y 2:b", "y 2:b 3:c"], "c"),
    "new events that look like one": (["1:a x y 2:b", "y 3:c"], "y c"),
    "which idle heartbeats release": (["1:a x 2:b", "x ping/p ping/q"], "p x q"),
    "a greeting with the first id": ([f"0:hi {LONG}", "0:hi 1200:new"], "new"),
    "that turns out to open a replay": ([OPAQUE, "x1:e1 p x2:e2 x3:e3"], f"p {DIVERGED}"),
    "a greeting with a new id before a replay": (["g:hi p:a q:b", "h:hi p:a q:b r:c"], "hi c"),
    "an id-only block before a replay": ([f"0: {LONG}", f"0: {LONG} 1200:new"], "new"),
    "one id for a whole long stream": ([SHARED, f"{SHARED} 7:new"], "new"),
    "one id for more than the window": ([f"1:a {SHARED}", f"{SHARED} 7:new"], CANNOT_TELL),
    "and new events under it": ([f"1:a {SHARED}", "7:new"], "new"),
}


@pytest.mark.parametrize("case", CASES)
def test_rule(case):
    connections, expected = CASES[case]
    assert last_gives(connections) == expected
    assert last_gives(connections, through_checkpoint=True) == expected


def test_server_that_ignores_a_bare_id_is_noticed():
    assert last_gives(["1:a"], last_id="5") == DIVERGED
    assert last_gives(["p:a q:b r:c"], last_id="q") == f"a {DIVERGED}"


def test_tail_that_a_checkpoint_shortened_leaves_no_hole_in_the_window():
    client, words = Client(), ["1:a", *IDLESS.split()[:100], "2:b", "3:c"]
    client.receive(words[:-2])
    client.reconnect(through_checkpoint=True)
    client.receive(["2:b"])
    client.reconnect(through_checkpoint=False)
    client.receive(words)
    assert client.got == [word.rpartition(":")[2] for word in words]


def test_position_does_not_go_back_during_a_replay():
    client = Client()
    client.receive(["1:a", "2:b"])
    client.reconnect(False)
    client.receive(["1:a", "ping/p"])
    assert (client.got, client.subscription.last_id) == (["a", "b", "p"], "2")


@pytest.mark.parametrize(
    "field, size, count", [("data", 200, 20_000), ("data", 10**5, 300), ("event", 10**5, 300)]
)
def test_memory_is_bounded(field, size, count):
    taken = Delivered(0, None, History())
    tracemalloc.start()
    for start in range(0, count, 10):
        events = (Event("x", id=str(n)) for n in range(start, start + 10))
        taken = taken.plus([replace(event, **{field: event.id.ljust(size)}) for event in events])
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 2_000_000


class Simulation:
    """A server with one random mix of habits, and a network that cuts anywhere."""

    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.resumes = dice.choice(["after", "inclusive", "rewind", "start"])
        # A server that resumes after a shared id skips events, which no client can know.
        layout = dice.choice(["dense", "sparse", *["shared"] * (self.resumes != "after")])
        form = dice.choice(["{}", "{}-0", "x{}"])
        # Nor can it tell an unnamed ping that breaks into a replay, before any id, from news.
        self.pings = dice.choice([None, "ping/~", "ping/~{}", *["~"] * (self.resumes != "rewind")])
        self.greeting = dice.choice([None, "hi/~hi", "~hi", "hi/~hi{}", "~hi{}"])
        self.checkpoints = dice.choice([0, 0.5, 1])
        self.log, self.ids, number = [], [], 0
        for n in range(dice.choice([8, 30, 150])):
            same = n and layout != "dense" and dice.random() < 0.6
            number += not same
            self.ids.append(form.format(number))
            self.log.append(f"e{n}" if same and layout == "sparse" else f"{self.ids[-1]}:e{n}")
        # Beyond the window only a hash is left, which a noise that passes for an event spoils.
        noise = self.pings == "~" or "{}" in (self.greeting or "")
        self.may_refuse = self.resumes == "start" and noise

    def respond(self, last_id):
        dice = self.dice
        start = self.ids.index(last_id) if last_id and self.resumes != "start" else 0
        if last_id and self.resumes == "after":
            start += 1
        elif self.resumes == "rewind":
            start = max(0, start - dice.randrange(6))
        words = [self.greeting.format(dice.random())] if self.greeting else []
        for word in self.log[start:]:
            words.append(word)
            if self.pings and dice.random() < 0.15:
                words.append(self.pings.format(dice.random()))
        return words

    def run(self, client):
        last_id = None
        for cuts_left in range(6, -1, -1):
            words = self.respond(last_id)
            if cuts_left:
                words = words[: self.dice.randint(0 if last_id else 2, len(words))]
            client.receive(words, self.dice.choice([1, 3, 1000]))
            if cuts_left:
                last_id = client.reconnect(self.dice.random() < self.checkpoints)
        client.subscription.finish()


def test_simulated_servers_give_each_event_once(monkeypatch, seeds=range(400)):
    for name, size in {"history.WINDOW": 48, "history.SAVED_WINDOW": 32}.items():
        monkeypatch.setattr(f"resumable._events.{name}", size)
    monkeypatch.setattr("resumable._events.delivered.FOLD_EVENTS", 5)
    outcomes = Counter()
    for seed in seeds:
        simulation, client = Simulation(seed), Client()
        expected = [word.rpartition(":")[2] for word in simulation.log]
        try:
            simulation.run(client)
            outcome = simulation.resumes
        except NotResumableError:
            outcome = "refused"
        got = [data for data in client.got if not data.startswith("~")]
        if outcome == "refused":
            assert simulation.may_refuse and got == expected[: len(got)], seed
        else:
            assert got == expected, seed
        outcomes[outcome] += 1
    assert min(outcomes.values()) > 5 and len(outcomes) == 5
