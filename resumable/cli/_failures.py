"""How the command ends: an exit status, and one message in the command's own terms."""

from __future__ import annotations

import errno
import socket

from resumable import errors

FAILED = 1
USAGE = 2
REFUSED = 3
UNREACHABLE = 4
NOT_RESUMABLE = 5
BAD_FILE = 6
INTERRUPTED = 130
PIPE_CLOSED = 141

_STATUSES: dict[type[Exception], int] = {
    errors.UsageError: USAGE,
    errors.HTTPStatusError: REFUSED,
    errors.ContentTypeError: REFUSED,
    errors.ProviderError: REFUSED,
    errors.LimitError: REFUSED,
    errors.TransportError: UNREACHABLE,
    errors.RetriesExhaustedError: UNREACHABLE,
    errors.TotalTimeoutError: UNREACHABLE,
    errors.NotResumableError: NOT_RESUMABLE,
    errors.CheckpointError: BAD_FILE,
    errors.DownloadError: BAD_FILE,
    OSError: BAD_FILE,
}

_FLAGS = {
    "strategy=LastEventId(allow_gaps=True)": "--strategy allow-gaps",
    "strategy=Cursor(..., allow_gaps=True)": "--allow-gaps",
    "strategy=Cursor(..., inclusive=True)": "--inclusive",
    "strategy=Cursor(...)": "--cursor PATH=PARAMETER",
    "strategy=LastEventId()": "--strategy last-event-id",
    "strategy=Restart()": "--strategy restart",
    "strategy=Rejoin()": "--strategy rejoin",
    "strategy=Continuation()": "--strategy continuation",
    "strategy=Continuation(prefill=True)": "--strategy prefill",
    "strategy=Auto()": "--strategy auto",
    "strategy=Auto(hold=True)": "--strategy hold",
    "strategy=ByteRange()": "--strategy byte-range",
    "until=Until.EOF": "--until eof",
    "until=Until.FOREVER": "--until forever",
    "framing='sse'": "--framing sse",
    "framing='ndjson'": "--framing ndjson",
    "total_timeout=SECONDS": "--max-time SECONDS",
    "sha256=DIGEST": "--sha256 DIGEST",
    "checksum=False": "--checksum none",
}
"""The flag for each setting that an `Advice` may name."""


def status_of(error: Exception) -> int:
    """The exit status for an error."""
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), FAILED)


def cannot_listen(place: str, error: OSError) -> errors.UsageError:
    """The error for a server that did not get its port."""
    reason = str(error.strerror).partition(" (while attempting to bind")[0]
    if isinstance(error, socket.gaierror):
        reason = "no such address"
    elif error.errno == errno.EADDRINUSE:  # Windows's own words for it are hard to follow.
        reason = "Address already in use"
    return errors.UsageError(f"Cannot listen on {place}: {reason}.")


def describe(error: Exception) -> str:
    """What went wrong, with any advice spelled as flags."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    if isinstance(error, errors.StreamError):
        return error.explain(lambda setting: _FLAGS.get(setting, f"{setting} from Python"))
    return str(error)
