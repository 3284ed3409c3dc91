"""What a dialect cannot read becomes a typed error."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from resumable.dialects.base import Dialect
from resumable.errors import ProviderError, StreamError
from resumable.wire._status import quote

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
"""What a dialect may raise at data of the wrong shape."""


def malformed(dialect: Dialect, data: str) -> ProviderError:
    """The error to raise in its place."""
    return ProviderError(
        f"The server sent something that is not in the {dialect.name} format. "
        f"Check the URL, or pass dialect=. It sent: {quote(data)}"
    )


@contextmanager
def body_checked(dialect: Dialect, kind: type[StreamError], so: str = "") -> Iterator[None]:
    """Raise `kind` if the dialect trips over the caller's request. `so` says what follows."""
    try:
        yield
    except StreamError:
        raise
    except MALFORMED as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else error
        raise kind(f"The body is not a valid {dialect.name} request{so}: {problem}.") from None
