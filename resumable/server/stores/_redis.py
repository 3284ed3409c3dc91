"""Streams in Redis, shared by many machines.

Each stream is a hash and a Redis stream, which expire together. Changes are Lua scripts, so that
they are atomic and take their time from the one clock that all machines share. Each script can
safely run twice, because the client sends a command again when its answer is lost.
"""

from __future__ import annotations

import math
import os
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, StoreError, Write

if TYPE_CHECKING:
    from redis import Redis

PREFIX = "resumable:1:"
"""Starts every key. The number is the layout's version."""

_NOW = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""
_SCRIPTS = {
    "create": """
        local run = redis.call('HGET', KEYS[1], 'run')
        if run then return run == ARGV[1] end
        redis.call('HSET', KEYS[1], 'run', ARGV[1], 'meta', ARGV[2], 'length', 0, 'ended', 0,
            'written', now, 'touched', now)
        return redis.call('PEXPIRE', KEYS[1], ARGV[3])
    """,
    "update": """
        local run, meta = unpack(redis.call('HMGET', KEYS[1], 'run', 'meta'))
        if run ~= ARGV[1] or (meta ~= ARGV[2] and meta ~= ARGV[3]) then return false end
        redis.call('HSET', KEYS[1], 'meta', ARGV[3], 'written', now)
        return true
    """,
    "reopen": """
        local run, meta, length = unpack(redis.call('HMGET', KEYS[1], 'run', 'meta', 'length'))
        if run ~= ARGV[1] or meta ~= ARGV[2] or length ~= ARGV[3] then return run == ARGV[4] end
        for _, entry in ipairs(redis.call('XRANGE', KEYS[2], '-', ARGV[6] .. '-0')) do
            redis.call('XADD', KEYS[3], entry[1], unpack(entry[2]))
        end
        redis.call('DEL', KEYS[2])
        redis.call('HSET', KEYS[1], 'run', ARGV[4], 'meta', ARGV[5], 'length', ARGV[6], 'ended', 0,
            'written', now, 'touched', now)
        redis.call('PEXPIRE', KEYS[3], ARGV[7])
        return redis.call('PEXPIRE', KEYS[1], ARGV[7])
    """,
    "append": """
        local taken = {}
        for i, write in ipairs(cjson.decode(ARGV[1])) do
            local hash, log = KEYS[2 * i - 1], KEYS[2 * i]
            local state = redis.call('HMGET', hash, 'run', 'ended', 'length')
            local length = tonumber(state[3])
            local after = write.after == cjson.null and length or write.after
            if state[1] == write.run and state[2] == '0' and after <= length then
                for n = length - after + 1, #write.entries do
                    length = length + 1
                    redis.call('XADD', log, length .. '-0', 'text', write.entries[n])
                end
                redis.call('HSET', hash, 'length', length, 'ended', write.last, 'written', now)
                redis.call('PEXPIRE', hash, write.keep)
                redis.call('PEXPIRE', log, write.keep)
                taken[#taken + 1] = i - 1
            end
        end
        return taken
    """,
    "lookup": """
        local states = {now}
        for i, hash in ipairs(KEYS) do
            states[i + 1] =
                redis.call('HMGET', hash, 'run', 'meta', 'length', 'ended', 'written', 'touched')
        end
        return cjson.encode(states)
    """,
    "touch": """
        for i, hash in ipairs(KEYS) do
            if redis.call('HGET', hash, 'run') == ARGV[i] then
                redis.call('HSET', hash, 'touched', now)
            end
        end
    """,
    "delete": """
        if redis.call('HGET', KEYS[1], 'run') == ARGV[1] then redis.call('DEL', unpack(KEYS)) end
    """,
    "wake": """
        redis.call('XADD', KEYS[1], 'MAXLEN', 1, '*', 'wake', 1)
        redis.call('EXPIRE', KEYS[1], 10)
    """,
}


