"""The rows for a download, the relay and the import."""

import compileall
import subprocess
import sys
import tempfile
from statistics import median, quantiles

import resumable
from tests.benchmarks import files, relay_latency
from tests.benchmarks.targets.row import Row, interleave
from tests.benchmarks.targets.server import spawned
from tests.server.support import free_port, redis_server


def download(_):
    clients = {"ours": files.download, "curl": files.curl, "synced": files.curl_and_fsync}
    with spawned(files.serve) as url:
        runs = interleave(clients, 3, lambda client: files.measure(client, url, 1000 * files.MB)[0])
    ours, curl, synced = (median(each) for each in runs.values())
    yield Row(
        "1 GB download, synced to disk",
        f"{ours:.0f} MB/s",
        f"`curl -o`, which does not sync, {curl:.0f} MB/s",
        "at least 0.8× its throughput",
        f"{ours / curl:.2f}×",
        ours / curl >= 0.8,
    )
    beside = f"`curl -o` and `fsync`, {synced:.0f} MB/s"
    yield Row("The same", f"{ours:.0f} MB/s", beside, measured=f"{ours / synced:.2f}×")


def relay(_):
    with tempfile.TemporaryDirectory() as directory:
        with redis_server(directory, free_port()) as url:
            yield _relay("Redis", url, 10)
        yield _relay("SQLite", f"sqlite:///{directory}/streams.db", 30)


def imports(_):
    # As pip did for requests. An editable install has no bytecode under PYTHONDONTWRITEBYTECODE.
    compileall.compile_dir(resumable.__path__[0], quiet=1)
    statements = {
        "ours": "import resumable",
        "requests": "import requests",
        "both": "import resumable; resumable.RequestsTransport",
    }
    runs = interleave(statements, 21, _milliseconds)
    ours, peer, both = (median(each) for each in runs.values())
    beside = f"`import requests`, {peer:.0f} ms"
    ratio = f"{ours / peer:.2f}× the time"
    yield Row("`import resumable`", f"{ours:.0f} ms", beside, "no slower", ratio, ours <= peer)
    work = "The same, with requests, which the first call imports"
    yield Row(work, f"{both:.0f} ms", beside, measured=f"{both / peer:.2f}× the time")


def _relay(store, url, limit):
    delays, _ = relay_latency.measure(url)
    p50, p99 = median(delays) * 1000, quantiles(delays, n=100)[98] * 1000
    return Row(
        f"Relay on {store}, 100 streams of 50 events/s",
        f"median {p50:.1f} ms, p99 {p99:.1f} ms",
        "",
        f"p99 under {limit} ms",
        f"{p99:.1f} ms",
        p99 < limit,
    )


def _milliseconds(statement):
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code])) * 1000
