"""The row for `kill -9` in a download over several connections, with cuts and a changing file.

The server sends no digest and the client has none, so only the validator and the record protect it.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from resumable.testing import LoopbackServer
from resumable.testing._file_server import _span
from tests.benchmarks.targets.row import Row

KILLS = 200
SIZE, PIECE = 32 * 1024 * 1024, 64 * 1024
CLIENT = """
import sys, time, resumable
resumable.RequestsTransport
print(time.time(), 0, flush=True)
resumable.download(*sys.argv[1:], progress=lambda done, _: print(time.time(), done, flush=True))
"""


class Changing:
    """Serves one version at a time, at about 6 MB/s a connection, and cuts half its responses."""

    def __init__(self, dice):
        self.versions = [random.Random(seed).randbytes(SIZE) for seed in range(3)]
        self.number, self._dice = 0, dice

    def __call__(self, exchange):
        number, asked = self.number, exchange.request.headers
        content, headers = self.versions[number % 3], {"ETag": f'"{number}"'}
        fresh = asked.get("If-Range") in (None, headers["ETag"])
        if span := fresh and _span(asked.get("Range", ""), SIZE):
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{SIZE}"
        status, span = (206, span) if span else (200, range(SIZE))
        exchange.start(status, headers, "application/octet-stream", len(span))
        cut = span.start + self._dice.choice([SIZE, self._dice.randrange(3_000_000)])
        for start in span[::PIECE]:
            exchange.send(content[start : min(start + PIECE, span.stop, cut)])
            if start + PIECE > cut:
                return self._dice.choice([exchange.cut, exchange.reset])()
            exchange.pause(0.01)
        return None


def kills(_):
    dice = random.Random(1)
    site = Changing(random.Random(2))
    killed = published = with_holes = 0
    lost = []
    with LoopbackServer(site, record=False) as server, tempfile.TemporaryDirectory() as folder:
        target = Path(folder, "weights")
        while killed < KILLS:
            changes, before = dice.random() < 0.15, site.number
            status, reports, ended = _run(server.url, target, dice, site if changes else None)
            assert status in (0, -9)
            killed += status != 0
            if target.exists():
                assert target.read_bytes() in [site.versions[n % 3] for n in (before, site.number)]
                published += 1
                target.unlink()
            elif not changes and (held := _held(target)) is not None:
                with_holes += 1
                # The bytes that the record lacks are those that came after this moment.
                unlisted = [moment for moment, done in reports[1:] if done > held]
                restarted = [done for _, done in reports] != sorted(done for _, done in reports)
                lost += [] if restarted else [ended - min(unlisted, default=ended)]
    yield Row(
        f"{KILLS} `kill -9` in a download of 32 MiB that is cut, and changes {site.number} times",
        f"{published} files published, all right. {with_holes} kills left holes.",
        "",
        "no wrong byte, and about a second lost",
        f"median {median(lost):.1f} s lost, at most {max(lost):.1f} s",
        max(lost) < 2,
    )


def _run(url, target, dice, changing):
    """The client's exit status, its reports of progress, and the time at which it was killed."""
    command = [sys.executable, "-c", CLIENT, url, target]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as client:
        first, life = client.stdout.readline(), dice.uniform(0, 2)
        time.sleep(part := dice.uniform(0, life))
        if changing:
            changing.number += 1
        time.sleep(life - part)
        client.kill()
        ended = time.time()
        lines = [line.split() for line in [first, *client.stdout] if line.endswith("\n")]
    return client.returncode, [(float(moment), int(done)) for moment, done in lines], ended


def _held(target):
    """The bytes that a record of format 2 lists."""
    record = Path(f"{target}.resumable.json")
    spans = json.loads(record.read_bytes()).get("held") if record.exists() else None
    return None if spans is None else sum(stop - start for start, stop in spans)