class RedisStore:
    """A `Store` on one Redis primary, version 6 or later.

    Args:
        url: A `redis://`, `rediss://` or `unix://` URL, as redis-py takes it. Or a client of your
            own, such as one from Sentinel or with a credential provider. It is never closed.

    Raises:
        UsageError: If the URL or the client does not fit, or the `redis` extra is not installed.

    Example:
        relay = Relay(RedisStore("redis://localhost:6379/0"))
        relay = Relay(RedisStore(sentinel.master_for("streams", socket_timeout=5)))
    """

    def __init__(self, url: str | Redis) -> None:
        try:
            import redis
        except ImportError:
            raise UsageError(
                "A Redis store needs the redis extra. In the clone, run: pip install '.[redis]'"
            ) from None
        self._failure = redis.RedisError
        self._owns_client = isinstance(url, str)
        self._redis: Any = _connect(url) if isinstance(url, str) else url
        if not isinstance(self._redis, redis.Redis):
            raise UsageError("A Redis store takes a redis.Redis, not a cluster or asyncio client.")
        options = self._redis.get_connection_kwargs()
        if "é".encode(options.get("encoding", "utf-8"), "replace") != "é".encode():
            raise UsageError("A Redis store needs a client whose encoding is UTF-8.")
        # A blocking read that outlasts the socket's timeout would pass for a failure.
        self._longest_block = (options.get("socket_timeout") or math.inf) / 2
        self._scripts = {
            name: self._redis.register_script(_NOW + lua) for name, lua in _SCRIPTS.items()
        }
        self._token = secrets.token_hex(8)
        self._last_wake = "0"

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        return bool(self._call("create", _keys(ref), ref.run, meta, _milliseconds(keep)))

    def update(self, ref: Ref, old: str, new: str) -> bool:
        return bool(self._call("update", _keys(ref), ref.run, old, new))

    def reopen(self, state: State, run: str, meta: str, keep: float) -> bool:
        keys = [*_keys(state.ref), _keys(Ref(state.ref.key, run))[1]]
        old = (state.ref.run, state.meta, state.length)
        new = (run, meta, state.length - state.ended, _milliseconds(keep))
        return bool(self._call("reopen", keys, *old, *new))

    def append(self, writes: Sequence[Write]) -> set[Ref]:
        keys = [key for write in writes for key in _keys(write.ref)]
        batch = [
            {
                "run": write.ref.run,
                "after": write.after,
                "entries": write.entries,
                "last": int(write.last),
                "keep": _milliseconds(write.keep),
            }
            for write in writes
        ]
        taken = self._call("append", keys, msgspec.json.encode(batch))
        return {writes[index].ref for index in taken}

    def lookup(self, keys: Collection[str]) -> dict[str, State]:
        now, *rows = msgspec.json.decode(self._call("lookup", [PREFIX + key for key in keys]))
        states = {}
        for key, (run, meta, length, ended, written, touched) in zip(keys, rows, strict=True):
            if run:
                silent, unread = (now - int(written)) / 1000, (now - int(touched)) / 1000
                states[key] = State(Ref(key, run), meta, int(length), ended == "1", silent, unread)
        return states

    def read(self, cursors: Mapping[Ref, int], timeout: float = 0) -> dict[Ref, list[Entry]]:
        refs = {_keys(ref)[1]: ref for ref in cursors}
        streams = {log: f"{cursors[ref]}-0" for log, ref in refs.items()}
        if timeout:
            streams[self._wake_key()] = self._last_wake
        block = _milliseconds(min(timeout, self._longest_block)) or None
        with self._errors():
            found = self._redis.xread(streams, PAGE, block)
        pages = {}
        for log, entries in _streams(found):
            if log in refs:
                # XREAD passes over trimmed entries in silence. The positions show the gap.
                pages[refs[log]] = [
                    Entry(int(at[:-2]), _text(*fields.values())) for at, fields in entries
                ]
            else:
                self._last_wake = _text(entries[-1][0])
        return pages

    def wake(self) -> None:
        self._call("wake", [self._wake_key()])

    def touch(self, refs: Collection[Ref]) -> None:
        self._call("touch", [PREFIX + ref.key for ref in refs], *(ref.run for ref in refs))

    def delete(self, ref: Ref) -> None:
        self._call("delete", _keys(ref), ref.run)

    def sweep(self) -> None:
        """Redis removes expired keys by itself."""

    def close(self) -> None:
        if self._owns_client:
            self._redis.connection_pool.disconnect()

    def _wake_key(self) -> str:
        return f"{PREFIX}wake:{self._token}:{os.getpid()}"

    def _call(self, script: str, keys: Sequence[str], *arguments: str | bytes | int) -> Any:
        with self._errors():
            return self._scripts[script](keys, arguments)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._failure as error:
            raise StoreError(f"The Redis store failed: {error}") from error


def _connect(url: str) -> Redis:
    import redis

    try:
        pool: Any = redis.BlockingConnectionPool.from_url(
            url,
            protocol=2,
            max_connections=32,
            timeout=5,
            socket_connect_timeout=5,
            socket_timeout=5,
        )
        # Made but not connected: only a connection checks the names in the URL's query.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, LookupError, redis.RedisError):
        raise UsageError("The Redis URL is malformed: check its port and its query.") from None
    return redis.Redis(connection_pool=pool)


def _streams(found: Any) -> Iterator[tuple[str, list[Any]]]:
    """The answer to XREAD. Under RESP3 it is a map, whose values redis-py may wrap in a list."""
    for log, entries in found.items() if isinstance(found, dict) else found or ():
        yield _text(log), entries[0] if isinstance(entries[0][0], list | tuple) else entries


def _text(value: bytes | str) -> str:
    """A client gives one or the other, according to its `decode_responses`."""
    return value.decode() if isinstance(value, bytes) else value


def _keys(ref: Ref) -> tuple[str, str]:
    return PREFIX + ref.key, f"{PREFIX}{ref.key}:{ref.run}"


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
