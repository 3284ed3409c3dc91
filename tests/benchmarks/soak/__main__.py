"""Many threads on one `Client`, under seeded faults of every kind, and one very long stream.

Run `python -m tests.benchmarks.soak`, or add `--short`. A failure names its case, which
`--case N` runs alone. The client keeps its default retry policy and really waits. Only its read
timeout is shortened, so that a stall costs seconds.
"""

import argparse
import importlib
import itertools
import logging
import os
import pkgutil
import random
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from contextlib import ExitStack

import resumable
from resumable._core.call import shared_transport
from resumable.testing import forget
from tests.benchmarks.soak import marathon
from tests.benchmarks.soak.calls import calls, warm_up
from tests.benchmarks.soak.events import events, relay
from tests.benchmarks.soak.files import files
from tests.benchmarks.soak.process import Holdings, in_another_process
from tests.benchmarks.soak.replies import replies
from tests.benchmarks.soak.script import Script, Wrong
from tests.benchmarks.soak.server import ENDINGS, SoakServer

WORKLOADS = {events: 24, replies: 59, calls: 20, files: 12, relay: 5}
"""Shares of the streams. A reply takes few faults, so there are many."""
TIMEOUT = (10, 4)
OUTCOMES = ("recovered", "refused, as it must be", "not recovered", "silently wrong")
KINDS = (
    *ENDINGS,
    *(f"{ending} in the headers" for ending in ENDINGS),
    *("error status", "in-stream error", "replay", "gap", "replaced file"),
    *("death in silence", "outage"),
)
MOST_NEW_BLOCKS = 6000
"""For late imports and bounded caches, such as `urlsplit`'s. Less than one for each stream."""


class Soak:
    def __init__(self, client, servers, directory):
        self.outcomes, self.problems = Counter(), []
        self._client, self._servers, self._directory = client, servers, directory
        self._lock = threading.Lock()

    def faults(self):
        return sum((server.ask("faults") for server in set(self._servers.values())), Counter())

    def drive(self, cases, threads, until):
        """Run cases until the servers have counted this many faults."""
        enough = threading.Event()

        def work():
            while not enough.is_set():
                self.run(next(cases))

        workers = [threading.Thread(target=work, daemon=True) for _ in range(threads)]
        for worker in workers:
            worker.start()
        while self.faults().total() < until and len(self.problems) < 100:
            time.sleep(0.25)
        enough.set()
        deadline = time.monotonic() + 120
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
        if stuck := sum(worker.is_alive() for worker in workers):
            sys.exit(f"{stuck} streams never ended.")

    def run(self, case):
        workload = random.Random(f"{case}").choices(list(WORKLOADS), list(WORKLOADS.values()))[0]
        script, error = Script(case, workload.__name__), None
        try:
            workload(self._client, self._servers[workload].url, script, self._directory)
            outcome = "silently wrong" if script.expected else "recovered"
        except Wrong as wrong:
            outcome, error = "silently wrong", repr(wrong)
        except Exception as raised:
            foreseen = type(raised) is script.expected
            outcome, error = OUTCOMES[1] if foreseen else "not recovered", repr(raised)
        with self._lock:
            self.outcomes[workload.__name__, outcome] += 1
            if outcome in OUTCOMES[2:]:
                self.problems.append(
                    f"Case {case} ({workload.__name__}: {script.name}) is {outcome}: {error}. "
                    f"Expected: {script.expected}. Last orders: {script.given[-5:]}"
                )


def table(title, rows, counts):
    names = [workload.__name__ for workload in WORKLOADS]
    print(f"| {title} | {' | '.join(names)} | all |\n|{'---|' * (len(names) + 2)}")
    lines = {row: [counts[name, row] for name in names] for row in rows}
    lines["all"] = [sum(column) for column in zip(*lines.values(), strict=True)]
    for row, cells in lines.items():
        print(f"| {row} | {' | '.join(f'{n:,}' for n in [*cells, sum(cells)])} |")
    print()


