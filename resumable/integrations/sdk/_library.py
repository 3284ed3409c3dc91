"""`httpx` and `httpx2` have one API, but each accepts only objects of its own classes."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from resumable.errors import UsageError

_NAMES = ("httpx", "httpx2")
_INWARD = ("_stream", "_httpcore_stream", "_connection", "_h11_state", "_receive_buffer")
"""The private attributes that lead from a response's stream to what h11 has yet to parse."""
_LONGEST_FRAMING = 32
"""With more bytes than this at hand, the next piece of a body needs no further read."""


def resolve(library: ModuleType | str | None) -> Any:
    """The module that the caller gave or named. The default is `httpx2`."""
    name = "httpx2" if library is None else getattr(library, "__name__", library)
    if name not in _NAMES:
        raise UsageError("The first argument is the module that the SDK uses: httpx or httpx2.")
    try:
        return importlib.import_module(str(name))
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"resumable.integrations.sdk needs {name}. In the clone, run: pip install '.[sdk]'",
            name=str(name),
        ) from error


@functools.cache
def mixed(ours: type, *theirs: type) -> Any:
    """Our class, as a subclass of theirs."""
    return type(ours.__name__, (ours, *theirs), {"__module__": ours.__module__})


def in_batches(stream: Any) -> Iterator[bytes]:
    """The stream's pieces, with those that have arrived joined, so the engine runs once for all.

    Under HTTP/2, a mock, or a version whose insides differ, each piece comes by itself.
    """
    pieces, inner = iter(stream), stream
    for _ in range(2 * len(_INWARD)):
        inner = next((getattr(inner, name) for name in _INWARD if hasattr(inner, name)), inner)
    unparsed = getattr(inner, "_data", None)
    return _joined(pieces, unparsed) if isinstance(unparsed, bytearray) else pieces


def _joined(pieces: Iterator[bytes], unparsed: bytearray) -> Iterator[bytes]:
    for piece in pieces:
        batch = [piece]
        try:
            while len(unparsed) > _LONGEST_FRAMING and (more := next(pieces, None)):
                batch.append(more)
        except Exception:
            yield b"".join(batch)  # What came before a fault counts.
            raise
        yield b"".join(batch)
