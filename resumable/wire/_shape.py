"""Checks saved JSON as it is loaded, so that a wrong value fails then and not at the next cut."""

from __future__ import annotations

from typing import Any

_LARGEST = 2**63


def require(value: Any, shape: Any) -> None:
    """Raise what `damage_reported` turns into a `CheckpointError`, unless the value has the shape.

    A shape is a type or a union, `[item]` for a list, a tuple for a list of fixed length, or a dict
    for an object with at least those keys. A key that ends in `?` may hold `None`. Numbers are
    counts and times, so none is negative or huge.
    """
    if isinstance(shape, dict):
        for key, part in shape.items():
            member = value[key.removesuffix("?")]
            if member is not None or not key.endswith("?"):
                require(member, part)
    elif isinstance(shape, list | tuple):
        require(value, list | tuple)
        parts = shape * len(value) if isinstance(shape, list) else shape
        for member, part in zip(value, parts, strict=True):
            require(member, part)
    elif not isinstance(value, shape):
        raise TypeError(f"{type(value).__name__} in place of {shape}")
    elif isinstance(value, int | float) and not 0 <= value < _LARGEST:
        raise ValueError("a number out of range")
