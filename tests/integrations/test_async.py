"""The async client's threads, sockets and buffers."""

import asyncio
import gc
import queue
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import httpx2
import openai
import pytest

import resumable
from resumable.integrations.sdk import _async, async_http_client
from resumable.testing import Cut
from tests.dialects.support import ASK, NO_WAIT, TEXT
from tests.integrations.support import TLS

PIECE = 'data: {"id":"1","choices":[{"index":0,"delta":{"content":"%s"}}]}\n\n'


def sdk(url, **options):
    client = async_http_client(**{"retry": NO_WAIT, "verify": TLS, **options})
    return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", http_client=client, max_retries=0)


def ask(client):
    return client.chat.completions.create(model="m", messages=ASK, stream=True, temperature=0)


async def read(client):
    return "".join([chunk.choices[0].delta.content or "" async for chunk in await ask(client)])


async def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)


def engines():
    return [thread for thread in threading.enumerate() if thread.name == "resumable-stream"]


@pytest.mark.skipif(sys.platform != "linux", reason="Counts Linux's descriptors.")
def test_200_cut_streams_at_once_leave_no_thread_or_socket(rig):
    rig, all_cut = rig(proxied=False), threading.Barrier(200, timeout=60)
    rig.plan(*[Cut(events=5)] * 200)

    def held():
        # asyncio keeps a few threads of its own for name lookups.
        threads = [t for t in threading.enumerate() if not t.name.startswith("asyncio")]
        # Only sockets count, since the server's thread may open its selector after the first look.
        return len(threads), sum(fd.is_socket() for fd in Path("/proc/self/fd").iterdir())

    async def main():
        before = held()
        # No stream goes on until all are cut, which a shared pool of threads would never reach.
        async with sdk(rig.proxy.url, on_recovery=lambda _: all_cut.wait()) as client:
            assert await asyncio.gather(*(read(client) for _ in range(200))) == [TEXT] * 200
        await until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))

    asyncio.run(main())
    assert len(rig.model.generations) == 400


@pytest.mark.parametrize("moment", ["before the headers", "in the body", "in a reconnect"])
def test_cancelling_the_task_closes_the_connection(serve, moment):
    waiting, left = threading.Event(), threading.Event()

    def answer(exchange):
        if moment != "before the headers" and not exchange.number:
            exchange.start()
            exchange.send(PIECE % "Hi")
            if moment == "in a reconnect":
                exchange.cut()
                return
        waiting.set()
        exchange.stall()
        left.set()

    async def main():
        task = asyncio.create_task(read(sdk(serve(answer).url)))
        await until(waiting.is_set)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        await until(lambda: left.is_set() and not engines())

    asyncio.run(main())


@pytest.mark.parametrize("how", ["close", "drop", "end of the loop"])
def test_stream_that_is_let_go_hangs_up(serve, how):
    left = threading.Event()
    server = serve(lambda exchange: (exchange.start(), exchange.stall(), left.set()))

    async def main():
        stream = await ask(sdk(server.url))
        if how == "end of the loop":
            return stream
        if how == "close":
            await stream.close()
        del stream
        gc.collect()
        return await until(left.is_set)

    kept = asyncio.run(main())
    asyncio.run(until(lambda: left.is_set() and not engines()))
    assert (kept is not None, len(server.requests)) == (how == "end of the loop", 1)


def test_close_hangs_up_even_if_the_thread_that_it_wakes_runs_first(serve, monkeypatch):
    left, reading = threading.Event(), threading.Event()
    server = serve(lambda exchange: (exchange.start(), exchange.stall(), left.set()))

    class GivesWay(queue.SimpleQueue):
        def put(self, item):
            super().put(item)
            time.sleep(0.02)

    def read_and_tell(inbox, read=_async._Inbox.__iter__):
        reading.set()
        yield from read(inbox)

    monkeypatch.setattr(_async, "queue", SimpleNamespace(SimpleQueue=GivesWay))
    monkeypatch.setattr(_async._Inbox, "__iter__", read_and_tell)

    async def main():
        stream = await ask(sdk(server.url))
        await until(reading.is_set)
        await stream.close()
        await until(left.is_set)

    asyncio.run(main())


def test_reader_that_pauses_holds_the_server_back(monkeypatch):
    monkeypatch.setattr(_async, "READ_AHEAD", 1000)
    sent = []

    async def body():
        for number in range(2000):
            sent.append(number)
            yield (PIECE % "word ").encode()
        yield b'data: {"id":"1","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\n'

    async def main():
        headers = {"Content-Type": "text/event-stream"}
        mock = httpx2.MockTransport(lambda _: httpx2.Response(200, headers=headers, content=body()))
        stream = await ask(sdk("http://127.0.0.1", transport=mock))
        await asyncio.sleep(0.05)
        assert 0 < len(sent) < 100
        assert len([chunk async for chunk in stream]) == 2001

    asyncio.run(main())


def test_async_hooks_see_each_request_and_may_read_the_response(rig):
    rig, seen = rig(proxied=False), []

    async def note(response):
        seen.append(len(await response.aread()))

    rig.plan(resumable.testing.End(events=5))
    assert asyncio.run(read(sdk(rig.proxy.url, event_hooks={"response": [note]}))) == TEXT
    assert len(seen) == 2 and all(seen)


def test_finished_stream_leaves_its_connection_for_the_next(rig):
    networks = []

    async def note(response):
        networks.append(response.extensions["network_stream"])

    async def main():
        async with sdk(rig().model.url, event_hooks={"response": [note]}) as client:
            assert [await read(client), await read(client)] == [TEXT] * 2

    asyncio.run(main())
    assert networks[0] is networks[1]


@pytest.mark.parametrize("opens", [False, True])
@pytest.mark.parametrize("loop_goes_first", [False, True])
def test_total_timeout_is_the_sdks_timeout_error(serve, monkeypatch, opens, loop_goes_first):
    def soon_then_pause(*arguments, soon=_async._soon):
        """The loop does what it was asked before the thread that asked takes its next step."""
        scheduled = soon(*arguments)
        time.sleep(0.02)
        return scheduled

    if loop_goes_first:
        monkeypatch.setattr(_async, "_soon", soon_then_pause)
    server = serve(lambda exchange: (opens and exchange.start(), exchange.stall()))
    with pytest.raises(openai.APITimeoutError):
        asyncio.run(read(sdk(server.url, total_timeout=0.1)))
