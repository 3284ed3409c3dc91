"""Plays the cells for one contender, in a process of its own, and writes the results as JSON."""

import json
import os
import socket
import sys
import threading
import time
from pathlib import Path

from tests.benchmarks.drill import outages
from tests.benchmarks.drill.contenders import CONTENDERS, LOOP

LIMIT = 45
"""The seconds that a user is taken to wait for an answer."""
HEAD_START = 2
"""The seconds that a cell runs alone. Those that only wait then overlap."""


class Trial(threading.Thread):
    def __init__(self, contender, tuned, cell):
        super().__init__(daemon=True)
        self.cell, self.verdict, self.seconds = cell, "no answer in time", LIMIT
        self.deadline = time.monotonic() + LIMIT
        self._call = lambda *urls: contender(cell, *urls, tuned)
        self.start()

    def run(self):
        with outages.providers(self.cell) as urls:
            started = time.monotonic()
            try:
                verdict = "held" if self._call(*urls) == outages.TEXT else "silently wrong"
            except Exception as error:
                verdict = f"raised {type(error).__name__}: {str(error)[:100]!r}"
            if time.monotonic() < self.deadline:
                self.verdict, self.seconds = verdict, time.monotonic() - started


def play(contender, tuned, cells, head_start):
    trials = []
    for cell in cells:
        trials.append(Trial(contender, tuned, cell))
        trials[-1].join(head_start)
    for trial in trials:
        trial.join(max(0, trial.deadline - time.monotonic()))
    return [(trial.cell, trial.verdict, trial.seconds) for trial in trials]


def only_loopback(host, *arguments, look_up=socket.getaddrinfo, **options):
    if host not in ("127.0.0.1", b"127.0.0.1"):
        raise socket.gaierror("Only loopback may be reached.")
    return look_up(host, *arguments, **options)


def main(name, tuning, path):
    socket.getaddrinfo = only_loopback
    threading.Thread(target=LOOP.run_forever, daemon=True).start()
    contender, tuned = CONTENDERS[name], tuning == "tuned"
    # These show that the contender is wired rightly, and pay for its imports.
    controls = play(contender, tuned, outages.cells([outages.HEALTHY]), LIMIT)
    results = play(contender, tuned, outages.cells(), HEAD_START)
    Path(path).write_text(json.dumps(controls + results))
    os._exit(0)  # Some calls never return.


if __name__ == "__main__":
    main(*sys.argv[1:])
