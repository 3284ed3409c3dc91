"""Print the scoreboard: `make compare`, or `make compare ONLY=tidily` for matching scenarios.

The cases spend their time in each client's own backoff, so they all run at once. Each has servers
of its own, which stay up until the process ends, because a client may still be using them. What
each case raised goes to standard error when only some scenarios are run.
"""

import logging
import resource
import sys
import time
from importlib.metadata import version

from tests.benchmarks.compare import event_clients, event_scenarios, reply_clients, reply_scenarios
from tests.benchmarks.compare.verdict import ENDLESS, VERDICTS, WRONG, Case

BOARDS = {
    "Events": (event_scenarios.SCENARIOS, event_clients.CLIENTS),
    "Replies": (reply_scenarios.SCENARIOS, reply_clients.CLIENTS),
}
OPEN_FILES = 4096
PEERS = (
    *("sseclient-py", "httpx-sse", "stamina", "launchdarkly-eventsource", "requests-sse"),
    *("openai", "anthropic"),
)


def start(scenario, clients):
    time.sleep(0.2)  # All at one instant, their start-up could outlast a read timeout.
    return {name: Case(scenario, client) for name, client in clients.items()}


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|")


def show(title, clients, cases):
    verdicts = {name: [case.verdict() for case in each.values()] for name, each in cases.items()}
    row(title, *clients)
    print("|---" * (len(clients) + 1) + "|")
    for name, each in verdicts.items():
        row(name, *(f"**{one}**" if one in (WRONG, ENDLESS) else one for one in each))
    for verdict in VERDICTS:
        counts = [column.count(verdict) for column in zip(*verdicts.values(), strict=True)]
        if any(counts):
            row(f"**Total {verdict}**", *counts)
    print(flush=True)


def explain(cases):
    for name, each in cases.items():
        for client, case in each.items():
            print(f"{name} / {client}: {len(case.received)} items, {case.error!r}", file=sys.stderr)


def main(words):
    logging.disable()
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, OPEN_FILES), hard))
    boards = {
        title: {s.name: start(s, clients) for s in scenarios if words.lower() in s.name.lower()}
        for title, (scenarios, clients) in BOARDS.items()
    }
    if not any(boards.values()):
        sys.exit(f"No scenario's name contains {words!r}.")
    for title, cases in boards.items():
        if cases:
            show(title, BOARDS[title][1], cases)
        if words:
            explain(cases)
    print("Versions:", ", ".join(f"{name} {version(name)}" for name in PEERS) + ".")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
