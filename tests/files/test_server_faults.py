"""Each way in which a server misbehaves, for `download` and `open_url`, on both transports."""

import gzip
import hashlib
import zlib

import pytest

from resumable import (
    ByteRange,
    DivergedError,
    HTTPStatusError,
    NotResumableError,
    RetriesExhaustedError,
    Until,
)
from tests.files.support import (
    MONDAY,
    NEW,
    NEW_TAG,
    OLD,
    SIZE,
    TAG,
    THIRD,
    TUESDAY,
    bare_slice,
    in_turn,
    ranged,
    ranges_asked,
    send,
    whole,
)

CUT = whole(cut=THIRD)
REST, OVERLAPPING, END = f"bytes={THIRD}-", f"bytes={THIRD - 1024}-", f"bytes={SIZE}-"
LAST = f"bytes={SIZE - 1024}-"
WEAK = {"ETag": 'W/"old"', "Last-Modified": MONDAY, "Date": TUESDAY}
DATED = {"Last-Modified": MONDAY, "Date": TUESDAY}
JUST_WRITTEN = {"Last-Modified": MONDAY, "Date": MONDAY}
NGINX = {"ETag": '"695b8ba0-7530"', **DATED}
NGINX_JUST_WRITTEN = {**NGINX, "Date": MONDAY}
GZIP = {"Content-Encoding": "gzip", **TAG}
PACKED = gzip.compress(OLD)


def refuse(headers):
    return lambda exchange: send(exchange, 416, b"", headers)


def cdn(exchange):
    (whole if "If-Range" in exchange.request.headers else ranged)(cut=2 * THIRD)(exchange)


# The handlers in turn, and the Range of each request after the first.
SAME_FILE = {
    "honest": ([CUT, ranged()], [REST]),
    "cut before the body": ([whole(cut=0), ranged()], [None]),
    "ignores ranges": ([CUT, whole()], [REST]),
    "no validator": ([whole(OLD, {}, cut=THIRD), ranged(OLD, {})], [None]),
    "weak validator": ([whole(OLD, WEAK, cut=THIRD), ranged(OLD, WEAK)], [None]),
    "strong date": ([whole(OLD, DATED, cut=THIRD), ranged(OLD, {})], [OVERLAPPING]),
    "weak date": ([whole(OLD, JUST_WRITTEN, cut=THIRD), ranged(OLD, DATED)], [None]),
    "short slices": ([CUT, ranged(most=THIRD)], [REST, f"bytes={2 * THIRD}-"]),
    "slice under a 200": ([CUT, ranged(status=200)], [REST]),
    "unmarked slice under a 200": ([CUT, bare_slice()], [REST, None]),
    "unmarked chunked slice": ([CUT, bare_slice(framing="chunked")], [REST, None]),
    "slice starts early": ([CUT, ranged(shift=-500)], [REST]),
    "slice starts late": ([CUT, ranged(shift=1)], [REST, None]),
    "slice without its ETag": ([CUT, ranged(OLD, {})], [REST, None]),
    "206 without offsets": ([CUT, lambda e: send(e, 206, OLD, TAG), whole()], [REST, None]),
    "206 with the whole file in it": (
        [
            CUT,
            lambda e: send(e, 206, OLD, {**TAG, "Content-Range": "bytes 10000-29999/30000"}),
            whole(),
        ],
        [REST, None],
    ),
    "compressed slice": ([CUT, ranged(OLD, GZIP), whole()], [REST, None]),
    "total unknown": ([whole(cut=THIRD, framing="chunked"), ranged(total="*")], [REST, END]),
    "200 to any If-Range": ([CUT, cdn], [REST, f"bytes={2 * THIRD}-"]),
    "416 too early": ([CUT, refuse({"Content-Range": f"bytes */{SIZE}"}), whole()], [REST, None]),
    "416 at the end": ([whole(cut=SIZE, framing="chunked"), ranged()], [END]),
    "416 that names no version": (
        [
            whole(cut=SIZE, framing="chunked"),
            refuse({"Content-Range": f"bytes */{SIZE}"}),
            ranged(),
        ],
        [END, LAST],
    ),
    "ends by closing, with ranges": ([whole(framing="close"), ranged()], [END]),
    "cut that looks like a close": ([whole(cut=THIRD, framing="close"), ranged()], [REST]),
    "slice ends tidily but early": (
        [CUT, lambda e: early_end(e), ranged()],
        [REST, "bytes=10005-"],
    ),
    "busy": ([CUT, lambda e: e.respond(503), ranged()], [REST, REST]),
    "compresses anyway": ([whole(PACKED, GZIP, cut=THIRD), whole(PACKED, GZIP)], [None]),
    "compressed data ends early": ([whole(PACKED[:THIRD], GZIP), whole(PACKED, GZIP)], [None]),
    "compressed, ends by closing": ([whole(PACKED, GZIP, framing="close")], []),
    "deflates": ([whole(zlib.compress(OLD), {"Content-Encoding": "deflate"})], []),
    "charset as encoding": ([whole(OLD, {"Content-Encoding": "UTF-8"})], []),
}

