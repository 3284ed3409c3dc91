"""Streams in a SQLite file, shared by the processes of one machine.

A batch goes in and comes out as one JSON value. The sqlite3 module gives up the GIL at every row,
and beside a busy thread it takes 5 ms to get it back, all while holding the file's write lock.
"""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from filelock import FileLock

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, StoreError, Write
from resumable.server.stores._sqlite_connection import BUSY_TIMEOUT, SharedConnection

APPLICATION_ID = int.from_bytes(b"RSMB", "big")
VERSION = 1
POLL = 0.004
"""SQLite cannot notify another process, so a waiting read checks a counter this often."""
STEP_GRACE = 5.0
"""After the clock jumps ahead, running streams have this many seconds to renew their expiry."""

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL,
    meta TEXT NOT NULL,
    length INTEGER NOT NULL DEFAULT 0,
    ended INTEGER NOT NULL DEFAULT 0,
    written REAL NOT NULL,
    touched REAL NOT NULL,
    expires REAL NOT NULL
);
CREATE TABLE entries (
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (stream, position)
) WITHOUT ROWID;
CREATE TRIGGER delete_entries AFTER DELETE ON streams BEGIN
    DELETE FROM entries WHERE stream = old.id;
END;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
COMMIT;
"""
_LOOKUP = """
SELECT json_group_array(json_array(key, run, meta, length, ended, :now - written, :now - touched))
FROM streams WHERE key IN (SELECT value FROM json_each(:batch)) AND expires > :cutoff
"""
_INSERT = """
INSERT INTO entries
SELECT streams.id, length + entry.key + 1, entry.value
FROM json_each(:batch) AS stream CROSS JOIN streams ON streams.key = stream.key
CROSS JOIN json_each(stream.value) AS entry
"""
_ADVANCE = """
UPDATE streams SET length = json_extract(value, '$[0]'), ended = json_extract(value, '$[1]'),
    written = :now, expires = :now + json_extract(value, '$[2]')
FROM json_each(:batch) AS stream WHERE streams.key = stream.key
"""
_READ = f"""
SELECT json_group_array(json_array(streams.key, run, position, text))
FROM json_each(:batch)
CROSS JOIN streams ON streams.key = json_extract(value, '$[0]') AND expires > :cutoff
    AND length > json_extract(value, '$[2]') AND run = json_extract(value, '$[1]')
CROSS JOIN entries ON stream = streams.id
    AND position BETWEEN json_extract(value, '$[2]') + 1 AND json_extract(value, '$[2]') + {PAGE}
