"""What the gateway reads of a request for itself: its body, and whose it is."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl

from resumable._core.secrets import CREDENTIAL_NAME
from resumable.server._http import Refusal

MAX_BODY_BYTES = 64 * 1024 * 1024

_VARIES = re.compile(r"idempotency|^cookie$|^x-goog-api-client$")
"""Named like credentials, but they differ between one caller's requests."""


def read_body(environ: Mapping[str, Any]) -> bytes:
    """The request's body, within the limit."""
    declared = environ.get("CONTENT_LENGTH") or ""
    if not re.fullmatch(r"[0-9]{0,18}", declared):
        raise Refusal(400, "bad_length", "Content-Length is not a number.")
    unknown = not declared and environ.get("wsgi.input_terminated")
    size, body = int(declared or 0), b""
    if size <= MAX_BODY_BYTES:
        body = environ["wsgi.input"].read(MAX_BODY_BYTES + 1 if unknown else size)
    if max(size, len(body)) > MAX_BODY_BYTES:
        raise Refusal(413, "body_too_large", f"A request's body is limited to {MAX_BODY_BYTES:,}.")
    if len(body) < size:
        raise Refusal(400, "body_cut_short", "The request's body ended early.")
    return body


def owner_of(headers: Mapping[str, str], query: str) -> str | None:
    """A hash of the caller's credentials, or `None` if there are none."""
    sent = [(name.lower(), value) for name, value in headers.items()]
    fields = sent + parse_qsl(query, encoding="latin-1")
    found = [(k, v) for k, v in fields if CREDENTIAL_NAME.search(k) and not _VARIES.search(k)]
    # Load balancers change cookies between two requests, so they count only when nothing else does.
    found = found or [pair for pair in sent if pair[0] == "cookie"]
    return hashlib.sha256(json.dumps(sorted(found)).encode()).hexdigest() if found else None
