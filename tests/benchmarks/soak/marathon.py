"""One very long stream, which is cut and replayed now and then, in flat memory."""

import time

import resumable
from resumable.testing import LoopbackServer
from tests.benchmarks.soak.process import in_another_process, memory

CUT_EVERY = 100_000
REPLAYED = 500
BATCH = 1000
MOST_GROWTH_MB = 2


def make_server(total):
    def answer(exchange):
        after = int(exchange.request.headers.get("Last-Event-ID", 0))
        stop = min(after + CUT_EVERY, total) + 1
        exchange.start()
        for start in range(max(after - REPLAYED, 0) + 1, stop, BATCH):
            numbers = range(start, min(start + BATCH, stop))
            exchange.send("".join([f"id: {n}\ndata: event {n}\n\n" for n in numbers]))
        if stop > total:
            exchange.send("event: end\ndata:\n\n")
        else:
            exchange.send(f"id: {stop}\ndata: eve")
            exchange.cut()

    return LoopbackServer(answer, record=False)


def run(total):
    """Print the figures, and return the problems."""
    cuts, sizes, taken, tenth = [], [], 0, total // 10
    with in_another_process(make_server, total) as server:
        started = time.monotonic()
        stream = resumable.events(server.url, on_recovery=lambda _: cuts.append(None))
        for taken, event in enumerate(stream, 1):
            if event.data != f"event {taken}":
                return [f"Event {taken} of the long stream is {event.data!r}."]
            if taken % tenth == 0:
                sizes.append(memory())
        seconds = time.monotonic() - started
    print("| Events | Cuts | Time | Resident MB after each tenth |\n|---|---|---|---|")
    shown = ", ".join(f"{size:.1f}" for size in sizes)
    print(f"| {taken:,} | {len(cuts)} | {seconds:.0f} s | {shown} |\n")
    if taken != total:
        return [f"The long stream ended after {taken:,} events."]
    growth = max(sizes) - sizes[1]
    return [f"The long stream grew by {growth:.1f} MB."] if growth > MOST_GROWTH_MB else []
