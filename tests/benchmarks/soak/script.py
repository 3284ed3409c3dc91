"""The faults of one stream, drawn from its seed, and what must come of them.

A script stays inside the documented limits, so its stream must arrive whole, unless it ends with a
fault after which going on would be wrong. Then it names the error. The limits are three tries for a
first response, three reconnects in a row that only replay, and four extra generations. So at most
two setbacks, which may bring nothing new, come before each fault that is placed after new data.
"""

import itertools
import json
import random

from tests.benchmarks.soak.content import ORDER

STATUSES = (408, 429, 500, 502, 503, 504, 529)
REFUSALS = (408, 429, 503, 529)
SHORTEST_HEAD = 70


class Wrong(Exception):
    """The caller was given something that the stream does not hold, or too little with no error."""


def check(right, problem):
    if not right:
        raise Wrong(problem)


class Script:
    def __init__(self, seed, workload):
        self.dice = random.Random(seed)
        self.setting = {"case": seed, "workload": workload}
        self.name = ""
        self.expected = None
        """The error that the stream must end with."""
        self.given = []
        self._orders = iter(())

    def follow(self, orders):
        """The options for a call that takes one of these orders to each connection."""
        self._orders = iter(orders)
        numbers = itertools.count()

        def headers():
            self.given.append(next(self._orders, {}))
            return {ORDER: json.dumps({**self.setting, "try": next(numbers), **self.given[-1]})}

        return {"headers": headers}

    def chance(self, share):
        return self.dice.random() < share

    def fault(self, **place):
        """Stalls are fewer, since each takes a whole read timeout."""
        ending = self.dice.choices(["cut", "reset", "tidy end", "stall"], [8, 8, 8, 1])[0]
        return {"ending": ending, "place": place}

    def head_fault(self):
        return self.fault(bytes=self.dice.randrange(SHORTEST_HEAD))

    def setbacks(self, *others):
        """Up to two faults that may let nothing new through. `others` make more kinds."""
        kinds = [
            self.head_fault,
            lambda: {"status": self.dice.choice(STATUSES)},
            lambda: self.fault(bytes=self.dice.randrange(SHORTEST_HEAD, 700)),
            *others,
        ]
        for _ in range(self.dice.choices([0, 1, 2], [14, 5, 1])[0]):
            yield self.dice.choice(kinds)()

    def refusals(self):
        """The only setbacks that a request with side effects can survive before it is answered."""
        for _ in range(self.dice.choices([0, 1, 2], [14, 5, 1])[0]):
            yield {"status": self.dice.choice(REFUSALS)}
