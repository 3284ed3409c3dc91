"""The rows for reading part of a remote file, beside fsspec: requests, bytes and CPU."""

import io
import json
import random
import socket
import tarfile
import time
import urllib.request
import zipfile
from functools import cache
from statistics import median

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

import resumable
from resumable.testing import LoopbackServer
from resumable.testing._file_server import _span
from tests.benchmarks.targets import tls
from tests.benchmarks.targets.row import OURS, Row, interleave
from tests.benchmarks.targets.server import spawned

COLUMNS = ["c3", "c11", "c17"]
MEMBERS = [f"{n}.bin" for n in random.Random(0).sample(range(400), 10)]
PIECE = 32 * 1024


@cache
def content(name):
    dice, file = random.Random(1), io.BytesIO()
    if name == "/table.parquet":
        rows = 400_000
        buffers = ([None, pa.py_buffer(dice.randbytes(8 * rows))] for _ in range(20))
        table = {f"c{n}": pa.Array.from_buffers(pa.int64(), rows, b) for n, b in enumerate(buffers)}
        pq.write_table(pa.table(table), file, row_group_size=rows // 4, use_dictionary=False)
    elif name == "/archive.zip":
        with zipfile.ZipFile(file, "w") as archive:
            for n in range(400):
                member = zipfile.ZipInfo(f"{n}.bin")
                archive.writestr(member, dice.randbytes(dice.randrange(300_000)))
    elif name == "/archive.tar":
        with tarfile.open(fileobj=file, mode="w") as archive:
            for n in range(400):
                member = tarfile.TarInfo(f"{n}.bin")
                member.size = dice.randrange(300_000)
                archive.addfile(member, io.BytesIO(dice.randbytes(member.size)))
    else:
        file.writelines(b"%d,%s\n" % (n, b"lorem ipsum " * 6) for n in range(600_000))
    return file.getvalue()


def serve(pipe):
    """Counts requests, and the bytes written to a socket whose small buffer hides few of them."""
    counts = {"requests": 0, "bytes": 0}

    def handler(exchange):
        if exchange.path == "/counts":
            time.sleep(0.05)  # A response that was hung up on needs a moment to notice.
            exchange.respond(200, counts)
            counts.update(requests=0, bytes=0)
            return
        with socket.socket(fileno=socket.dup(exchange.fileno())) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * PIECE)
        counts["requests"] += 1
        data, headers = content(exchange.path), {"ETag": '"1"', "Accept-Ranges": "bytes"}
        if span := _span(exchange.request.headers.get("Range", ""), len(data)):
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(data)}"
        status, span = (206, span) if span else (200, range(len(data)))
        exchange.start(status, headers, "application/octet-stream", len(span))
        for start in span[::PIECE] if exchange.request.method == "GET" else ():
            exchange.send(piece := data[start : min(start + PIECE, span.stop)])
            counts["bytes"] += len(piece)

    with LoopbackServer(handler, tls.for_server(), record=False) as server:
        pipe.send(server.url)
        pipe.recv()


def columns(file):
    return pq.read_table(file, columns=COLUMNS)


def members(file):
    with zipfile.ZipFile(file) as archive:
        return [archive.read(name) for name in MEMBERS]


def lines(file):
    return sum(map(len, io.TextIOWrapper(file, "utf-8")))


def listing(file):
    with tarfile.open(fileobj=file) as archive:
        return archive.getnames()


# fsspec either reads 5 MiB ahead or fetches exact ranges, and no setting is best on both counts.
# The target is beside the one that suits the work, which comes first. The other is shown as well.
AHEAD, EXACT = "fsspec", 'fsspec with `cache_type="none"`'
WORK = {
    "3 of 20 columns of a 64 MB Parquet file": ("/table.parquet", columns, (EXACT, AHEAD)),
    "10 of 400 members of a 60 MB zip file": ("/archive.zip", members, (EXACT, AHEAD)),
    "The 400 names in a 60 MB tar file": ("/archive.tar", listing, (AHEAD, EXACT)),
    # With no cache, fsspec would send a request for every 8 KiB.
    "Each line of a 48 MB text file": ("/lines.csv", lines, (AHEAD,)),
}


def remote_files(_):
    http = fsspec.filesystem("http")
    openers = {
        OURS: resumable.Client().open_url,
        "protocol": lambda url: fsspec.open(f"resumable+{url}").open(),
        AHEAD: http.open,
        EXACT: lambda url: http.open(url, cache_type="none"),
    }
    with spawned(serve) as base:
        for work, (path, read, peers) in WORK.items():
            chosen = {name: openers[name] for name in (OURS, "protocol", *peers)}
            yield from _rows(work, _costs(chosen, base, path, read))


def _costs(openers, base, path, read):
    """Each opener's requests, bytes and seconds of CPU."""
    expected = read(io.BytesIO(content(path)))

    def measure(opener):
        started = time.process_time()
        with opener(base + path) as file:
            result = read(file)
        cpu = time.process_time() - started
        assert result == expected
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{base}/counts") as response:
            return *json.load(response).values(), cpu

    runs = interleave(openers, 5, measure)
    return {name: [median(each) for each in zip(*run, strict=True)] for name, run in runs.items()}


def _rows(work, costs):
    ours, by_url = costs.pop(OURS), costs.pop("protocol")[-1]
    for number, (peer, theirs) in enumerate(costs.items()):
        requests, size, cpu = (a / b for a, b in zip(ours, theirs, strict=True))
        row = Row(
            "The same",
            f"{_describe(*ours)} ({by_url * 1000:.0f} ms through fsspec)",
            f"{peer}, {_describe(*theirs)}",
            measured=f"{requests:.2f}× the requests, {size:.2f}× the bytes, {cpu:.2f}× the CPU",
        )
        target, met = "at most 1.2× its requests and bytes", max(requests, size) <= 1.2
        yield row if number else row._replace(work=work, target=target, met=met)


def _describe(requests, size, cpu):
    noun = "request" if requests == 1 else "requests"
    return f"{requests} {noun}, {size / 1e6:.1f} MB, {cpu * 1000:.0f} ms of CPU"
