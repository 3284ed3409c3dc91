"""Stores, and the URLs that name them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from resumable.errors import UsageError
from resumable.server.stores._base import PAGE, Entry, Ref, State, Store, StoreError, Write
from resumable.server.stores._memory import MemoryStore
from resumable.server.stores._redis import RedisStore
from resumable.server.stores._sqlite import SQLiteStore

if TYPE_CHECKING:
    from redis import Redis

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


def open_store(store: str | Store | Redis) -> Store:
    """The store that a URL names or a redis-py client reaches, or the one that was given.

    Raises:
        UsageError: If the URL names no kind of store.

    Example:
        store = open_store("sqlite:///streams.db")
    """
    if isinstance(store, Store):
        return store
    if hasattr(store, "register_script"):
        return RedisStore(store)
    if hasattr(store, "append"):
        missing = [name for name in vars(Store) if name[0] != "_" and not hasattr(store, name)]
        raise UsageError(f"A store needs these methods too: {', '.join(missing)}.")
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