"""
_TOUCH = """
UPDATE streams SET touched = :now FROM json_each(:batch)
WHERE streams.key = json_extract(value, '$[0]') AND run = json_extract(value, '$[1]')
"""


class SQLiteStore:
    """A `Store` in a file of its own, which is created readable by its owner only.

    Args:
        path: The file, which the processes of one machine may share.

    Raises:
        UsageError: If the path names no file.
        StoreError: If the file cannot be opened as a store.

    Example:
        relay = Relay(SQLiteStore("streams.db"))
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path) in ("", ":memory:"):
            raise UsageError("A SQLite store needs a file. For no file, use memory://.")
        self._path = os.path.abspath(path)
        self._writing = SharedConnection(self._path)
        self._reading = SharedConnection(self._path)
        self._woken = threading.Event()
        self._clock = (time.time(), time.monotonic())
        try:
            self._prepare()
        except OSError as error:
            raise StoreError(f"The SQLite store cannot be opened: {error}") from error
        finally:
            self.close()

    def _prepare(self) -> None:
        # Never open an existing file: closing it would drop this process's SQLite locks.
        with suppress(FileExistsError):
            os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        # Workers start together, and a change of journal mode fails instead of waiting its turn.
        with FileLock(f"{self._path}.lock", BUSY_TIMEOUT, 0o600), self._writing.use() as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                os.chmod(self._path, 0o600)
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(_SCHEMA)
            if _pragma(db, "application_id") != APPLICATION_ID:
                raise StoreError(f"{self._path} is another program's database. Name a new file.")
            if (version := _pragma(db, "user_version")) != VERSION:
                raise StoreError(
                    f"{self._path} has format {version}, and this release reads format {VERSION}. "
                    "Upgrade resumable, or name a new file."
                )

    def create(self, ref: Ref, meta: str, keep: float) -> bool:
        with self._writing.transaction() as db:
            now = time.time()
            db.execute(
                "DELETE FROM streams WHERE key = ? AND expires <= ?", (ref.key, self._cutoff())
            )
            db.execute(
                "INSERT OR IGNORE INTO streams (key, run, meta, written, touched, expires) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (*ref, meta, now, now, now + keep),
            )
            return bool(
                db.execute("SELECT 1 FROM streams WHERE key = ? AND run = ?", ref).fetchall()
            )

    def update(self, ref: Ref, old: str, new: str) -> bool:
        with self._writing.transaction() as db:
            cursor = db.execute(
                "UPDATE streams SET meta = ?, written = ? "
                "WHERE key = ? AND run = ? AND meta IN (?, ?) AND expires > ?",
                (new, time.time(), *ref, old, new, self._cutoff()),
            )
            return cursor.rowcount == 1

    def reopen(self, state: State, run: str, meta: str, keep: float) -> bool:
        key, length = state.ref.key, state.length - state.ended
        with self._writing.transaction() as db:
            found, now = self._states(db, [key]).get(key), time.time()
            if not (found and found.is_unchanged(state)):
                return bool(found and found.ref.run == run)
            db.execute(
                "UPDATE streams SET run = ?, meta = ?, length = ?, ended = 0, "
                "written = ?, touched = ?, expires = ? WHERE key = ?",
                (run, meta, length, now, now, now + keep, key),
            )
            db.execute(
                "DELETE FROM entries "
                "WHERE stream = (SELECT id FROM streams WHERE key = ?) AND position > ?",
                (key, length),
            )
            return True

    def append(self, writes: Sequence[Write]) -> set[Ref]:
        taken, entries, streams = set(), {}, {}
        with self._writing.transaction() as db:
            states = self._states(db, [write.ref.key for write in writes])
            for write in writes:
                key = write.ref.key
                if (state := states.get(key)) and state.takes(write):
                    entries[key] = new = state.new_entries(write)
                    streams[key] = state.length + len(new), write.last, write.keep
                    taken.add(write.ref)
            self._run(db, _INSERT, entries)
            self._run(db, _ADVANCE, streams)
        return taken

    def lookup(self, keys: Collection[str]) -> dict[str, State]:
        with self._reading.use() as db:
            return self._states(db, keys)

    def read(self, cursors: Mapping[Ref, int], timeout: float = 0) -> dict[Ref, list[Entry]]:
        deadline = time.monotonic() + timeout
        batch = [(*ref, after) for ref, after in cursors.items()]
        pages: dict[Ref, list[Entry]] = {}
        seen = None
        while True:
            with self._reading.use() as db:
                if (version := (db, _pragma(db, "data_version"))) != seen:
                    seen = version
                    for key, run, position, text in sorted(self._run(db, _READ, batch)):
                        pages.setdefault(Ref(key, run), []).append(Entry(position, text))
            if pages or time.monotonic() >= deadline:
                return pages
            if self._woken.wait(POLL):
                self._woken.clear()
                return pages

    def wake(self) -> None:
        self._woken.set()

    def touch(self, refs: Collection[Ref]) -> None:
        with self._writing.transaction() as db:
            self._run(db, _TOUCH, list(refs))

    def delete(self, ref: Ref) -> None:
        with self._writing.transaction() as db:
            db.execute("DELETE FROM streams WHERE key = ? AND run = ?", ref)

    def sweep(self) -> None:
        with self._writing.use() as db:
            deleted = db.execute(
                "DELETE FROM streams WHERE expires <= ?", (self._cutoff(),)
            ).rowcount
            # The write-ahead log still holds the deleted text. Other streams would overwrite it.
            if (
                deleted
                and not db.execute("SELECT 1 FROM streams WHERE NOT ended LIMIT 1").fetchall()
            ):
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def close(self) -> None:
        self._reading.close()
        self._writing.close()

    def _cutoff(self) -> float:
        """The time by which expiry is judged. It follows a jump of the clock only after a grace."""
        (then, since), now, steady = self._clock, time.time(), time.monotonic()
        if now - then > steady - since + 1 and steady - since < STEP_GRACE:
            return then + steady - since
        self._clock = (now, steady)
        return now

    def _run(self, db: sqlite3.Connection, sql: str, batch: Collection[Any]) -> list[Any]:
        text = msgspec.json.encode(batch).decode()
        values = {"batch": text, "now": time.time(), "cutoff": self._cutoff()}
        result = db.execute(sql, values).fetchall()
        return list(msgspec.json.decode(result[0][0])) if result else []

    def _states(self, db: sqlite3.Connection, keys: Collection[str]) -> dict[str, State]:
        return {
            key: State(Ref(key, run), meta, length, bool(ended), silent, unread)
            for key, run, meta, length, ended, silent, unread in self._run(db, _LOOKUP, list(keys))
        }


def _pragma(db: sqlite3.Connection, name: str) -> Any:
    return db.execute(f"PRAGMA {name}").fetchall()[0][0]
