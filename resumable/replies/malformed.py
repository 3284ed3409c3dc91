"""What a dialect cannot read becomes a typed error."""

from __future__ import annotations

from resumable.dialects.base import Dialect
from resumable.errors import ProviderError
from resumable.wire.status import quote

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
"""What a dialect may raise at data of the wrong shape."""


def malformed(dialect: Dialect, data: str) -> ProviderError:
    """The error to raise in its place."""
    return ProviderError(
        f"The server sent something that is not in the {dialect.name} format. "
        f"Check the URL, or pass dialect=. It sent: {quote(data)}"
    )
