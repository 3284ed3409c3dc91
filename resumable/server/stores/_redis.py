"""Streams in Redis, shared by many machines.

Each stream is a hash and a Redis stream, which expire together. Changes are Lua scripts, so that
they are atomic and take their time from the one clock that all machines share. Each script can
safely run twice, because the client sends a command again when its answer is lost.
"""

from __future__ import annotations

import json
import math
import os
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, StoreError, Write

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
        url: A `redis://`, `rediss://` or `unix://` URL, as redis-py takes it.

    Raises:
        UsageError: If the URL is wrong, or the `redis` extra is not installed.

    Example:
        relay = Relay(RedisStore("redis://localhost:6379/0"))
    """

    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise UsageError(
                "A Redis store needs the redis extra. In the clone, run: pip install '.[redis]'"
            ) from None
        self._failure = redis.RedisError
        try:
            self._pool: Any = redis.BlockingConnectionPool.from_url(
                url,
                decode_responses=True,
                protocol=2,
                max_connections=32,
                timeout=5,
                socket_connect_timeout=5,
                socket_timeout=5,
            )
            # Made but not connected: only a connection checks the names in the URL's query.
            self._pool.connection_class(**self._pool.connection_kwargs)
        except (ValueError, TypeError):
            raise UsageError("The Redis URL is malformed: check its port and its query.") from None
        self._redis: Any = redis.Redis(connection_pool=self._pool)
        self._scripts = {
            name: self._redis.register_script(_NOW + lua) for name, lua in _SCRIPTS.items()
        }
        self._token = secrets.token_hex(8)
        self._last_wake = "0"

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        return bool(self._call("create", _keys(ref), ref.run, meta, _milliseconds(keep)))

    def update(self, ref: Ref, old: str, new: str) -> bool:
        return bool(self._call("update", _keys(ref), ref.run, old, new))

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
        taken = self._call("append", keys, json.dumps(batch, ensure_ascii=False))
        return {writes[index].ref for index in taken}

    def lookup(self, keys: Collection[str]) -> dict[str, State]:
        now, *rows = json.loads(self._call("lookup", [PREFIX + key for key in keys]))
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
        with self._errors():
            found = self._redis.xread(streams, PAGE, _milliseconds(timeout) or None)
        pages = {}
        for log, entries in found:
            if log in refs:
                # XREAD passes over trimmed entries in silence. The positions show the gap.
                pages[refs[log]] = [Entry(int(at[:-2]), entry["text"]) for at, entry in entries]
            else:
                self._last_wake = entries[-1][0]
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
        self._pool.disconnect()

    def _wake_key(self) -> str:
        return f"{PREFIX}wake:{self._token}:{os.getpid()}"

    def _call(self, script: str, keys: Sequence[str], *arguments: str | int) -> Any:
        with self._errors():
            return self._scripts[script](keys, arguments)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except self._failure as error:
            raise StoreError(f"The Redis store failed: {error}") from error


def _keys(ref: Ref) -> tuple[str, str]:
    return PREFIX + ref.key, f"{PREFIX}{ref.key}:{ref.run}"


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