CHANGED_FILE = {
    "honours If-Range": [CUT, whole(NEW, NEW_TAG)],
    "ignores If-Range": [CUT, ranged(NEW, NEW_TAG)],
    "slice under a 200": [CUT, ranged(NEW, NEW_TAG, status=200)],
    "unmarked slice under a 200": [CUT, bare_slice(NEW, NEW_TAG)],
    "slice without its ETag": [CUT, ranged(NEW, {})],
    "no validator": [whole(OLD, {}, cut=THIRD), ranged(NEW, {})],
    "weak validator kept": [whole(OLD, WEAK, cut=THIRD), ranged(NEW, WEAK)],
    "same ETag, no ranges": [CUT, whole(NEW)],
    "same ETag, other size": [whole(OLD + b"!", cut=THIRD), ranged(NEW)],
    "other date": [whole(OLD, DATED, cut=THIRD), ranged(NEW, {"Last-Modified": TUESDAY})],
    "nginx, within the second": [
        whole(NEW[:1] + b"!" + NEW[2:], NGINX_JUST_WRITTEN, cut=THIRD),
        ranged(NEW, NGINX),
    ],
    "nginx, with the time kept": [whole(OLD, NGINX, cut=THIRD), ranged(NEW, NGINX)],
    "416 from another file": [whole(cut=SIZE, framing="chunked"), ranged(NEW, NEW_TAG)],
    "416 that names no version": [
        whole(cut=SIZE, framing="chunked"),
        refuse({"Content-Range": f"bytes */{SIZE}"}),
        ranged(NEW, NEW_TAG),
    ],
    "shrank": [whole(OLD * 3, cut=2 * SIZE), ranged(NEW, NEW_TAG)],
    "compresses anyway": [whole(PACKED, GZIP, cut=THIRD), whole(gzip.compress(NEW), GZIP)],
}


def early_end(exchange):
    headers = {**TAG, "Content-Range": "bytes 10000-29999/30000"}
    send(exchange, 206, OLD[THIRD : THIRD + 5], headers, framing="chunked")


@pytest.mark.parametrize("fault", SAME_FILE)
def test_unchanged_file_arrives_whole(fault, serve, fetch):
    handlers, ranges = SAME_FILE[fault]
    server = serve(in_turn(*handlers))
    assert fetch(server.url) == OLD
    assert ranges_asked(server) == [None, *ranges]
    assert {request.headers["Accept-Encoding"] for request in server.requests} == {"identity"}


@pytest.mark.parametrize("fault", CHANGED_FILE)
def test_changed_file_is_never_spliced(fault, serve, client, target):
    script = in_turn(*CHANGED_FILE[fault])
    assert client.download(serve(script).url, target).read_bytes() == NEW
    with (
        client.open_url(serve(script).url) as file,
        pytest.raises(NotResumableError, match=r"stopped at [\d,]+ ") as caught,
    ):
        file.read()
    assert caught.type is DivergedError


@pytest.mark.parametrize(("headers", "validator"), [(TAG, '"old"'), (DATED, MONDAY)])
def test_validator_goes_in_if_range(headers, validator, serve, fetch):
    server = serve(in_turn(whole(OLD, headers, cut=THIRD), ranged(OLD, headers)))
    fetch(server.url)
    assert [request.headers.get("If-Range") for request in server.requests] == [None, validator]