def leftovers(stages):
    print("| Moment | Threads | Sockets | Other files | Python allocations | Resident |")
    print("|---|---|---|---|---|---|")
    for name, held in stages.items():
        print(f"| {name} | {' | '.join(f'{n:,}' for n in held[:4])} | {held.resident:.0f} MB |")
    print()
    return [
        f"{who} began with {before}, and ended with {after}."
        for who in ("Client", "Relay")
        for before, after in [(stages[f"{who}, at the start"], stages[f"{who}, closed"])]
        if any(late > early for early, late in zip(before[:3], after[:3], strict=True))
        or after.blocks > before.blocks + MOST_NEW_BLOCKS
    ]


def import_the_library():
    """It imports most of its parts at their first use, which would look like a leak."""
    for part in ("_core", "_events", "_files", "_replies", "dialects", "strategies", "wire"):
        package = importlib.import_module(f"resumable.{part}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)


def soak(arguments):
    """Print the figures, and return the problems."""
    with ExitStack() as stack:
        stores, downloads = (stack.enter_context(tempfile.TemporaryDirectory()) for _ in "ab")
        plain, relays = (
            stack.enter_context(in_another_process(SoakServer, tempfile.mkdtemp(dir=stores)))
            for _ in "ab"
        )
        servers = dict.fromkeys(WORKLOADS, plain) | {relay: relays}
        import_the_library()
        warm_up(plain.url)
        stages = {"Client, at the start": Holdings.now()}
        relay_at_start = relays.ask("holdings")
        transport = resumable.Urllib3Transport() if arguments.urllib3 else None
        client = resumable.Client(timeout=TIMEOUT, transport=transport)
        run = Soak(client, servers, downloads)
        if arguments.case is not None:
            run.run(arguments.case)
            print(*run.outcomes)
            return run.problems

        started, cases = time.monotonic(), itertools.count(arguments.seed * 1_000_000)
        run.drive(cases, arguments.threads, arguments.faults)
        stages["Client, idle"] = Holdings.now()
        seconds = time.monotonic() - started
        (transport or client).close()
        shared_transport().close()  # Fallbacks share it, for the life of the process.
        forget()
        stages["Client, closed"] = Holdings.now()
        relays.ask("close_relays")
        time.sleep(1)  # For the server's threads to see that their connections have closed.
        stages |= {"Relay, at the start": relay_at_start, "Relay, closed": relays.ask("holdings")}

        faults = run.faults()
        print(f"{arguments.threads} threads, seed {arguments.seed}, {seconds:.0f} s.\n")
        table("Streams", OUTCOMES, run.outcomes)
        table("Faults injected", KINDS, faults)
        missing = set(KINDS) - {kind for _, kind in faults}
        twice = plain.ask("run_twice") + relays.ask("run_twice")
        return [
            *run.problems,
            *leftovers(stages),
            *(f"No fault of the kind {kind!r} took place." for kind in missing),
            *(f"Case {case} ran its side effect twice." for case in twice),
            *(f"A download left {name} behind." for name in os.listdir(downloads)),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--short", action="store_true", help="a twentieth of a full run")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--threads", type=int, default=200)
    parser.add_argument("--urllib3", action="store_true", help="use the other transport")
    parser.add_argument("--case", type=int, help="run just this one")
    arguments = parser.parse_args()
    logging.getLogger("resumable").addHandler(logging.NullHandler())
    arguments.faults, length = (5000, 500_000) if arguments.short else (100_000, 10_000_000)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        # The long stream goes first, while no freed memory can hide its growth.
        problems = marathon.run(length) if arguments.case is None else []
        problems += soak(arguments)
    problems += [f"Warning: {warning.message}" for warning in caught[:10]]
    sys.exit("\n".join(problems) or 0)


if __name__ == "__main__":
    main()
