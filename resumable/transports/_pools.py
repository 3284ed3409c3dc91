"""urllib3 pools whose connections report to the current attempt. Both transports use them."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar, cast

import urllib3
from urllib3 import PoolManager

from resumable.transports._internals import host_limit, watched_pool

IDLE_CONNECTIONS = 256
"""How many a default pool keeps for one host. It does not limit how many are in use."""
HOSTS = 32

T = TypeVar("T")


def overlay(original: T, **own: Any) -> T:
    """An object of the same class that shares every attribute with `original` but those in `own`.

    A copy would not do: it would miss a token that the caller renews later, and whatever the
    caller's subclass counts or caches would be lost to the caller.
    """
    view: Any = object.__new__(_with_slots(cast(type, type(original)), tuple(own)))
    view.__dict__ = original.__dict__
    for name, value in own.items():
        setattr(view, name, value)
    return cast(T, view)


@cache
def _with_slots(base: type, names: tuple[str, ...]) -> type:
    # A slot takes precedence over the shared `__dict__`, for reading and for writing.
    return type(base.__name__, (base,), {"__slots__": names})


def private_pools(manager: PoolManager) -> PoolManager:
    """A manager with the settings and behaviour of this one, and watched pools of its own."""
    private = overlay(
        manager,
        pools=PoolManager(host_limit(manager) or HOSTS).pools,
        pool_classes_by_scheme=manager.pool_classes_by_scheme,
        connection_pool_kw=dict(manager.connection_pool_kw),
    )
    return watch_pools(private)


def watch_pools(manager: PoolManager) -> PoolManager:
    """Make a manager of our own create watched pools."""
    classes = manager.pool_classes_by_scheme
    manager.pool_classes_by_scheme = {scheme: watched_pool(cls) for scheme, cls in classes.items()}
    if versions := getattr(urllib3, "HttpVersion", None):
        # urllib3-future would share a socket between requests, and an abort would cut them all.
        manager.connection_pool_kw["disabled_svn"] = {versions.h2, versions.h3}
    return manager