def test_empty_file(serve, fetch):
    assert fetch(serve(whole(b"")).url) == b""
    assert fetch(serve(whole(b"", framing="chunked")).url) == b""


@pytest.mark.parametrize("headers", [{}, TAG])
def test_closing_does_not_prove_the_end(headers, serve, fetch):
    server = serve(whole(OLD, headers, framing="close"))
    with pytest.raises(NotResumableError, match=r"30,000 bytes.*until=Until.EOF"):
        fetch(server.url)
    assert fetch(server.url, until=Until.EOF) == OLD


def test_digest_proves_the_end_of_a_body_that_ends_by_closing(serve, client, target):
    server = serve(in_turn(whole(OLD, {}, framing="close", cut=9), whole(OLD, {}, framing="close")))
    client.download(server.url, target, sha256=hashlib.sha256(OLD).hexdigest())
    assert target.read_bytes() == OLD


ENDLESS = {
    "always cut, no ranges": whole(cut=THIRD),
    "always cut, no validator": whole(OLD, {}, cut=THIRD),
    "always the first slice": lambda e: send(
        e, 206, OLD[:THIRD], {**TAG, "Content-Range": "bytes 0-9999/30000"}
    ),
    "slices that bring nothing new": in_turn(CUT, ranged(shift=-5, most=5)),
    "empty slices": in_turn(CUT, ranged(cut=0)),
    "always 416": in_turn(whole(cut=SIZE, framing="chunked"), refuse({})),
}


@pytest.mark.parametrize("fault", ENDLESS)
def test_going_nowhere_does_not_loop_for_ever(fault, serve, fetch):
    server = serve(ENDLESS[fault])
    with pytest.raises((RetriesExhaustedError, HTTPStatusError)):
        fetch(server.url)
    assert len(server.requests) < 20


def test_file_that_changes_after_each_slice_does_not_loop_for_ever(serve, client, target):
    server = serve(lambda e: ranged(OLD, {"ETag": f'"{e.number // 3}"'}, cut=100)(e))
    with pytest.raises(RetriesExhaustedError, match=r"starting over 10 times.*changed"):
        client.download(server.url, target)


def test_many_short_slices_are_no_failure(serve, fetch):
    recoveries = []
    server = serve(in_turn(whole(OLD, NGINX, cut=THIRD), ranged(OLD, NGINX, most=700)))
    assert fetch(server.url, on_recovery=recoveries.append) == OLD
    assert len(recoveries) == 1


def test_each_attempt_starts_from_the_original_url(serve, fetch):
    def cdn(exchange):
        if int(exchange.query["n"]) != exchange.number:
            return exchange.respond(403, "expired")
        return ranged(cut=THIRD)(exchange)

    store = serve(cdn)
    front = serve(lambda e: e.respond(302, headers={"Location": f"{store.url}/?n={e.number}"}))
    assert fetch(front.url, headers={"Authorization": "Bearer secret"}) == OLD
    assert len(front.requests) == len(store.requests) == 3
    assert not any("Authorization" in request.headers for request in store.requests)


def test_post_is_sent_again_only_if_it_was_refused_or_the_caller_says_so(serve, fetch):
    server = serve(in_turn(lambda e: e.respond(503), CUT, CUT, ranged()))
    with pytest.raises(NotResumableError, match=r"POST is not sent twice.*ByteRange\(\)"):
        fetch(server.url, json={"report": 1})
    assert len(server.requests) == 2
    assert fetch(server.url, json={"report": 2}, strategy=ByteRange()) == OLD
    assert ranges_asked(server)[2:] == [None, REST]


@pytest.mark.parametrize("status", [202, 204, 304, 404])
def test_answer_without_the_file_is_an_error(status, serve, fetch, tmp_path):
    with pytest.raises(HTTPStatusError, match=str(status)):
        fetch(serve(lambda exchange: exchange.respond(status)).url)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("rows", ["0-14/*", "items 0-4/5", "*/0"])
def test_range_of_rows_on_a_200_is_ignored(rows, serve, fetch):
    assert fetch(serve(whole(OLD, {"Content-Range": rows})).url) == OLD
