"""The rows for the gateway. It, the model and the readers each have a process of their own.

The model stamps each token with the time, and the readers are bare sockets on one thread, so that
neither adds much to the load.
"""

import asyncio
import json
import random
import re
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from statistics import median, quantiles
from urllib.parse import urlsplit

import urllib3

from resumable.server.gateway import Gateway
from resumable.server.gateway._server import GatewayServer, shorten_pauses
from resumable.testing._exchange import LAST_CHUNK, chunk
from tests.benchmarks.targets.row import Row, interleave
from tests.benchmarks.targets.server import _chat, spawned
from tests.server.support import free_port, redis_server

RATE = 30
TOKEN = re.compile(rb'"content":" (\d+)@([0-9.]+)"')
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def model(pipe):
    before, after = _chat({"content": "TEXT"}).split(b"TEXT")

    async def answer(reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        length = int(re.search(rb"(?i)content-length: (\d+)", head)[1])
        tokens = json.loads(await reader.readexactly(length))["max_tokens"]
        writer.write(HEAD.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n"))
        writer.write(chunk(_chat({"role": "assistant"})))
        start = time.monotonic() + random.random() / RATE
        for n in range(tokens):
            await asyncio.sleep(start + n / RATE - time.monotonic())
            writer.write(chunk(before + b" %d@%.6f" % (n, time.monotonic()) + after))
        writer.write(chunk(_chat({}, "stop") + b"data: [DONE]\n\n") + LAST_CHUNK)
        writer.close()

    async def main():
        server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
        pipe.send(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        await asyncio.to_thread(pipe.recv)

    asyncio.run(main())


def bare_proxy(upstream):
    """Forwards each read, and looks at nothing."""
    pool = urllib3.PoolManager(maxsize=256)

    def app(environ, start):
        body = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))
        response = pool.urlopen("POST", upstream, body=body, preload_content=False)
        start("200 OK", [("Content-Type", "text/event-stream")])
        return response.stream(None)

    return app


def proxy(make_app, upstream, pipe, *, waitress=False):
    app = make_app(upstream)

    def with_cpu(environ, start):
        if environ["PATH_INFO"] != "/cpu":
            return app(environ, start)
        start("200 OK", [])
        return [str(time.process_time()).encode()]

    if waitress:
        from waitress.server import create_server

        server = create_server(with_cpu, host="127.0.0.1", port=0, threads=32)
        port, serve = server.effective_port, server.run
    else:
        server = GatewayServer(with_cpu, "127.0.0.1", 0, 1000)
        port, serve = server.server_address[1], server.serve_forever
    shorten_pauses()
    threading.Thread(target=serve, daemon=True).start()
    pipe.send(f"http://127.0.0.1:{port}")
    pipe.recv()


def read(url, streams, seconds):
    """Every token's delay, and the proxy's CPU for each. Fifty streams begin each second."""
    tokens = round(RATE * seconds)
    body = json.dumps({"model": "m", "messages": [], "stream": True, "max_tokens": tokens})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: h\r\nContent-Length: {len(body)}\r\n\r\n"

    async def one(number):
        await asyncio.sleep(number / 50)
        reader, writer = await asyncio.open_connection("127.0.0.1", urlsplit(url).port)
        writer.write((head + body).encode())
        reads = []
        while not (reads and reads[-1][1].endswith(b"0\r\n\r\n")):
            data = await reader.read(1 << 16)
            assert data, f"a stream was cut or refused after {reads[-1:]}"
            reads.append((time.monotonic(), data))
        writer.close()
        return reads

    async def everyone():
        return await asyncio.gather(*map(one, range(streams)))

    def cpu_so_far():
        return float(urllib3.request("GET", f"{url}/cpu").data)

    before, results, delays = cpu_so_far(), asyncio.run(everyone()), []
    used = cpu_so_far() - before
    for reads in results:
        found = [(now, *match) for now, data in reads for match in TOKEN.findall(data)]
        assert [int(n) for _, n, _ in found] == list(range(tokens))
        delays += [now - float(sent) for now, _, sent in found]
    return delays, used / len(delays) * 1e6


@contextmanager
def gateways():
    """The model's URL, and for each store what to spawn."""
    with (
        spawned(model) as upstream,
        tempfile.TemporaryDirectory() as directory,
        redis_server(directory, free_port()) as redis,
    ):
        stores = {"memory": "memory://", "SQLite": f"sqlite:///{directory}/s.db", "Redis": redis}
        apps = {name: partial(Gateway, store=url) for name, url in stores.items()}
        yield upstream, {name: partial(proxy, app, upstream) for name, app in apps.items()}


def _run(target, streams, seconds):
    with spawned(target) as url:
        read(url, 1, 0.1)  # The first request imports what is left.
        return read(url, streams, seconds)


def cpu(_, rounds=3, seconds=10):
    with gateways() as (upstream, ours):
        bare = {
            "on waitress": partial(proxy, bare_proxy, upstream, waitress=True),
            "on the gateway's own server": partial(proxy, bare_proxy, upstream),
        }
        runs = interleave(ours | bare, rounds, lambda target: _run(target, 20, seconds)[1])
    costs = {name: median(each) for name, each in runs.items()}
    for store in ours:
        work = f"Gateway on {store}, 20 streams of {RATE} tokens/s"
        for server in bare:
            ratio, is_target = costs[store] / costs[server], server == "on waitress"
            yield Row(
                work if is_target else "The same",
                f"{costs[store]:.0f} µs",
                f"a bare proxy {server}, {costs[server]:.0f} µs",
                "at most 2× the CPU" if is_target else "",
                f"{ratio:.1f}×",
                ratio <= 2 if is_target else None,
            )


def delay(_, seconds=10):
    with gateways() as (_, ours):
        for store, target in ours.items():
            delays, cost = _run(target, 200, seconds)
            p50, p99 = median(delays) * 1000, quantiles(delays, n=100)[98] * 1000
            yield Row(
                f"Gateway on {store}, 200 streams of {RATE} tokens/s",
                f"median {p50:.0f} ms, p99 {p99:.0f} ms, {cost:.0f} µs an event",
                "",
                "p99 under 100 ms",
                f"{p99:.0f} ms",
                p99 < 100,
            )
