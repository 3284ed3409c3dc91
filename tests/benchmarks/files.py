"""Throughput and peak memory of `download` and `open_url`, beside curl, from 100 MB to 1 GB.

Run `python -m tests.benchmarks.files`. The server and each client have a process of their own. The
files go to the temporary directory, so `TMPDIR` chooses the disk.
"""

import multiprocessing
import os
import random
import resource
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import resumable
from resumable.testing import LoopbackServer

MB = 1_000_000
SIZES = (100 * MB, 1000 * MB)
RUNS = 5
BLOCK = random.Random(0).randbytes(MB)


def serve(pipe):
    def handler(exchange):
        size = int(exchange.query["size"])
        exchange.start(200, {"ETag": '"1"'}, "application/octet-stream", size)
        for _ in range(size // MB):
            exchange.send(BLOCK)

    with LoopbackServer(handler) as server:
        pipe.send(server.url)
        pipe.recv()


def curl(url, path):
    subprocess.run(["curl", "--silent", "--fail", "--noproxy", "*", "-o", path, url], check=True)
    return path.stat().st_size


def curl_and_fsync(url, path):
    size = curl(url, path)
    with path.open("rb") as file:
        os.fsync(file.fileno())
    return size


def download(url, path):
    return resumable.download(url, path).stat().st_size


def open_url(url, path):
    with resumable.open_url(url) as file:
        return sum(map(len, iter(lambda: file.read(1 << 20), b"")))


CLIENTS = {
    "`curl -o`": curl,
    "`curl -o`, then `fsync`": curl_and_fsync,
    "`download`": download,
    "`open_url`, read and discarded": open_url,
}


def measure(client, url, size):
    """In a fresh process: the MB/s, and the peak resident MB."""
    with tempfile.TemporaryDirectory() as directory:
        client(f"{url}?size={MB}", Path(directory, "warm-up"))
        path, started = Path(directory, "file"), time.perf_counter()
        received = client(f"{url}?size={size}", path)
        seconds = time.perf_counter() - started
        if client is not open_url:
            with path.open("rb") as file:
                assert all(block == BLOCK for block in iter(lambda: file.read(MB), b""))
    assert received == size
    return size / MB / seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / MB


def main():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    server = context.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    url = ours.recv()
    clients = {k: v for k, v in CLIENTS.items() if "curl" not in k or shutil.which("curl")}
    print(f"| Size | Client | MB/s, median of {RUNS} | Range | Against curl | Peak memory |")
    print("|---|---|---|---|---|---|")
    for size in SIZES:
        runs = {name: [] for name in clients}
        for _ in range(RUNS):  # Interleaved, so that a busy moment costs every client alike.
            for name, client in clients.items():
                with ProcessPoolExecutor(1, context) as pool:
                    runs[name].append(pool.submit(measure, client, url, size).result())
        rates = {name: [rate for rate, _ in results] for name, results in runs.items()}
        baseline = rates.get("`curl -o`")
        for name, results in runs.items():
            rate = statistics.median(rates[name])
            spread = f"{min(rates[name]):.0f} to {max(rates[name]):.0f}"
            ratio = f"{rate / statistics.median(baseline):.2f}x" if baseline else ""
            memory = "" if "curl" in name else f"{max(peak for _, peak in results):.0f} MB"
            print(f"| {size // MB} MB | {name} | {rate:.0f} | {spread} | {ratio} | {memory} |")
    ours.send("stop")
    server.join()


if __name__ == "__main__":
    main()
