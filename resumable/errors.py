"""What goes wrong, as a tree.

StreamError
├── TransportError            the network, TLS, or a body that ended early
├── HTTPStatusError           a status that is not success
├── ContentTypeError          success, but not the kind of body that was asked for
├── ProviderError             an error sent inside the stream
├── NotResumableError         going on would break the promise
│   ├── DivergedError         the server now says something else
│   ├── GapError              the server skipped ahead
│   └── ExpiredError          the server no longer has the position
├── RetriesExhaustedError     the retry policy gave up
├── TotalTimeoutError         `total_timeout` ran out
├── LimitError                oversized input
├── CheckpointError           a checkpoint that cannot be used
├── DownloadError             a wrong digest, or a file that cannot be written
└── UsageError                a mistake in the call; also a ValueError
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from typing_extensions import Self


class Advice(NamedTuple):
    """One way out of an error: a condition that only the caller can judge, and what to pass."""

    when: str
    """The condition, as it reads after the word "if"."""
    setting: str
    """One keyword argument, as it is written in Python."""


class StreamError(Exception):
    """The base of every error that this package raises.

    Its message is `problem` followed by `advice`.

    Example:
        >>> try:
        ...     text = resumable.generate(url, json=body).read()
        ... except resumable.StreamError as error:
        ...     text = error.partial
    """

    partial: str = ""
    """A reply's text so far."""
    checkpoint: dict[str, Any] | None = None
    """Where the stream stood, for `resume_from=`."""
    transient: bool = False
    """Asking again may help."""
    refused: bool = False
    """The server surely did no work, so even a POST is safe to send again."""
    retry_after: float | None = None
    """The seconds that the server asked us to wait."""
    advice: tuple[Advice, ...] = ()
    """The settings that would get past this error, each with its condition."""

    @property
    def problem(self) -> str:
        """What happened, without the advice."""
        return super().__str__()

    def advise(self, *advice: Advice) -> Self:
        """Add advice that the error does not have yet, and return the error."""
        self.advice = tuple(dict.fromkeys((*self.advice, *advice)))
        return self

    def restate(self, problem: str) -> Self:
        """Put other words in place of `problem`, and return the error."""
        self.args = (problem,)
        return self

    def explain(self, spell: Callable[[str], str] = str) -> str:
        """The whole message. `spell` rewrites each setting, for example as a command's flag."""
        ways = [f"If {when}, pass {spell(setting)}." for when, setting in self.advice]
        return " ".join([self.problem, *ways])

    def __str__(self) -> str:
        return self.explain()


class TransportError(StreamError):
    """The connection failed, or the body ended before the stream did.

    Args:
        message: What happened, with no URL query or header value in it.
        transient: Asking again may help.
        refused: Surely no byte of the request was sent.
        timed_out: A timeout ran out.

    Example:
        >>> raise TransportError("The connection was refused.", refused=True)
    """

    def __init__(
        self,
        message: str,
        *,
        transient: bool = True,
        refused: bool = False,
        timed_out: bool = False,
    ) -> None:
        super().__init__(message)
        self.transient = transient
        self.refused = refused
        self.timed_out = timed_out


class HTTPStatusError(StreamError):
    """The server answered with a status that is not success.

    Attributes:
        status_code: The status.
        body: The start of the response's body, as text.
        headers: The response's headers, without `Set-Cookie`.
    """

    def __init__(
        self,
        message: str,
        *,
        status_code: int = 0,
        body: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.body = body
        self.headers = headers or {}


class ContentTypeError(StreamError):
    """The server answered with success, but not with a stream."""


class ProviderError(StreamError):
    """The server sent an error inside the stream.

    Args:
        message: What happened.
        error: The object that the server sent, kept as the attribute `error`.
        transient: Asking again may help.
    """

    def __init__(self, message: str, *, error: Any = None, transient: bool = False) -> None:
        super().__init__(message)
        self.error = error
        self.transient = transient


class NotResumableError(StreamError):
    """The stream was cut, and going on could repeat, lose or splice something."""


class DivergedError(NotResumableError):
    """What the server sends now contradicts what was delivered."""


class GapError(NotResumableError):
    """The server skipped part of the stream."""


class ExpiredError(NotResumableError):
    """The server no longer has the position that was asked for."""


class RetriesExhaustedError(StreamError):
    """The retry policy gave up. The last failure is the cause."""


class TotalTimeoutError(StreamError):
    """The stream did not finish within `total_timeout`."""


class LimitError(StreamError):
    """The server sent something larger, deeper or longer than the limits allow."""


class CheckpointError(StreamError):
    """A checkpoint is damaged, too old, too new, or belongs to another request."""


class DownloadError(StreamError):
    """A file failed its digest, or could not be written."""


class UsageError(StreamError, ValueError):
    """The call itself is wrong."""
