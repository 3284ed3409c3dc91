"""Turns what the HTTP libraries raise into our errors.

Their messages quote URLs, header values and bytes from the server, so ours use none of them.
"""

from __future__ import annotations

import http.client
import re
import ssl
from collections.abc import Iterator
from typing import NoReturn

from urllib3 import exceptions
from urllib3.util.ssl_match_hostname import CertificateError

from resumable.errors import LimitError, StreamError, TransportError, UsageError
from resumable.transports._attempt import Attempt
from resumable.transports._internals import TooManyParts
from resumable.transports.base import StaleError
from resumable.wire._status import PROXY_LOGIN
from resumable.wire.messages import public_url

NETWORK_ERRORS = (OSError, http.client.HTTPException, exceptions.HTTPError)
"""What the libraries raise for a failure of the network. requests' errors are `OSError`s."""

_OWN_CA = "If it is from a CA that you trust, set REQUESTS_CA_BUNDLE to that CA's PEM file."
_UNKNOWN_ISSUER = (2, 18, 19, 20, 21)
"""OpenSSL's codes for a certificate that is self-signed, or whose issuer was not found."""
_BAD_CERTIFICATE = (ssl.SSLCertVerificationError, CertificateError)
_TIMEOUTS = (TimeoutError, exceptions.ReadTimeoutError)
_BAD_RESPONSE = (http.client.HTTPException, exceptions.InvalidHeader)


def raise_send_failure(exc: Exception, url: str, attempt: Attempt) -> NoReturn:
    """Raise the error for a request that got no response."""
    causes = list(_causes(exc))
    if isinstance(exc, ValueError) and not _find(causes, *_BAD_RESPONSE, *_BAD_CERTIFICATE):
        # The library's error for a bad setting quotes its value, which may be a credential.
        raise UsageError(
            f"The request cannot be sent ({type(exc).__name__}). "
            "Check its URL, method, headers and timeout, and any proxy setting."
        ) from None
    route = " through the proxy" if _find(causes, exceptions.ProxyError) else ""
    error = _failure(f"No response from {public_url(url)}{route}", causes, attempt.refused)
    if attempt.may_be_stale and error.transient and not _find(causes, *_TIMEOUTS):
        error = StaleError(error.problem, refused=error.refused)
    raise error from exc


def read_failure(exc: Exception) -> StreamError:
    """The error for a body that broke."""
    return _failure("The body broke off", list(_causes(exc)), refused=False)


def is_bad_certificate(exc: Exception) -> bool:
    return bool(_find(list(_causes(exc)), *_BAD_CERTIFICATE))


def _failure(what: str, causes: list[BaseException], refused: bool) -> StreamError:
    if excess := next(filter(None, map(_excess, causes)), None):
        return LimitError(f"{what}: the server sent {excess}.")
    root = causes[-1]
    transient, timed_out, hint = True, False, ""
    if certificate := _find(causes, *_BAD_CERTIFICATE):
        detail = getattr(certificate, "verify_message", "it names another host")
        why, transient = f"the certificate was not accepted ({detail})", False
        hint = _OWN_CA if getattr(certificate, "verify_code", 0) in _UNKNOWN_ISSUER else ""
    elif isinstance(root, exceptions.SSLError):
        # One of urllib3's own checks failed, such as that of a pinned fingerprint.
        why, transient = "the certificate was not accepted", False
    elif _find(causes, FileNotFoundError) or str(root).startswith("Could not find"):
        # requests reports a missing file as a bare OSError with this text.
        why, transient = "a certificate file or CA bundle does not exist", False
    elif _find(causes, exceptions.DecodeError):
        why, transient = "its compressed data is corrupt", False
    elif _find(causes, *_TIMEOUTS):
        why, timed_out = "timed out", True
    elif _find(causes, http.client.RemoteDisconnected, http.client.IncompleteRead):
        why = "the connection closed early"
    elif denied := re.match(r"Tunnel connection failed: (\d+)", str(root)):
        why = f"the proxy answered {denied[1]}"
        transient = denied[1] not in ("403", "407")
        hint = PROXY_LOGIN if denied[1] == "407" else ""
    else:
        why = getattr(root, "strerror", None) or type(root).__name__
    message = f"{what}: {why}. {hint}".rstrip()
    return TransportError(message, transient=transient, refused=refused, timed_out=timed_out)


def _excess(cause: BaseException) -> str | None:
    if isinstance(cause, http.client.LineTooLong):
        return "a header or a chunk's size longer than 64 KiB"
    if type(cause) is http.client.HTTPException and str(cause).startswith("got more than"):
        return str(cause).removeprefix("got ")
    return str(cause) if isinstance(cause, TooManyParts) else None


def _find(causes: list[BaseException], *kinds: type[BaseException]) -> BaseException | None:
    return next((cause for cause in causes if isinstance(cause, kinds)), None)


def _causes(exc: BaseException | None) -> Iterator[BaseException]:
    # `__context__` is not followed: it leads to whatever the caller was handling at the time.
    while exc is not None:
        yield exc
        wrapped = (arg for arg in exc.args if isinstance(arg, BaseException))
        exc = next(wrapped, exc.__cause__)
