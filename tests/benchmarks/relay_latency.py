"""The delay from a `yield` to a reader in another process, with 100 streams of 50 events/s.

Run `python -m tests.benchmarks.relay_latency`. The reader is the response's body, with no socket.
"""

import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from resumable.server import Incoming, Relay
from resumable.wire.sse import SSEDecoder
from tests.server.support import free_port, redis_server

STREAMS, RATE, SECONDS = 100, 50, 10


def produce(url, names):
    def events():
        start = time.monotonic() + 0.5 + random.random() / RATE
        for n in range(RATE * SECONDS):
            time.sleep(max(0, start + n / RATE - time.monotonic()))
            yield f"{n} {time.monotonic():<200}"

    with closing(Relay(url)) as relay, ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(lambda name: relay.publish(name, events, owner=None), names))


def read(relay, name):
    decoder, arrivals = SSEDecoder(), []
    for chunk in relay.respond(Incoming("GET", "/", {}), None, owner=None, stream_id=name).body:
        now = time.monotonic()
        arrivals += [(now, each.data) for each in decoder.feed(chunk) if each.event != "end"]
    assert [int(data.split()[0]) for _, data in arrivals] == list(range(RATE * SECONDS))
    return [now - float(data.split()[1]) for now, data in arrivals]


def measure(url):
    """Every delay, and the share of a core that the readers took."""
    names = [str(n) for n in range(STREAMS)]
    with closing(Relay(url)) as relay, ThreadPoolExecutor(STREAMS) as pool:
        for name in names:
            relay.reserve(name, owner=None)
        producer = multiprocessing.get_context("spawn").Process(target=produce, args=(url, names))
        producer.start()
        cpu = time.process_time()
        delays = [each for some in pool.map(lambda name: read(relay, name), names) for each in some]
        cpu = time.process_time() - cpu
        producer.join()
    return delays, cpu / SECONDS


def report(url):
    delays, cpu = measure(url)
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"{url.partition(':')[0]:<7} p50 {cuts[49] * 1000:.1f} ms, p99 {cuts[98] * 1000:.1f} ms, "
        f"max {max(delays) * 1000:.1f} ms, readers' CPU {cpu:.0%} of a core"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        report(f"sqlite:///{directory}/streams.db")
        with redis_server(directory, free_port()) as redis_url:
            report(redis_url)
