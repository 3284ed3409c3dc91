"""Targets: response headers, and the event ids that come back as request headers."""

import math
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import resumable
from resumable.testing import LoopbackServer, no_wait
from resumable.wire._status import retry_after
from resumable.wire.messages import Headers
from tests.benchmarks.fuzz.playback import SSE, URL, Played, only_our_errors, played
from tests.benchmarks.fuzz.saved import CONTENT, slice_of

NUMBERS = ("0", "1", "-1", "+1", "9" * 19, "9" * 400, "9" * 5000, "²", "١", "1e9", "1.5", ".", " ")
DATES = (
    *("Fri, 31 Dec 9999 23:59:59 GMT", "Thu, 01 Jan 1970 00:00:00 GMT", "Sun Nov  6 08:49:37 1994"),
    *("Mon,", " 1 Jan ", " 99 Feb ", "2030 ", "00:00", ":", " +9999", " -0000", "-", ",", *NUMBERS),
)
URLS = (
    *("http:", "https://", "//", "/", "[", "]", "::1", ":", "@", "?", "#", "%", "%zz", "..", "\\"),
    *("127.0.0.1", "a", "é", "\u2100", "\udcff", "\t", "\0", "\x7f", "file:", "xn--", *NUMBERS[:5]),
)
WORDS = {
    "Retry-After": DATES,
    "retry-after-ms": NUMBERS,
    "Date": DATES,
    "Last-Modified": DATES,
    "Location": URLS,
    "Content-Range": ("bytes ", "bytes=", "bytes 0-", "-", "/", "*", "3011", "/3012", *NUMBERS),
    "Content-Length": (",", "3012", *NUMBERS),
    "Content-Type": ("text/event-stream", "application/json", ";", "charset=", "/", '"', "É"),
    "Content-Encoding": ("gzip", "deflate", "br", "zstd", "identity", ",", " "),
    "Content-Disposition": ("filename=", "filename*=", '"', ";", "a.gz", "%"),
    "Transfer-Encoding": ("chunked", "gzip", ",", " "),
    "ETag": ('"', "W/", '"1"', '"5f-1"', "é", *NUMBERS),
    "Set-Cookie": ("a=b", ";", "=", "expires=", "max-age=", "domain=", "é", *DATES),
    "Resumable-Stream-Id": ("a", "é"),
    "Mercure-Last-Event-ID": NUMBERS,
}
STATUSES = (200, 206, 204, 201, 301, 303, 307, 304, 401, 404, 416, 429, 503, 999)
IDS = (" ", "\t", "\x0b", "\x1c", "\x7f", "\x85", "é", "🌲", "\u2028", "\ufeff", ":", *NUMBERS)


def _odd_headers(dice):
    names = [dice.pick(list(WORDS)) for _ in range(dice.pick([1, 1, 2, 3, 0]))]
    return {name: dice.text(WORDS[name], 6) for name in names}


def _call(dice, url, options):
    """Returns the file, if it was one."""
    kind = dice.pick(["events", "post", "generate", "open_url", "open_url", "download"])
    if kind == "generate":
        resumable.generate(f"{url}/chat/completions", json={"messages": []}, **options).read()
    elif kind == "download":
        with tempfile.TemporaryDirectory() as directory:
            resumable.download(url, Path(directory, "file"), **options)
    elif kind == "open_url":
        with resumable.open_url(url, **options) as file:
            file.read(10)
            file.seek(dice.below(2 * len(CONTENT)))
            file.read()
    else:
        list(resumable.events(url, json={} if kind == "post" else None, **options))


def _answer(dice, request):
    """A sound answer, with some of its headers and perhaps its status changed."""
    status, headers, body = slice_of(request)
    if "event-stream" in request.headers["Accept"]:
        headers, body = SSE, f'id: {dice.text(IDS, 4)}\ndata: {{"choices": []}}\n\n'.encode()
    status = dice.pick(STATUSES) if dice.one_in(2) else status
    location = {"Location": dice.text(URLS)} if 300 < status < 400 else {}
    body = body[: dice.below(len(body) + 1)] if dice.one_in(2) else body
    return status, headers | location | _odd_headers(dice), body


def headers(dice):
    wait = retry_after(Headers({name: dice.text(DATES) for name in ("Retry-After", "Date")}))
    assert wait is None or (wait >= 0 and not math.isnan(wait))

    def answer(request, number):
        status, fields, body = _answer(dice, request)
        return Played(dice.split(body), fields, status, cut=dice.one_in(2))

    with only_our_errors():
        _call(dice, URL, played(answer))


@contextmanager
def over_sockets():
    """The same through the real transports, whose libraries parse headers too."""
    turn = {}

    def handler(exchange):
        turn["left"] -= 1
        if turn["left"] < 0:
            return exchange.respond(403)
        status, fields, body = _answer(turn["dice"], exchange.request)
        if "Location" in fields:  # Only the path is fuzzed, so that no other host is contacted.
            fields["Location"] = f"{server.url}/{fields['Location']}"
        if fields.get("Transfer-Encoding") == "chunked" and body:
            body = b"%x\r\n%b\r\n" % (len(body), body)
        lines = (f"{name}: {value}" for name, value in fields.items())
        head = "".join(line.replace("\r", "").replace("\n", "") + "\r\n" for line in lines)
        text = f"HTTP/1.1 {status} X\r\nConnection: close\r\n{head}\r\n"
        exchange.raw(text.encode(errors="surrogateescape") + body)
        return exchange.cut()

    def sockets(dice):
        turn.update(dice=dice, left=4)
        transport = dice.pick([resumable.RequestsTransport, resumable.Urllib3Transport])()
        with closing(transport), only_our_errors():
            _call(dice, server.url, {"transport": transport, "retry": no_wait()})

    with LoopbackServer(handler, record=False) as server:
        yield sockets
