"""The check of a file: read its start, hang up, and ask for the same bytes by range.

Answers are judged by the rules that `download()` follows, so the two cannot disagree.
"""

from __future__ import annotations

from contextlib import suppress

from resumable._files.byte_range import Answer, BodyKind, Edition, RangeState
from resumable._files.coding import compressions, kept_coding, name_in
from resumable.cli._check.comparison import agree
from resumable.cli._check.probe import Probe
from resumable.cli._check.report import Findings, Verdict, does_not, resumes, unknown
from resumable.errors import ContentTypeError
from resumable.wire._status import quote
from resumable.wire.messages import Head, Request

SAMPLE_BYTES = 64 * 1024

_AGAIN = "download(), which has to start from the first byte after a cut"


def check_file(probe: Probe, request: Request, findings: Findings) -> Verdict:
    """Offsets count stored bytes, so compression is turned off, as it is for a download."""
    request = request.with_headers({"Accept": "*/*", "Accept-Encoding": "identity"})
    state = RangeState(request, repeatable=True, names=(name_in(request.url),))
    with probe.open(request) as response:
        response.require_success()
        head, start = response.head, response.body(SAMPLE_BYTES)
    state.edition = edition = _judge(state, head, None).edition
    size = "unknown size" if edition.size is None else f"{edition.size:,} bytes"
    kind = quote(head.content_type or "no type")
    findings["kind"] = f"a file, not an event stream: {kind}, {size}"
    if edition.encoded:
        return does_not("It is compressed, though that was declined.", _AGAIN)
    findings["validator"] = _validator(edition, head)
    # Claiming a digest makes the state try ranges even without a validator.
    state.has_digest = not edition.validator
    if len(start) < 2:
        return unknown("Too few bytes arrived to ask for a part of them.")

    offset = len(start) // 2
    asked = state.request(offset)
    answer, rest = _ask(probe, state, offset, len(start))
    if state.request(offset) != asked and answer.kind is BodyKind.FROM_START:
        answer, rest = _ask(probe, state, offset, len(start))  # Now without `If-Range`.

    if answer.same is False:
        return unknown(
            "The file changed between two requests, or its servers describe it differently."
        )
    if answer.kind is not BodyKind.CONTINUES or not answer.span:
        findings["ranges"] = "ignored" if answer.kind is BodyKind.FROM_START else "unusable"
        return does_not(answer.reason, _AGAIN)
    if not rest:
        return unknown("The range was accepted, but none of its bytes arrived.")
    if not agree(start[answer.span.start :], rest):
        findings["ranges"] = f"wrong: what came is not the file from byte {offset:,}"
        return does_not("A resumed file would be corrupt.")
    findings["ranges"] = f"honoured (asked from byte {offset:,}, and compared the bytes)"
    if state.edition.validator:
        return resumes("download() or open_url(), which use ByteRange")
    reason = "Ranges work, but nothing would show that the file changed between two parts."
    return does_not(reason, "download() with sha256= (--sha256), which makes ranges safe to use")


def _ask(probe: Probe, state: RangeState, offset: int, stop: int) -> tuple[Answer, bytes]:
    with probe.open(state.request(offset)) as response:
        if response.head.status != 416:
            response.require_success()
        answer = _judge(state, response.head, offset)
        return answer, response.body(stop - offset)


def _judge(state: RangeState, head: Head, asked: int | None) -> Answer:
    kept = ""
    with suppress(ContentTypeError):  # A compression that cannot be undone does not resume either.
        kept = kept_coding(head, state.names)
    return state.judge(head, asked, encoded=not kept and bool(compressions(head)), kept=kept)


def _validator(edition: Edition, head: Head) -> str:
    if edition.validator:
        return f"{'ETag' if edition.etag else 'Last-Modified'} {quote(edition.validator, 80)}"
    if "ETag" in head.headers or "Last-Modified" in head.headers:
        return "only one that is weak or under a second old, which a rewrite could keep"
    return "none"
