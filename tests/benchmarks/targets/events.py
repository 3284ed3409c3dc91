"""The rows for events."""

import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median, quantiles

import resumable
from tests.benchmarks.targets import server
from tests.benchmarks.targets.readers import READERS, ours
from tests.benchmarks.targets.row import OURS, Row, interleave

TINY, SMALL, LARGE = 10, 1_600_000, 16_000_000


def backlog(url):
    yield _backlog("Backlog, in 64 KiB chunks", f"{url}/packed", 100_000, 2)


def chunks(url):
    yield _backlog("Backlog, one HTTP chunk an event", f"{url}/chunked", 50_000, 1.5)


def batches(url):
    """Both keep `checkpoint_file`, so the disk's time for a sync decides the slower figure."""

    def rate(view):
        count = 100_000 if view == "batches" else 2_000
        with tempfile.TemporaryDirectory() as folder:
            stream = resumable.events(f"{url}/packed/{count}", checkpoint_file=f"{folder}/position")
            started = time.perf_counter()
            got = sum(map(len, stream.batches())) if view == "batches" else sum(1 for _ in stream)
            assert (got, stream.last_id) == (count, str(count - 1))
            return count / (time.perf_counter() - started)

    runs = interleave({view: view for view in ("batches", "events")}, 6, rate)
    batched, single = (median(each[1:]) for each in runs.values())
    yield Row(
        "Backlog with a checkpoint file, in batches of 500",
        f"{batched:,.0f} events/s",
        f"one at a time, {single:,.0f} events/s",
        "100× the rate",
        f"{batched / single:.0f}×",
        batched / single >= 100,
    )


def live(url):
    count = 500
    runs = interleave(READERS, 15, lambda reader: _stamped(reader, f"{url}/live", count))
    cpu = {name: median(cpu for cpu, _, _ in each) / count * 1e6 for name, each in runs.items()}
    yield against_the_fastest("Live, one event a millisecond", cpu, 1)

    delays = {
        name: [got - sent for _, *times in each for sent, got in zip(*times, strict=True)]
        for name, each in runs.items()
    }
    typical = {name: median(each) * 1000 for name, each in delays.items()}
    peer, p99 = _fastest(typical), quantiles(delays[OURS], n=100)[98] * 1000
    yield Row(
        "Live, from the server's write to the caller",
        f"median {typical[OURS]:.2f} ms, p99 {p99:.2f} ms",
        f"{peer}, median {typical[peer]:.2f} ms",
        "median under 1 ms",
        f"{typical[OURS]:.2f} ms",
        typical[OURS] < 1,
    )


def big_event(url):
    """The time of a request for a tiny event is taken off both, as it would flatter the ratio."""
    sizes = {size: size for size in (TINY, SMALL, LARGE)}
    interleave(sizes, 2, lambda size: _big(url, size))
    warm = interleave(sizes, 21, lambda size: _big(url, size))
    first = interleave(sizes, 5, lambda size: _in_a_new_process(_first_big, url, size))
    for work, runs, judged in (
        ("One 16 MB event, in a warm process", warm, True),
        ("The same, as a process's first large event", first, False),
    ):
        small, large = ((median(runs[n]) - median(runs[TINY])) * 1000 for n in (SMALL, LARGE))
        yield Row(
            work,
            f"{large:.1f} ms",
            f"a 1.6 MB event, {small:.1f} ms",
            "at most 12× the time" if judged else "",
            f"{large / small:.1f}×",
            large / small <= 12 if judged else None,
        )


def cut(url):
    _, sent, got = _stamped(ours, f"{url}/cuts", 101)
    gaps = [(after - before) * 1000 for before, after in zip(sent[:-1], got[1:], strict=True)]
    yield Row(
        "From a cut to the next event",
        f"median {median(gaps):.0f} ms, at most {max(gaps):.0f} ms",
        "",
        "median under 100 ms",
        f"{median(gaps):.0f} ms",
        median(gaps) < 100,
    )


def against_the_fastest(work, cpu, factor):
    """`cpu` is each client's microseconds an event."""
    peer = _fastest(cpu)
    ratio = cpu[peer] / cpu[OURS]
    return Row(
        work,
        f"{cpu[OURS]:.2f} µs",
        f"{peer}, {cpu[peer]:.2f} µs",
        "no more CPU" if factor == 1 else f"{factor}× less CPU",
        f"{ratio:.2f}× less" if ratio >= 1 else f"{1 / ratio:.2f}× more",
        ratio >= factor,
        cpu,
    )


def cpu_an_item(readers, url, expected):
    """Each reader's median, in microseconds, after a round that warms up.

    Items are checked as they come. Keeping them would add page faults to every client's figure.
    """

    def measure(reader):
        remaining = iter(expected)

        def take(item):
            assert item == next(remaining), reader

        started = time.process_time()
        reader(f"{url}/{len(expected)}", take)
        cpu = time.process_time() - started
        assert next(remaining, None) is None, reader
        return cpu / len(expected) * 1e6

    return {name: median(runs[1:]) for name, runs in interleave(readers, 10, measure).items()}


def _backlog(work, url, count, factor):
    cpu = cpu_an_item(READERS, url, [server.data(n) for n in range(count)])
    return against_the_fastest(work, cpu, factor)


def _fastest(figures):
    return min((name for name in figures if name != OURS), key=figures.get)


def _stamped(reader, url, count):
    """The CPU, and when each event was sent and arrived. Processes share the monotonic clock."""
    received, started = [], time.process_time()
    reader(f"{url}/{count}", lambda data: received.append((data, time.monotonic())))
    cpu = time.process_time() - started
    stamps, texts = zip(*(data.split(" ", 1) for data, _ in received), strict=True)
    assert list(texts) == [server.data(n) for n in range(count)], reader
    return cpu, list(map(float, stamps)), [arrival for _, arrival in received]


def _big(url, size):
    received, started = [], time.perf_counter()
    ours(f"{url}/big/{size}", received.append)
    seconds = time.perf_counter() - started
    assert received == [server.big(size)]
    return seconds


def _first_big(url, size):
    _big(url, TINY)  # The imports and the connection are no part of the event's cost.
    return _big(url, size)


def _in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
