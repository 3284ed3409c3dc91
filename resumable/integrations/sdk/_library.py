"""`httpx` and `httpx2` have one API, but each accepts only objects of its own classes."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from resumable.errors import UsageError

LIBRARIES = ("httpx", "httpx2")


def resolve(library: ModuleType | str | None) -> Any:
    """The module that the caller gave or named. The default is `httpx2`."""
    name = "httpx2" if library is None else getattr(library, "__name__", library)
    if name not in LIBRARIES:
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
