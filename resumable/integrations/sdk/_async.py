"""Runs the blocking engine for an async client, on one thread for each stream.

All the network I/O stays on the event loop, in the caller's own client, so that its hooks, auth,
transport and pool apply and a cancellation reaches the socket. Only the engine is on the thread.
"""

from __future__ import annotations

import asyncio
import contextvars
import queue
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from resumable.errors import TransportError, UsageError
from resumable.integrations.sdk._h11 import ChunkedBody
from resumable.integrations.sdk._library import mixed
from resumable.integrations.sdk._transport import HttpxTransport, own_socket
from resumable.transports._sockets import keep_alive
from resumable.transports.base import Abort

READ_AHEAD = 256 * 1024
"""The bytes that may wait on their way to the engine, and again on their way from it."""

_tasks: set[asyncio.Task[None]] = set()
"""The event loop itself keeps only weak references to its tasks."""


async def on_a_thread(
    call: Callable[[HttpxTransport, Abort], Any],
    httpx: Any,
    send: Callable[[Any], Any],
    extensions: Mapping[str, Any],
) -> Any:
    """Give `call` a blocking view of `send`, and return its response with an async body."""
    if not (loop := under_asyncio()):
        raise UsageError("The async client streams under asyncio only.")
    engine = _Engine(loop)
    transport = _LoopTransport(httpx, send, extensions, loop=loop)
    body = mixed(_AsyncBody, httpx.AsyncByteStream)(engine)
    run = partial(contextvars.copy_context().run, engine.run, partial(call, transport))
    threading.Thread(target=run, name="resumable-stream", daemon=True).start()
    try:
        response = await engine.take()
    except BaseException:
        engine.stop()
        raise
    if not response.is_closed:
        response.stream = body
    return response


def under_asyncio() -> asyncio.AbstractEventLoop | None:
    """The running loop. Under trio there is none."""
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., Any], *arguments: Any) -> bool:
    """From any thread. Returns false if the loop has closed."""
    try:
        loop.call_soon_threadsafe(callback, *arguments)
    except RuntimeError:
        return False
    return True


class _Engine:
    """The thread's work. It puts out a response, then pieces of its body, then `b""`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._out: asyncio.Queue[Any] = asyncio.Queue()
        self._abort = Abort()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()  # A finalizer may use this kind.
        self._put = self._taken = 0

    def run(self, call: Callable[[Abort], Any]) -> None:
        try:
            response = call(self._abort)
            stream = response.stream
            self._abort.on_fire(stream.close)
            pieces = () if response.is_closed else stream
            self._emit(response)
            del response  # So that a response that the caller drops is collected, and stops us.
            for piece in pieces:
                self._put += len(piece)
                self._emit(piece)
                while self._put - self._taken > READ_AHEAD and not self._abort.fired:
                    self._room.get()
            stream.close()
            self._emit(b"")
        except BaseException as error:
            self._emit(error)
        finally:
            self._abort.on_fire(None)  # The body's finalizer must not lead back to the body.

    async def take(self) -> Any:
        item = await self._out.get()
        if isinstance(item, BaseException):
            raise item
        if type(item) is bytes:
            self._taken += len(item)
            if self._put - self._taken + len(item) > READ_AHEAD:
                self._room.put(None)
        return item

    def stop(self) -> None:
        """From any thread."""
        self._abort.fire()
        self._room.put(None)

    def _emit(self, item: Any) -> None:
        if not _soon(self._loop, self._out.put_nowait, item):
            self.stop()


class _AsyncBody:
    """The engine's output. Closing it, dropping it or cancelling its reader stops the engine."""

    def __init__(self, engine: _Engine) -> None:
        self._engine = engine
        weakref.finalize(self, engine.stop).atexit = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while piece := await self._engine.take():
                yield piece
        finally:
            self._engine.stop()

    async def aclose(self) -> None:
        self._engine.stop()


@dataclass(repr=False, eq=False, kw_only=True)
class _LoopTransport(HttpxTransport):
    """`send_directly` is a coroutine function, which runs on this loop."""

    loop: asyncio.AbstractEventLoop

    def headers_within(self, outgoing: Any, seconds: float) -> Any:
        return nullcontext()  # An abort cancels the task.

    def watch(self, response: Any, abort: Abort) -> bool:
        abort.on_fire(response.stream.close)
        return True

    def exchange(self, outgoing: Any, abort: Abort) -> Any:
        inbox = mixed(_Inbox, self.httpx.SyncByteStream)(self.loop)
        inbox.start(partial(self.send_directly, outgoing), self.httpx)
        abort.on_fire(inbox.close)
        if response := inbox.take():
            return response
        raise self.timeout(outgoing)


class _Inbox:
    """One response on its way from the loop to the thread: its head, its pieces, then `b""`."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._room = asyncio.Event()
        self._put = self._taken = 0
        self._task: asyncio.Task[None] | None = None
        self._over = self._closed = False

    def start(self, send: Callable[[], Any], httpx: Any) -> None:
        def create() -> None:
            _tasks.add(task := self._loop.create_task(self._receive(send, httpx)))
            task.add_done_callback(self._finished)
            self._task = task

        if not _soon(self._loop, create):
            raise TransportError("The event loop has closed.", transient=False)

    def take(self) -> Any:
        item = self._items.get()
        if isinstance(item, BaseException):
            raise item
        return item

    def __iter__(self) -> Iterator[bytes]:
        """All that has arrived is joined, so that a backlog costs one pass through the engine."""
        while not self._over:
            pieces = []
            while type(item := self._items.get()) is bytes and item:
                pieces.append(item)
                if self._items.empty():
                    break
            data = b"".join(pieces)
            self._taken += len(data)
            if self._put - self._taken + len(data) > READ_AHEAD:
                _soon(self._loop, self._room.set)
            if data:
                yield data
            if isinstance(item, BaseException):
                raise item
            self._over = not item

    def close(self) -> None:
        """From any thread. It also wakes a read."""
        self._closed = True
        if not self._over:  # The read that is woken sets this, so it is looked at first.
            _soon(self._loop, self._cancel)
        self._items.put(None)

    def _cancel(self) -> None:
        """At most once, and never while the task closes its connection."""
        task, self._task = self._task, None
        if task:
            task.cancel()

    async def _receive(self, send: Callable[[], Any], httpx: Any) -> None:
        response = await send()
        if response.is_closed:  # A hook or a mock has read all of it.
            response.stream = httpx.ByteStream(response.content)
            return self._items.put(response)
        if sock := own_socket(response):
            keep_alive(sock)
        pieces = ChunkedBody(response).async_pieces(httpx, self._add)
        source, response.stream = response.stream, self
        try:
            self._items.put(response)
            async for piece in pieces:
                self._add(piece)
                while self._put - self._taken > READ_AHEAD:
                    await self._room.wait()
                    self._room.clear()
        finally:
            self._task = None
            await pieces.aclose()
            await source.aclose()

    def _add(self, piece: bytes) -> bool:
        """Returns whether there is room for more."""
        if piece:
            self._put += len(piece)
            self._items.put(piece)
        return self._put - self._taken <= READ_AHEAD

    def _finished(self, task: asyncio.Task[None]) -> None:
        _tasks.discard(task)
        if not task.cancelled():
            self._items.put(task.exception() or b"")
        elif not self._closed:  # It was not the engine that cancelled it: the loop is ending.
            self._items.put(TransportError("The event loop stopped the request.", transient=False))
