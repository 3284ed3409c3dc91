"""Stores, and the URLs that name them."""

from __future__ import annotations

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, Store, StoreError, Write
from resumable.server.stores._memory import MemoryStore
from resumable.server.stores._redis import RedisStore
from resumable.server.stores._sqlite import SQLiteStore

__all__ = [
    "PAGE",
    "Entry",
    "MemoryStore",
    "RedisStore",
    "Ref",
    "SQLiteStore",
    "State",
    "Store",
    "StoreError",
    "Write",
    "open_store",
]


def open_store(store: str | Store) -> Store:
    """The store that a URL names, or the one that was given.

    Raises:
        UsageError: If the URL names no kind of store.

    Example:
        store = open_store("sqlite:///streams.db")
    """
    if isinstance(store, Store):
        return store
    url = str(store).strip()
    if url == "memory://":
        return MemoryStore()
    if url.startswith("sqlite:///"):
        return SQLiteStore(url.removeprefix("sqlite:///"))
    if url.startswith(("redis://", "rediss://", "unix://")):
        return RedisStore(url)
    # The URL is not quoted, because it may hold a password.
    raise UsageError(
        "A store's URL is memory://, sqlite:///relative.db, sqlite:////absolute.db or redis://host."
    )
