"""Uses a caller's session, adapter or pool with a few parts swapped, without changing it."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar, cast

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
