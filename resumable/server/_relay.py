"""The relay, which runs a producer once, however often its readers reconnect to any worker."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from resumable.errors import UsageError
from resumable.server._admission import admit, gone
from resumable.server._ending import Ending
from resumable.server._http import Incoming, Refusal, Response, check_header_name, stream_response
from resumable.server._limits import Limits
from resumable.server._production import Item, Produce
from resumable.server._records import BAD_STREAM_ID, Meta, Owner, StreamId, stream_key, stream_name
from resumable.server._resets import reset_if_cut
from resumable.server._worker import Worker, Wrap
from resumable.server.stores import Store, StoreError, open_store
from resumable.wire.messages import STREAM_ID, STREAM_ID_VALUE, Headers

if TYPE_CHECKING:
    from redis import Redis

_OUR_ENDING = Ending()


class Relay:
    """Runs producers into a store, and serves any number of readers from it.

    Make one when the application starts. It serves many threads, and survives a fork.

    Args:
        store: `memory://`, `sqlite:///streams.db`, `redis://host`, a redis-py client, or a `Store`.
        ttl: Seconds for which an ended stream can still be read.
        lease: Seconds after which a producer whose process is silent counts as lost.
        heartbeat: Seconds of quiet before a response sends a comment.
        max_bytes: The stored size at which a stream fails.
        max_producers: Live producers in one process. A request for one more takes the place of
            one that nobody reads, or else gets 503.
        max_unread_time: Seconds for which a producer runs with no reader.
        max_response_time: Seconds after which a response ends, for the client to come back.
            The default is 25 on a single-threaded worker, and no limit on any other.
        batch_time: The most seconds for which events gather, to be stored in one write.
        id_header: The header with which a client names its stream.

    Raises:
        UsageError: If the store's URL or an option is wrong.
        StoreError: If a SQLite store cannot be opened.

    Example:
        relay = Relay("sqlite:///streams.db")

        def app(environ, start_response):
            response = relay.respond(Incoming.from_environ(environ), lambda: ["a"], owner=None)
            return response(environ, start_response)
    """

    def __init__(
        self,
        store: str | Store | Redis,
        *,
        ttl: float = 900.0,
        lease: float = 10.0,
        heartbeat: float = 5.0,
        max_bytes: int = 16 * 1024 * 1024,
        max_producers: int = 200,
        max_unread_time: float = 300.0,
        max_response_time: float | None = None,
        batch_time: float = 0.001,
        id_header: str = STREAM_ID,
    ) -> None:
        check_header_name(id_header)
        self._id_header = id_header
        self._limits = Limits(
            ttl,
            lease,
            heartbeat,
            max_bytes,
            max_producers,
            max_unread_time,
            max_response_time,
            batch_time,
        )
        self._store = open_store(store)
        self._workers: dict[int, Worker] = {}

    def respond(
        self,
        request: Incoming,
        produce: Produce | None,
        *,
        owner: Owner,
        stream_id: StreamId | None = None,
        ending: Ending = _OUR_ENDING,
        wrap: Wrap | None = None,
    ) -> Response:
        """Answer a request with its stream, starting the stream if the request is the first.

        Args:
            produce: Makes the producer. It is called once for a stream, in this thread. What it
                raises is raised here, and leaves the stream id free. `None` only reads.
            owner: Whose stream it is. `None` says that it is public.
            stream_id: Names the stream, in place of the request's header.
            ending: The stream's last event. Pass the same one for each request of a stream.
            wrap: Decorates the function that the producer's thread runs.

        Returns:
            The stream, or a refusal such as a 410 for a stream that has expired.

        Raises:
            UsageError: If `produce` is not a function, or `owner` or `stream_id` has a wrong type.

        Example:
            relay.respond(request, lambda: resumable.generate(url, json=body), owner=user_id)
        """
        if produce is not None and not callable(produce):
            raise UsageError(
                "Pass a function that makes the producer, such as `lambda: generate(...)`. "
                "A producer made in the view would be made again at each reconnect."
            )
        worker = self._worker()
        deadline = time.monotonic() + self._limits.response_time(threaded=request.threaded)
        try:
            name = None if stream_id is None else stream_name(stream_id)
            wanted = admit(request, self._id_header, name, produces=produce is not None)
            key = stream_key(owner, wanted.stream_id)
            started = False
            while not (state := worker.find(key, deadline)):
                if not produce or not wanted.may_start or started:
                    raise gone()
                started = worker.start(key, wanted.fingerprint, produce, ending, wrap)
            meta = Meta.load(state.meta)
            if wanted.fingerprint and meta.fingerprint not in (None, wanted.fingerprint):
                raise Refusal(409, "stream_conflict", "The stream id belongs to another request.")
            headers = Headers(meta.headers).merge({self._id_header: wanted.confirmation})
            body = worker.body_for(wanted, state, meta, ending, deadline)
            if body and request.connection:
                body = reset_if_cut(body, request.connection)
            return stream_response(body, headers)
        except (Refusal, StoreError) as error:
            return Refusal.response_for(error)

    def cancel(self, stream_id: StreamId, *, owner: Owner) -> bool:
        """Stop a stream, whichever process produces it. Return whether one was running.

        If a task's stream has failed, this keeps the task's retries from running.

        Raises:
            StoreError: If the store cannot be reached.

        Example:
            relay.cancel("reply-1", owner=user_id)
        """
        return self._worker().cancel(stream_key(owner, stream_name(stream_id)))

    def reserve(self, stream_id: StreamId, *, owner: Owner, timeout: float = 300.0) -> bool:
        """Let readers wait for a stream that `publish` will start. Return false if it exists.

        If nothing has published it after `timeout` seconds, it fails as `lost`.

        Raises:
            UsageError: If an argument is not valid.
            StoreError: If the store cannot be reached.

        Example:
            if relay.reserve(job_id, owner=user_id):
                export.delay(job_id, user_id)
        """
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise UsageError("`timeout` must be a positive, finite number of seconds.")
        return self._worker().reserve(_new_key(owner, stream_id), timeout)

    def publish(
        self, stream_id: StreamId, producer: Produce | Iterable[Item], *, owner: Owner
    ) -> bool:
        """Produce a stream in this thread, such as a task's, and return once all of it is stored.

        If an earlier try failed or was lost, this one takes the stream over. Its producer must
        repeat the stored events, which are checked and skipped, and readers then get the rest.

        Args:
            stream_id: A new id, or one that `reserve` was given.
            producer: An iterable of strings, dicts or `Event`s, or a function that returns one.
                What it raises fails the stream, and is raised here.
            owner: Whose stream it is. `None` says that it is public.

        Returns:
            True if the whole output is stored. False if the stream was stopped on the way, or if
            nothing was run, because the stream is running, finished or stopped.

        Raises:
            UsageError: If an argument is not valid.
            DivergedError: If the producer does not repeat what an earlier try stored.
            StoreError: If the store cannot be reached, or the stream was lost. A retry repairs it.

        Example:
            relay.publish(job_id, ({"percent": n} for n in (50, 100)), owner=user_id)
        """
        produce = producer if callable(producer) else lambda: producer
        return self._worker().publish(_new_key(owner, stream_id), produce, _OUR_ENDING)

    def close(self, wait: float = 0.0) -> None:
        """Give this process's producers `wait` seconds, fail the rest, and release the store.

        Meanwhile, a request for a new stream gets 503.
        """
        if worker := self._workers.get(os.getpid()):
            worker.close(wait)
            self._workers.pop(os.getpid(), None)
        self._store.close()

    def _worker(self) -> Worker:
        pid = os.getpid()
        return self._workers.get(pid) or self._workers.setdefault(
            pid, Worker(self._store, self._limits)
        )


def _new_key(owner: Owner, stream_id: StreamId) -> str:
    if not STREAM_ID_VALUE.fullmatch(name := stream_name(stream_id)):
        raise UsageError(BAD_STREAM_ID)
    return stream_key(owner, name)
