"""A SQLite connection that threads share, and that is never carried across a fork.

SQLite keeps one record of its file locks for each process. A child that inherits the record
believes that it holds locks which it does not, even on connections that it opens later, and that
can corrupt the file. So every connection is closed before a fork, and opened again on next use.
"""

from __future__ import annotations

import os
import sqlite3
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from resumable.server.stores._base import StoreError

BUSY_TIMEOUT = 5.0


class SharedConnection:
    """Lends one connection to one thread at a time."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._lock = threading.RLock()
        self._db: sqlite3.Connection | None = None
        with _registry_lock:
            _registry.add(self)

    @contextmanager
    def use(self) -> Iterator[sqlite3.Connection]:
        """The connection, in autocommit mode."""
        with self._lock:
            try:
                self._db = self._db or self._connect()
                yield self._db
            except sqlite3.Error as error:
                raise StoreError(f"The SQLite store {self._path} failed: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """The connection, holding the file's write lock until the block commits."""
        with self.use() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def close(self) -> None:
        """Close the connection until its next use."""
        with self._lock:
            if self._db:
                self._db.close()
                self._db = None

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(
            self._path, timeout=BUSY_TIMEOUT, isolation_level=None, check_same_thread=False
        )
        # With a write-ahead log, NORMAL spares each commit an fsync and cannot corrupt the file.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA secure_delete = ON")
        # Each batch would otherwise write a journal of its pages to a temporary file.
        db.execute("PRAGMA temp_store = MEMORY")
        return db


_registry: weakref.WeakSet[SharedConnection] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held: list[SharedConnection] = []


def _before_fork() -> None:
    _registry_lock.acquire()
    for connection in list(_registry):
        connection._lock.acquire()
        _held.append(connection)
        connection.close()


def _after_fork() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
